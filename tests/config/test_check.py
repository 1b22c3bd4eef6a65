"""`holopool check`, and through it the strict reader."""

import json

import pytest

from holopool._cli import main
from support.allocators import MB
from support.processes import ROOT

CLEAN = 'pool:\n  device_memory_initial_size: "4MB"\n  device_memory_max_size: 64MB\n  dev_id: 1\n'


@pytest.fixture
def check(tmp_path, capsys):
    def run(content):
        path = tmp_path / "app.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        code = main(["check", "--json", str(path)])
        result = json.loads(capsys.readouterr().out)
        assert code == bool(result["faults"])
        return result

    return run


SAME_AS_CLEAN = {
    "directive": "%YAML 1.2\n# licence\n---\n" + CLEAN,
    "directive with no document marker": "%YAML 1.2\n# licence\n" + CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-16, little-endian with no BOM": CLEAN.encode("utf-16-le"),
    "curly quotes in a code page": CLEAN.replace('"4MB"', "\u201c4MB\u201d").encode("cp1252"),
    "a Japanese code page": ("# プール\n" + CLEAN).encode("shift_jis"),
    "code page": ("# Größe\n" + CLEAN).encode("cp1252"),
    "empty section and unknown tag": "source:\nsink: !ref other\n" + CLEAN,
    "second document": "source: {}\n---\n" + CLEAN,
    "quoted number": CLEAN.replace("1\n", '"1"\n'),
    "tab after the colon": CLEAN.replace(": ", ":\t"),
    "merge": "pool:\n  <<: [{device_memory_max_size: 64MB}, {device_memory_max_size: 1MB}]\n"
    "  device_memory_initial_size: 4MB\n",
    "operators with like keys": CLEAN
    + "tx: {storage_type: device, rows: 3}\ncuda_stream_pool: {dev_id: 0, max_size: 5}\n",
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_other_ways_of_saving_give_the_same(check, content):
    assert check(content) == check(CLEAN)
    assert check(CLEAN)["total"] == 64 * MB


def test_each_class_is_recognised(check):
    result = check(
        "base: &base {device_memory_max_size: 1MB}\n"
        "app:\n  rmm: {<<: *base, host_memory_max_size: 2MB}\n"
        "blocks: {storage_type: 1, block_size: 1000, num_blocks: 4}\n"
        "memory: {max_memory: 8MB, strategy: pooled}\n"
        "free: {on_exhausted: wait}\n"
    )
    assert [(each["name"], each["class"], each["limit"]) for each in result["sections"]] == [
        ("base", "StreamOrderedAllocator", MB),
        ("app.rmm", "RMMAllocator", 3 * MB),
        ("blocks", "BlockMemoryPool", 4096),
        ("memory", "MemoryManager", 8 * MB),
        ("free", "UnboundedAllocator", None),
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
FAULTS = {
    "syntax": (CLEAN + "  oops: [\n", ":6: YAML syntax error"),
    "tab": (CLEAN + "\tbackend: host\n", ":5: it is indented with a tab"),
    "no-break space": (CLEAN.replace("size: ", "size:\u00a0"), ":2: the colon has an unusual"),
    "fence": (f"```yaml\n{CLEAN}```\n", ":1: this is a Markdown code fence"),
    "duplicate key": (CLEAN + "  dev_id: 0\n", ":5: duplicate key 'dev_id' (also on line 4)"),
    "duplicate section": (CLEAN + "---\npool: {}\n", ":6: duplicate key 'pool'"),
    "typo": ("p:\n  device_memory_max_sise: 1MB\n", ":2: in section 'p', unknown key"),
    "capitals": ("p:\n  Device_Memory_Max_Size: 1MB\n", "did you mean 'device_memory_max_size'"),
    "no unit": (CLEAN.replace("64MB", "64"), ":3: in section 'pool', device_memory_max_size is 64"),
    "empty value": (
        CLEAN.replace("64MB", ""),
        ":3: in section 'pool', device_memory_max_size is None",
    ),
    "octal": (CLEAN.replace("1\n", "010\n"), "leading zero"),
    "initial above max": (
        CLEAN.replace("64MB", "1MB"),
        ":2: in section 'pool', device_memory_init",
    ),
    "lost indent": (
        "pool:\ndevice_memory_max_size: 1MB\n",
        ":2: device_memory_max_size is outside",
    ),
    "nested lost indent": ("app:\n  pool:\n  dev_id: 1\n", ":3: dev_id is outside section 'pool'"),
    "no space": ("pool:\n  device_memory_max_size:1MB\n", ":1: section 'pool' is text"),
    "binary": (b"a: 1\nb: \x01\x02", ":2: it has a control character"),
    "too large": (b"#" * (10 * MB + 1), "over 10 MB"),
    "too deep": ("a: " + "[" * 100_000, "nest"),
    "alias bomb": (BOMB, "aliases expand"),
    "alias loop": ("a: &a [*a]\n", "contains itself"),
}


@pytest.mark.parametrize(("content", "words"), FAULTS.values(), ids=FAULTS)
def test_faults_are_reported_with_their_line(check, content, words):
    (fault,) = check(content)["faults"]
    assert "app.yaml" in fault
    assert words in fault


def test_a_dropped_decimal_part_is_a_warning(check):
    result = check(CLEAN.replace("64MB", "1.5GB"))
    assert (result["total"], len(result["warnings"])) == (1024 * MB, 1)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_the_shipped_configs_are_clean(path, capsys):
    assert main(["check", str(path)]) == 0
    assert "Total of the caps" in capsys.readouterr().out
