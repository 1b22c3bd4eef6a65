"""`holopool compare`: growth fails and is blamed, chance passes, and doubtful input is refused."""

import functools
import json

import pytest
from markdown_it import MarkdownIt

from holopool._cli import main
from support.processes import SCRIPTS, TESTS
from support.sizing import results

APP = SCRIPTS / "runs/gated.py"
STORED = TESTS / "data/results1.json"
THREADED = "scheduler=event_based", "queue=16"


@functools.cache
def measured(*settings):
    return json.dumps(results("run", APP, *settings))


@pytest.fixture
def compare(tmp_path, capsys):
    """Takes the text or the bytes of two files. Gives the exit code, and what was printed."""

    def call(baseline, current, *options):
        for name, content in (("baseline", baseline), ("current", current)):
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        code = main(["compare", *options, str(tmp_path / "baseline"), str(tmp_path / "current")])
        return code, "".join(capsys.readouterr())

    return call


@pytest.fixture
def changes(compare):
    def call(baseline, current, *options):
        code, text = compare(baseline, current, "--json", *options)
        found = json.loads(text)
        assert code == (not found["passes"])
        return [(it["operator"], it["measure"], it["is_growth"]) for it in found["changes"]]

    return call


def edited(change):
    change(data := json.loads(STORED.read_text()))
    return json.dumps(data)


@pytest.mark.parametrize("how", [(), THREADED], ids=["greedy", "threaded"])
def test_a_larger_array_is_laid_at_its_operator_and_the_same_run_passes(changes, how):
    assert changes(measured(*how), measured(*how, "again=1")) == []
    operator, _, is_growth = changes(measured(*how), measured(*how, f"scratch={2**21}"))[0]
    assert (operator, is_growth) == ("filter", True)


def test_the_text_says_who_grew_and_by_how_much(compare):
    code, text = compare(measured(), measured(f"frame={2**21}"))
    first, second = (" ".join(line.split()) for line in text.splitlines()[3:5])
    assert (code, first) == (1, "camera peak, system memory 256 KB 2 MB 8.0 times grew")
    assert second.startswith("filter")
    assert second.endswith("after growth upstream")
    assert text.endswith("Memory grew past the tolerance of 10%, most in 'camera'.\n")
    code, text = compare(measured(f"frame={2**21}"), measured())
    assert (code, "better" in text, "grew " in text.partition("Nothing")[0]) == (0, True, False)


@pytest.mark.parametrize(
    ("setting", "measure"),
    [
        ("keeps=99", "leak"),
        ("keeps=3", "peak"),
        ("passes=3", "allocations_per_frame"),
        ("fails_in=2", "failures"),
    ],
)
def test_each_kind_of_growth_comes_first(changes, setting, measure):
    assert changes(measured(), measured(setting))[0] == ("filter", measure, True)


def test_bare_arrays_that_their_sender_keeps_are_laid_at_the_sender(changes):
    found = changes(measured("objects=1"), measured("objects=1", "camera_keeps=6"))
    assert {operator for operator, *_ in found} == {"camera", None}


def test_the_tolerance_decides(changes, compare):
    larger = measured(f"frame={300 * 1024}")
    assert changes(measured(), larger)[0] == ("camera", "peak", True)
    assert changes(measured(), larger, "--tolerance", "20 %") == []
    assert changes(measured(), measured("again=1"), "--tolerance=0") == []
    assert compare(measured(), larger, "--tolerance", "0.2")[0] == 2


def test_a_longer_run_is_the_same_and_is_noted(compare):
    code, text = compare(measured(), measured("frames=90"))
    assert (code, "3 times the baseline's frames" in text) == (0, True)


@pytest.mark.parametrize(
    ("before", "after", "grew"), [(0, 2, 0), (0, 9, 1), (6, 14, 0), (3, 29, 1)]
)
def test_waits_grow_only_beyond_what_timing_explains(changes, before, after, grew):
    def waiting(count):
        return edited(lambda it: it["checks"].update(wait=[{"operator": "camera", "count": count}]))

    assert changes(waiting(before), waiting(after))[:1] == [("camera", "waits", True)] * grew


def test_renamed_added_and_removed_operators_are_shown_as_such(compare):
    other = measured("name=denoise", "adds=meter")
    code, text = compare(measured(), other)
    assert (code, "Renamed: 'filter' is now 'denoise'." in text) == (0, True)
    assert "Added: 'meter', with a peak of 4 KB." in text
    assert "Removed: 'meter'" in compare(other, measured())[1]
    assert compare(measured(), measured("adds=meter", "scratch=4096"))[0] == 0
    code, text = compare(measured(), measured("name=denoise", f"scratch={2**21}"))
    assert (code, "most in 'denoise'" in text) == (1, True)


@pytest.mark.parametrize("name", ["<b>a|b</b> *c* @all", "`` [x](y) \\|", "a\nb\x1b[31m[bold]"])
def test_names_stay_text(compare, name):
    runs = measured(), measured(f"scratch={2**21}").replace('"filter"', json.dumps(name))
    shown = name.replace("\n", "\\n").replace("\x1b", "\\x1b")
    assert shown in compare(*runs)[1].splitlines()[3]
    tokens = MarkdownIt("commonmark").enable("table").parse(compare(*runs, "--markdown")[1])
    parts = [part for token in tokens for part in token.children or ()]
    assert {it.type for it in parts} == {"text", "code_inline", "strong_open", "strong_close"}
    assert [it.content for it in parts if it.type == "code_inline"].count(shown) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_file_of_format_1_is_read_however_it_was_saved(changes, encoding):
    stored = STORED.read_text().replace("\n", "\r\n").encode(encoding)
    larger = edited(lambda it: it["operators"][0].update(peak_in_use=2**30))
    assert changes(stored, STORED.read_text()) == []
    assert changes(stored, larger)[0] == ("camera", "peak", True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda it: it.update(complete=False), "its results are incomplete"),
        (lambda it: it.update(app_exit_code=3), "its app failed, with exit code 3"),
        (lambda it: it.update(has_a_failed_run=True), "ended in an error"),
        (lambda it: it.update(format_version=2), "upgrade holopool"),
        (lambda it: it.pop("format_version"), "not a results file"),
        (lambda it: it["operators"][0].update(peak_in_use="1"), "is damaged"),
        (
            lambda it: it["setup"].update(device="NVIDIA H100"),
            "host back end, and the current run on a GPU",
        ),
        (lambda it: it["pools"][0].update(backend="cuda"), "was host, and is now cuda"),
        (lambda it: it["setup"].update(sanitize=True), "only the current run had --sanitize"),
        (lambda it: it["setup"].update(watch=False), "HOLOPOOL_WATCH was off"),
        (
            lambda it: it.update(graph={"x": it["graph"]["filter"] | {"class_name": "X"}}),
            "no operator in common",
        ),
    ],
)
def test_a_run_that_cannot_be_trusted_is_refused(compare, change, words):
    code, text = compare(STORED.read_text(), edited(change))
    assert (code, words in text) == (2, True), text


@pytest.mark.parametrize(
    "content", ["", "[]", "{", "[" * 10**6, b"\xff\xfe\xfd", '{"pools": []}'], ids=range(6)
)
def test_any_other_file_is_refused(compare, content):
    code, text = compare(content, STORED.read_text())
    assert (code, "baseline" in text) == (2, True)
