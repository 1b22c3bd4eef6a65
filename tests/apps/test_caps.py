"""Caps and idle memory, in apps that know nothing of holopool."""

import json
import re

import pytest

from support import patterns, replaying
from support.allocators import MB, engine
from support.processes import SCRIPTS, TESTS, holopool
from support.stock_replaying import on_a_stock_class

from holoscan import resources as stock

CASES = SCRIPTS / "caps/cases.py"


def run(*arguments, runtime="simulated"):
    """Options come first. Returns the results, and what the app itself saw."""
    at = next(at for at, each in enumerate(arguments) if re.fullmatch(r"[a-z_]+", str(each)))
    result = holopool("run", "--json", *arguments[:at], CASES, *arguments[at:], runtime=runtime)
    return json.loads(result.stdout), json.loads(re.search("figures: (.*)", result.stderr)[1])


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("options", "class_name", "most"),
    [
        ((), "RMMAllocator", 64 * MB),
        (("--budget", "64MB"), "StreamOrderedAllocator", 64 * MB),
        ((), "StreamOrderedAllocator", 96 * MB),  # one step of the driver's
    ],
)
def test_the_device_holds_no_more_than_the_cap_and_all_of_it_is_shown_as_ours(
    options, class_name, most
):
    results, seen = run(*options, "any_sizes", class_name)
    total = results["totals"]["device 0"]
    assert 44 * MB <= seen["device"] <= most
    assert (total["pools"], total["direct"], total["rest"]) == (seen["device"], 0, 0)


@pytest.mark.parametrize(("initial", "most", "largest", "live"), [(8, 64, 24, 44), (16, 32, 8, 24)])
def test_rmm_fails_no_more_often_than_stock(sim, initial, most, largest, live):
    sizes = {"device_memory_initial_size": f"{initial}MB", "device_memory_max_size": f"{most}MB"}
    for seed in range(3):
        script = patterns.Script(patterns.any_sizes, seed, largest * MB, live * MB, 200)
        theirs = on_a_stock_class(sim, script, stock.RMMAllocator, **sizes)
        ours = replaying.on_one_of_ours(sim, script, lambda: engine("RMMAllocator", **sizes))
        assert ours.failures < theirs.failures
        assert ours.peak <= most * MB


@pytest.mark.simulated
def test_streams_share_slabs():
    results, seen = run("--budget", "64MB", "many_streams")
    assert seen["device"] <= MB
    assert sum(pool["system_calls"] for pool in results["pools"]) == 1


@pytest.mark.simulated
def test_small_arrays_use_the_idle_slabs_of_large_ones():
    results, seen = run("--budget", "4GB", "two_sizes")
    assert seen["device"] <= 210 * MB
    assert sum(pool["system_calls"] for pool in results["pools"]) <= 30


@pytest.mark.parametrize("options", [(), ("--budget", "1GB")])
def test_a_burst_of_arrays_goes_back_with_no_further_request(options):
    _, seen = run(*options, "a_burst_and_then_polls", runtime="host")
    assert seen["after the burst"] > seen["before"] + 300 * MB
    assert seen["at the end"] <= seen["before"] + 16 * MB


def test_an_operator_that_ticks_rarely_keeps_its_working_set():
    first, second = run("ticks_rarely", runtime="host")[1]["resident"]
    assert second > first + 95 * MB


@pytest.mark.parametrize(("library", "runtime"), [("numpy", "host"), ("cupy", "simulated")])
def test_an_app_that_kept_many_arrays_exits(library, runtime):
    """A cost that grew with the square of their number would take many minutes."""
    results, _ = run("--budget", "1GB", "keeps_two_lists", library, "50000", runtime=runtime)
    assert sum(pool["allocations"] for pool in results["pools"]) == 100_000


@pytest.mark.parametrize("options", [(), ("--budget", "110MB")])
def test_an_array_that_shrinks_gives_up_the_rest(options):
    results, seen = run(*options, "shrinks_arrays", runtime="host")
    assert seen["at the end"] <= seen["before"] + 115 * MB
    assert not options or results["budget"]["peak_in_use"] > 100 * MB


@pytest.mark.parametrize(
    "sender", ["once", "in each frame", "unread", "the sink", "both the sink and once"]
)
def test_a_budget_paces_a_camera_that_has_a_settings_port(sender):
    results, seen = run("--budget", "8MB", "camera_with_settings", sender, runtime="host")
    assert seen["frames"] == 40
    assert sum(results["budget"]["pauses"].values()) > 0
    assert [(pool["waits"], pool["failures"]) for pool in results["pools"]] == [(0, 0)]


@pytest.mark.parametrize("how", ["a set number of times", "and delays each frame"])
def test_a_budget_delivers_every_frame_through_a_stage_that_polls(how):
    assert run("--budget", "8MB", "a_stage_that_polls", how, runtime="host")[1]["frames"] == 40


@pytest.mark.simulated
@pytest.mark.parametrize("added_above", ["", "# For the endoscope\n---\n"], ids=["as is", "edited"])
def test_sizes_that_were_tuned_while_slabs_could_exceed_a_cap_still_run(tmp_path, added_above):
    tuned = tmp_path / "tuned.yaml"
    tuned.write_text(added_above + (TESTS / "data/release2.tuned.yaml").read_text())
    results, seen = run("--config", tuned, "frames_of_many_sizes")
    most = re.search(r"device_memory_max_size: (\d+)MB", tuned.read_text())[1]
    assert (seen["frames"], results["pools"][0]["failures"]) == (480, 0)
    assert seen["device"] <= int(most) * MB
    assert results["pools"][0]["system_calls"] > 2, "the old initial size was taken as one slab"


@pytest.mark.simulated
def test_sizes_that_are_tuned_now_run_in_one_slab(tmp_path):
    tuned = tmp_path / "tuned.yaml"
    holopool("tune", "--output", tuned, CASES, "frames_of_many_sizes", runtime="simulated")
    results, seen = run("--config", tuned, "frames_of_many_sizes")
    assert (seen["frames"], results["pools"][0]["failures"]) == (480, 0)
    assert results["pools"][0]["system_calls"] <= 2
