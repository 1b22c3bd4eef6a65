"""The sample apps, through `holopool demo`."""

import json
import shutil

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import examples

from holopool.apps import imaging
from support.processes import ROOT, RUNTIMES, SCHEDULERS, SCRIPTS, holopool, private_network, python


def config(tmp_path, name, *changes):
    text = (ROOT / f"configs/{name}.yaml").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "my.yaml").write_text(text)
    return tmp_path / "my.yaml"


def demo(*arguments, **options):
    return json.loads(holopool("demo", "--json", *arguments, **options).stdout)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_ultrasound_equals_plain_numpy(tmp_path, scheduler):
    path = config(
        tmp_path, "ultrasound", ("greedy ", f"{scheduler} "), ("frames: 300", "frames: 45")
    )
    app = SCRIPTS / "samples/ultrasound_equals_plain_numpy.py"
    python(app, path, tmp_path / "result.npz")

    areas, cine = [], pydicom.dcmread(examples.get_path("ybr_color")).pixel_array
    for number in range(45):
        grey, smooth = np.empty((2, 256, 256), "float32")
        mask = np.empty((256, 256), "uint8")
        imaging.resize_and_normalise(cine[number % 30], grey)
        imaging.despeckle(grey, smooth)
        imaging.segment(smooth, mask, 0.2)
        areas.append(mask.sum())
    result = np.load(tmp_path / "result.npz")
    assert result["areas"].tolist() == areas
    assert np.array_equal(result["mask"], mask)
    assert len(set(areas)) > 20


def test_the_image_steps_do_their_jobs():
    ramp, grey = (
        np.repeat(np.array([[0, 255]], "uint8")[..., None], 3, 2),
        np.empty((1, 5), "float32"),
    )
    imaging.resize_and_normalise(ramp, grey)
    assert grey[0] == pytest.approx([0, 0.25, 0.5, 0.75, 1])

    clean = np.where(np.arange(64) < 32, 0.1, 0.8) * np.ones((64, 1))
    noisy, smooth = (
        clean * np.random.default_rng(0).normal(1, 0.15, clean.shape),
        np.empty_like(clean),
    )
    imaging.despeckle(noisy, smooth)
    assert np.std(smooth - clean) < 0.7 * np.std(noisy - clean)


def test_the_demo_ends_on_its_table_and_saves_a_picture(tmp_path):
    result = holopool("demo", "--output", tmp_path / "result.png")
    rows = {" ".join(line.split()) for line in result.stdout.splitlines()}
    assert {"back end host", "frames 300", "system calls after warm-up 0", "reserved 32 MB"} <= rows
    assert "[info]" not in result.stderr
    assert Image.open(tmp_path / "result.png").size == (640, 240)


@pytest.mark.parametrize("sample", ["ct", "palette_color"])
def test_a_users_dicom_file_and_config(tmp_path, sample):
    path = tmp_path / "my.yaml"
    path.write_text("app: {frames: 3}\npool: {device_memory_max_size: 99MB}\n", encoding="utf-16")
    summary = demo("--config", path, "--input", examples.get_path(sample))
    assert summary["frames"] == 3
    assert 0 < summary["mean_segmented_share"] < 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (('max_size: "32MB"', "max_size: 32"), 'write "32MB" or "32B"'),
        (("dev_id: 0", "dev_id: 7"), "no such device"),
        (("frames:", "frame:"), "did you mean 'frames'"),
        (("app:", "App:"), "no section 'app'"),
        (("pool:", "pool: ["), "syntax error"),
    ],
)
def test_a_bad_config_is_one_line(tmp_path, change, words):
    result = holopool("demo", "--config", config(tmp_path, "ultrasound", change), code=2)
    (line,) = result.stderr.strip().splitlines()
    assert "my.yaml:" in line
    assert words in line


@pytest.mark.parametrize("name", ["result.png", "result.jpg"])
def test_a_picture_replaces_only_an_earlier_one(tmp_path, name):
    path = tmp_path / name
    options = ("--config", config(tmp_path, "ultrasound", ("frames: 300", "frames: 2")))
    demo(*options, "--output", path), demo(*options, "--output", path)
    path.write_text("mine")
    assert "did not write it" in holopool("demo", *options, "--output", path, code=2).stderr
    assert path.read_text() == "mine"


def test_a_camera_name_that_holoscan_refuses(tmp_path):
    path = config(tmp_path, "cameras", ("tracker:", "tracker.left:"))
    assert "no dot in a name" in holopool("demo", "cameras", "--config", path, code=2).stderr


def test_a_file_that_is_not_dicom():
    assert "cannot read DICOM images" in holopool("demo", "--input", __file__, code=2).stderr


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_ecg_agrees_with_the_recorders_own_measurement(tmp_path, runtime):
    notes = pydicom.dcmread(examples.get_path("waveform")).WaveformAnnotationSequence
    (interval,) = [
        float(note.NumericValue)
        for note in notes
        if "NumericValue" in note and note.ConceptNameCodeSequence[0].CodeMeaning == "RR Interval"
    ]
    summary = demo(
        "ecg", "--config", config(tmp_path, "ecg", ("passes: 10", "passes: 4")), runtime=runtime
    )
    assert summary["heart_rate_bpm"] == pytest.approx(60_000 / interval, abs=1.5)
    assert summary["batches"] >= 3


@pytest.mark.parametrize(
    ("runtime", "policy"), [("host", "pause"), ("host", "drop"), ("simulated", "pause")]
)
def test_cameras_pause_or_drop(tmp_path, runtime, policy):
    path = config(tmp_path, "cameras", ("when_full: pause", f"when_full: {policy}"))
    summary = demo("cameras", "--config", path, runtime=runtime)
    taken = {name: count + summary["dropped"][name] for name, count in summary["delivered"].items()}
    assert taken == {"endoscope": 90, "overview": 45, "tracker": 180}
    assert (summary["dropped"]["endoscope"] > 0) == (policy == "drop")
    assert summary["reserved_bytes"] == 64 * 2**20


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("ultrasound", ("frames: 300", "frames: 5"), "'mean_segmented_share': 0.0"),
        ("ecg", ("passes: 10", "passes: 1"), "'heart_rate_bpm': 6"),
        ("cameras", ("stall_for: 1s", "stall_for: 10ms"), "'endoscope': 90"),
        ("distributed", ("frames: 50", "frames: 5"), "received 5 frames"),
    ],
)
def test_a_copy_of_a_sample_runs_outside_the_package(tmp_path, name, change, words):
    prefix = private_network() if name == "distributed" else ()
    if prefix is None:
        pytest.skip("no private network namespace can be made here: it needs unshare and ip")
    copy = shutil.copy(ROOT / f"apps/{name}.py", tmp_path / "mine.py")
    arguments = [config(tmp_path, name, change), *["--listen-on-every-interface"] * bool(prefix)]
    assert words in python(copy, *arguments, cwd=tmp_path, prefix=prefix).stdout
