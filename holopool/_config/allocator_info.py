"""What an allocator is, and where it was made and configured. All its shares have the same one."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from holopool._config.file import ConfigFile
from holopool._config.heap_config import HeapConfig
from holopool._config.identity import Identity
from holopool._config.schemas import SCHEMAS, AllocatorSchema, Settings
from holopool._config.sections import Section, section_behind
from holopool._errors import ConfigError
from holopool._holders import holder_name
from holopool._snapshot import Snapshot


@dataclass
class AllocatorInfo:
    """The engine holds this, so a reference here to the allocator would keep that alive."""

    identity: Identity
    given: Settings  # by the app
    settings: Settings  # all that are in effect
    heap_config: HeapConfig
    logger: logging.Logger = field(default=logging.getLogger("holopool"))
    config_path: str | None = None
    known_section: Section | None = None
    name_of: Callable[[int], str] = holder_name
    library: str | None = None  # whose memory it serves, if the app did not make it
    is_counted: bool = False  # whether something else allocates that memory, and we only count it
    is_estimate: bool = False
    is_outside_budget: bool = False  # whether `--budget` would leave it out
    # The sizes that the app's conditions wait for. None is a stock condition's, which we cannot
    # read.
    condition_sizes: tuple[int | None, ...] = ()
    has_ended: bool = False  # whether its run is over
    row: int = 0  # in the results. It is the same for one pool in each run of an app, or 0
    given_to: set[str] = field(default_factory=set)  # C++ operators whose constructors got it
    # Why it cannot work on this machine. Under `run` that is no error until the pool is needed.
    unusable: ConfigError | None = None
    refused_by: str | None = None  # "--budget" or "--config", if a request did not fit in that
    lost_frames: str | None = None  # the first such failure that no Python code could catch
    # From `--config`: the settings that win over those given, and the entries that are for it.
    config_overrides: Settings = field(default_factory=dict)
    entries: tuple[Section, ...] = ()
    _found_section: tuple[Settings, Section | None] | None = None

    @property
    def name(self) -> str:
        return self.identity.name

    @property
    def schema(self) -> AllocatorSchema:
        return SCHEMAS[self.identity.class_name]

    @property
    def title(self) -> str:
        if self.library:
            return f"The pool for {self.library}"
        return f"{self.schema.name} {self.name!r}"

    @property
    def full_title(self) -> str:
        return self.title if self.library else str(self.identity)

    def option_behind_the_cap(self, is_the_budget: bool) -> str | None:
        """Which of our options set the cap that a request ran into. None if the app did."""
        return "--budget" if is_the_budget else "--config" if self.config_overrides else None

    def identity_in(self, snapshot: Snapshot) -> Identity:
        """Its identity. If we saw it given to no operator, with the operators that drew on it."""
        labels = {
            label
            for subheap in snapshot["subheaps"]
            for label, (*_, allocations) in subheap["holders"].items()
            if label and allocations
        }
        askers = tuple(sorted(map(self.name_of, labels)))
        return replace(self.identity, operators=self.identity.operators or askers)

    def section(self) -> Section | None:
        """Its section of the config file, looked for only when it is needed."""
        if self.known_section or not self.config_path:
            return self.known_section
        if not self._found_section or self._found_section[0] != self.given:
            self._found_section = self.given.copy(), self._look_for_section(self.config_path)
        return self._found_section[1]

    def _look_for_section(self, path: str) -> Section | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the constructor has already warned
                return section_behind(ConfigFile(path), self.name, self.schema, self.given)
        except ConfigError:
            return None  # the advice goes without a line number

    def where_to_write(self, key: str) -> str:
        """Where the user should change that key, as the end of a sentence."""
        in_code = key in self.keys_set_in_code()
        section = self.entries[0] if self.entries else None if in_code else self.section()
        if section is None:
            return " in its parameters"
        return f" in section {section.name!r} ({section.file.path}:{section.line_of(key)})"

    def keys_set_in_code(self) -> list[str]:
        """The given keys that its section lacks, or gives another value."""
        section = self.section()
        in_file = section.read_as(self.schema)[0] if section else {}
        return [key for key, value in self.given.items() if in_file.get(key) != value]
