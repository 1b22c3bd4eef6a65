"""What must hold on each version of Holoscan. `make test-minor-versions` goes through them all."""

import re

import pytest

from holopool._holoscan.versions import is_a_tested_version, why_too_old
from simulator import build
from support.bare_app import holoscans_libraries
from support.processes import holopool, script

import holoscan  # noqa: F401  (whose version is then the loaded one)

# The calls by which an operator's library could do work that its Holoscan stream does not follow.
OWN_WORK = r"cu(?:da)?StreamCreate|pthread_create|_M_start_thread"
EXPECTED = {
    "infer": {"cudaStreamCreate"},  # InferenceOp joins these streams to its own
    "viz": {"cuStreamCreate", "pthread_create"},  # for a second GPU, and for the window
    "op_holoviz": {"_M_start_thread"},
    **{
        name: set()
        for name in (
            *("op_bayer_demosaic", "op_format_converter", "op_inference", "infer_utils"),
            *("op_inference_processor", "op_segmentation_postprocessor", "op_v4l2"),
            *("op_video_stream_recorder", "op_video_stream_replayer", "op_ping_rx", "op_ping_tx"),
            *("op_ping_tensor_rx", "op_ping_tensor_tx", "op_raw_image_processor"),
        )
    },
}


def test_known_operators_make_no_stream_or_thread_that_their_source_does_not_show():
    assert is_a_tested_version()
    paths = {name: holoscans_libraries() / f"libholoscan_{name}.so" for name in EXPECTED}
    found = {
        name: set(re.findall(OWN_WORK, build.run("nm", "-D", "--undefined-only", path)))
        for name, path in paths.items()
        if path.exists() or name != "op_raw_image_processor"  # which came with 4.2
    }
    assert found == {name: EXPECTED[name] for name in found}


@pytest.mark.parametrize("version", ["3.8.0", "3.10.0.post1", "4.0.0", "4.7", "3", ""])
def test_a_version_that_may_work_is_not_refused(version):
    assert why_too_old(version) is None


@pytest.mark.parametrize("version", ["3.7.0", "2.9.0"])
def test_an_older_version_gets_one_sentence_before_it_is_loaded(version, tmp_path):
    """This package has only the name of its library. `make test-all` tries the real ones."""
    (tmp_path / "holoscan/lib").mkdir(parents=True)
    (tmp_path / "holoscan/resources").mkdir()
    (tmp_path / "holoscan/__init__.py").write_text("raise ImportError('it does not load')")
    (tmp_path / f"holoscan/lib/libholoscan_core.so.{version}").touch()
    sentence = f"this is Holoscan {version}, and holopool needs 3.8 to 4.6, or 5"
    refused = holopool("run", "-c", "import holoscan", code=2, PYTHONPATH=str(tmp_path)).stderr
    assert refused == f"holopool: {sentence}\n"
    error = script("import holopool.resources", code=1, PYTHONPATH=str(tmp_path)).stderr
    assert error.splitlines()[-1].endswith(sentence)
