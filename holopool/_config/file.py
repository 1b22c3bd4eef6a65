"""A strict YAML reader that keeps line numbers, and refuses what would take unbounded work."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from holopool._config.parameters import suggest
from holopool._config.sizes import MB, shown
from holopool._errors import ConfigError

MOST_BYTES = 10 * MB
MOST_DEPTH = 100
MOST_ALIASED_VALUES = 1_000_000

# Keys and sizes are ASCII in every code page, so any other costs at most a garbled comment.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ENCODINGS += ["utf-32-le", "utf-32-be"]
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_ODD_INDENT = "it is indented with a tab or an unusual space; use spaces"
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})|0x[0-9a-fA-F]{1,16}")
_FLOAT = re.compile(r"[-+]?([0-9]{1,30}\.[0-9]{0,30}|\.[0-9]{1,30})([eE][-+]?[0-9]{1,3})?")


@dataclass(eq=False, slots=True)
class YamlNode:
    line: int
    scalar: Any = None
    entries: "dict[str, YamlEntry] | None" = None
    items: "list[YamlNode] | None" = None
    duplicates: "list[YamlEntry]" = field(default_factory=list)
    weight: int = 1  # values, with aliases expanded
    depth: int = 0

    def value(self) -> Any:
        if self.entries is not None:
            return {key: entry.node.value() for key, entry in self.entries.items()}
        return self.scalar if self.items is None else [item.value() for item in self.items]


@dataclass(frozen=True, slots=True)
class YamlEntry:
    key: str
    line: int
    node: YamlNode


class ConfigFile:
    """All the documents of a file, read as one mapping, as Holoscan does."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        # Holoscan needs no `---` after this directive, and it changes nothing here.
        text = re.sub(r"(?m)^%(?=YAML\b)", "#", _decode(self._read()))
        self.comments: list[str] = re.findall(r"(?m)^[ \t]*(#.*)", text)
        try:
            self.root = _Composer(self).compose(text)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            raise self._syntax_fault(text, mark.line + 1 if mark else 1, error) from None
        except yaml.reader.ReaderError as error:
            line = text.encode()[: error.position].count(b"\n") + 1
            raise self.fault(line, "it has a control character; save it as UTF-8 text") from None

    def fault(self, line: int, message: str) -> ConfigError:
        return ConfigError(f"{self.path}:{line}: {message}")

    def duplicate_faults(self, node: YamlNode, only: str | None = None) -> Iterator[ConfigError]:
        for entry in node.duplicates:
            if only in (None, entry.key):
                first = (node.entries or {})[entry.key].line
                message = f"duplicate key {shown(entry.key)} (also on line {first}); keep one"
                yield self.fault(entry.line, message)

    def section(self, name: str) -> YamlEntry:
        """The mapping at a dotted path. An empty section has no entries."""
        entry = YamlEntry("", 1, self.root)
        for key in [name] if name in (self.root.entries or {}) else name.split("."):
            entries = entry.node.entries or {}
            for fault in self.duplicate_faults(entry.node, key):
                raise fault
            if key not in entries:
                hint = suggest(key, entries) if entries else "add it"
                raise self.fault(entry.line, f"there is no section {shown(name)}; {hint}")
            entry = entries[key]
        return self.checked(entry, name)

    def checked(self, entry: YamlEntry, name: str) -> YamlEntry:
        """The entry, if it is a mapping with no duplicate keys, or is empty."""
        if entry.node.entries is None and entry.node.value() is not None:
            raise self.fault(
                entry.line,
                f"section {shown(name)} is not a mapping; write each parameter on its own indented "
                "line as `key: value`, with a space after the colon",
            )
        for fault in self.duplicate_faults(entry.node):
            raise fault
        return entry

    def _read(self) -> bytes:
        try:
            # Opening a pipe in the usual way would wait for a writer, for ever if there is none.
            with open(self.path, "rb", opener=_open_at_once) as file:
                data = file.read(MOST_BYTES + 1)
                is_a_pipe = stat.S_ISFIFO(os.fstat(file.fileno()).st_mode)
        except OSError as error:
            raise ConfigError(f"cannot read {self.path}: {error.strerror}") from None
        if is_a_pipe and not data:
            raise ConfigError(f"{self.path} is a pipe that nothing is writing to; name a file")
        if len(data) > MOST_BYTES:
            raise ConfigError(f"{self.path} is over 10 MB, the limit for a config file")
        return data

    def _syntax_fault(self, text: str, line: int, error: yaml.MarkedYAMLError) -> ConfigError:
        lines = text.splitlines()[:line]
        # The parser notices a key that has run into its value only on a later line.
        for number, earlier in enumerate(lines, 1):
            if earlier.startswith("```"):
                return self.fault(number, "this is a Markdown code fence; delete it, and the last")
            if re.match(r"[^#:]*:[^\S \t]", earlier):
                return self.fault(number, "the colon has an unusual space after it; retype that")
        indent = re.match(r"\s*", "".join(lines[line - 1 :]))
        if indent and indent[0].strip(" "):
            return self.fault(line, _ODD_INDENT)
        began = (
            f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
        )
        return self.fault(line, f"YAML syntax error: {error.problem}{began}")


class _Composer:
    """Builds nodes from parser events with no recursion. Tags are ignored, as Holoscan does."""

    def __init__(self, file: ConfigFile) -> None:
        self._file = file
        self._anchors: dict[str, YamlNode | None] = {}
        self._aliased = 0

    def compose(self, text: str) -> YamlNode:
        documents: list[YamlNode] = []
        # The collections that are open: the event that began each, and its children so far.
        stack: list[tuple[Any, list[YamlNode]]] = []
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        for event in yaml.parse(text, Loader=loader):
            line = event.start_mark.line + 1 if event.start_mark else 1
            if isinstance(event, yaml.CollectionStartEvent):
                self._check_depth(len(stack) + 1, line)
                self._anchor(event, None)
                stack.append((event, []))
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                start, children = stack.pop()
                node = self._anchor(start, self._collection(start, children))
            elif isinstance(event, yaml.ScalarEvent):
                is_key = stack and isinstance(stack[-1][0], yaml.MappingStartEvent)
                if is_key and len(stack[-1][1]) % 2 == 0 and _begins_with_a_space(event):
                    raise self._file.fault(line, _ODD_INDENT)
                node = self._anchor(event, YamlNode(line, _scalar(event)))
            elif isinstance(event, yaml.AliasEvent):
                node = self._alias(str(event.anchor), line)
            else:
                continue
            (stack[-1][1] if stack else documents).append(node)

        root = YamlNode(1, entries={})
        for document in documents:
            if document.entries is None and document.value() is not None:
                raise self._file.fault(document.line, "expected sections, such as `pool:`")
            root.duplicates += document.duplicates
            for entry in (document.entries or {}).values():
                _add(root, entry)
        return root

    def _anchor(self, event: Any, node: Any) -> Any:
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, name: str, line: int) -> YamlNode:
        node = self._anchors.get(name)
        if node is None:
            problem = "contains itself" if name in self._anchors else "has no anchor above it"
            raise self._file.fault(line, f"the alias {shown('*' + name)} {problem}")
        self._aliased += node.weight
        if self._aliased > MOST_ALIASED_VALUES:
            raise self._file.fault(line, f"aliases expand to over {MOST_ALIASED_VALUES:,} values")
        return node

    def _check_depth(self, depth: int, line: int) -> None:
        if depth > MOST_DEPTH:
            raise self._file.fault(line, f"it is nested more than {MOST_DEPTH} levels deep")

    def _collection(self, start: Any, children: list[YamlNode]) -> YamlNode:
        node = YamlNode(start.start_mark.line + 1)
        node.weight += sum(child.weight for child in children)
        node.depth = 1 + max((child.depth for child in children), default=0)
        self._check_depth(node.depth, node.line)
        if isinstance(start, yaml.SequenceStartEvent):
            node.items = children
            return node

        node.entries = {}
        merged: list[YamlNode] = []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if key.scalar == "<<":
                merged += [value] if value.items is None else value.items
            else:
                _add(node, YamlEntry(str(key.value()), key.line, value))
        for source in merged:
            if source.entries is None:
                raise self._file.fault(node.line, "`<<` takes a mapping, or a list of mappings")
            node.duplicates += [each for each in source.duplicates if each.key not in node.entries]
            for entry in source.entries.values():
                node.entries.setdefault(entry.key, entry)
        return node


def _decode(data: bytes) -> str:
    from chardet import detect  # slow to import

    found = detect(data, include_encodings=_ENCODINGS, max_bytes=MOST_BYTES)
    return data.decode(found["encoding"] or "utf-8", "replace")


def _open_at_once(path: str, flags: int) -> int:
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


def _add(mapping: YamlNode, entry: YamlEntry) -> None:
    assert mapping.entries is not None
    if mapping.entries.setdefault(entry.key, entry) is not entry:
        mapping.duplicates.append(entry)


def _begins_with_a_space(event: yaml.ScalarEvent) -> bool:
    """To YAML a no-break space is a letter, so a key indented with those leaves its section."""
    return not event.style and event.value[:1].isspace()


def _scalar(event: yaml.ScalarEvent) -> Any:
    """Only what YAML 1.1 and 1.2 agree on. The rest stays text, for its parameter to judge."""
    text = event.value
    if event.style:
        return text
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text.lower(), text)
