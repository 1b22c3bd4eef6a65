"""The samples on the CUDA back end."""

import json

import pytest

from support.processes import holopool


def demo(app, runtime):
    return json.loads(holopool("demo", "--json", app, runtime=runtime).stdout)


@pytest.mark.gpu
def test_ultrasound_gives_what_the_host_back_end_gives():
    on_gpu, on_host = demo("ultrasound", "gpu"), demo("ultrasound", "host")
    assert (on_gpu["backend"], on_gpu["frames"]) == ("cuda", 300)
    share = pytest.approx(on_host["mean_segmented_share"], rel=1e-3)
    assert on_gpu["mean_segmented_share"] == share


@pytest.mark.parametrize("app", ["ecg", "cameras"])
def test_the_other_samples_run(cuda_runtime, app):
    summary = demo(app, cuda_runtime)
    assert summary["backend"] == "cuda"
    assert summary["frames"] > 0
