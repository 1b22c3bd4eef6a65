"""The samples on the CUDA back end."""

import json

import numpy as np
import pytest

from support.processes import ROOT, SCHEDULERS, SCRIPTS, holopool, python


def demo(app, runtime):
    return json.loads(holopool("demo", "--json", app, runtime=runtime).stdout)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_ultrasound_gives_what_the_host_back_end_gives(tmp_path, cuda_runtime, scheduler):
    config = tmp_path / "app.yaml"
    text = (ROOT / "configs/ultrasound.yaml").read_text()
    config.write_text(text.replace("frames: 300", "frames: 8").replace("greedy ", f"{scheduler} "))

    def result_on(runtime):
        script = SCRIPTS / "samples/ultrasound_equals_plain_numpy.py"
        python(script, config, tmp_path / "out.npz", runtime=runtime, seed=len(scheduler))
        return dict(np.load(tmp_path / "out.npz"))

    on_device, on_host = result_on(cuda_runtime), result_on("host")
    assert (on_device["backend"], on_host["backend"]) == ("cuda", "host")
    assert len(set(on_host["areas"])) == 8
    assert np.array_equal(on_device["areas"], on_host["areas"])
    assert np.array_equal(on_device["mask"], on_host["mask"])


@pytest.mark.parametrize("app", ["ecg", "cameras"])
def test_the_other_samples_run(cuda_runtime, app):
    summary = demo(app, cuda_runtime)
    assert summary["backend"] == "cuda"
    assert summary["frames"] > 0
