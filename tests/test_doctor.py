"""`holopool doctor`, on sound installs and on broken ones."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from holopool._cli.checks import races
from simulator import build
from support.processes import SCRIPTS, environment, holopool, python

SITE = Path(sysconfig.get_path("purelib"))


def by_name(findings):
    return {each["name"]: each for each in findings}


def test_with_no_gpu_it_says_so_and_checks_the_rest():
    report = json.loads(holopool("doctor", "--json").stdout)
    statuses = {name: each["status"] for name, each in by_name(report["checks"]).items()}
    assert (report["ok"], report["gpu"], report["self_test"]) == (True, None, [])
    assert {"driver", "GPU", "PyTorch"} <= statuses.keys()
    assert {statuses[name] for name in ("Holoscan", "bridge", "libcudart", "CuPy", "NVRTC")} == {
        "ok"
    }
    assert "There is no GPU" in holopool("doctor").stdout


def test_with_a_device_it_runs_the_self_test():
    report = json.loads(holopool("doctor", "--json", runtime="simulated").stdout)
    assert "memory pools" in by_name(report["checks"])["GPU 0"]["detail"]
    statuses = {each["name"]: each["status"] for each in report["self_test"]}
    assert (len(statuses), set(statuses.values())) == (7, {"ok"})


@pytest.mark.parametrize(
    ("won_unguarded", "won_guarded", "status"),
    [(False, True, "ok"), (False, False, "fault"), (True, True, "warning")],
)
def test_a_race_passes_only_if_it_can_be_lost(won_unguarded, won_guarded, status):
    finding = races._judge("it", lambda guarded: won_guarded if guarded else won_unguarded)
    assert (finding.status, finding.fix is None) == (status, status == "ok")


def test_the_self_test_catches_a_pool_that_ignores_readers():
    app = SCRIPTS / "doctor/self_test_catches_pool_ignores.py"
    assert python(app, runtime="simulated", races=True).stdout == "fault ok fault ok ok\n"


class Install:
    """This environment's packages, linked into a folder where some can be left out."""

    def __init__(self, folder, without):
        self.folder, self._without = folder, without
        (folder / "nvidia").mkdir()
        for entry in [*SITE.iterdir(), *SITE.glob("nvidia/*")]:
            if entry.name != "nvidia" and not entry.name.startswith(without):
                (folder / entry.relative_to(SITE)).symlink_to(entry)

    def put_back(self):
        for entry in [*SITE.glob(f"{self._without}*"), *SITE.glob(f"nvidia/{self._without}*")]:
            (self.folder / entry.relative_to(SITE)).symlink_to(entry)

    def doctor(self, runtime):
        variables = environment(runtime) | {"LD_LIBRARY_PATH": ""}
        program = f"""if True:
            import site, sys
            site.addsitedir({str(self.folder)!r})
            from holopool._cli import main
            sys.exit(main(["doctor", "--json"]))"""
        result = subprocess.run(
            [sys.executable, "-S", "-c", program], env=variables, capture_output=True
        )
        return result.returncode, by_name(json.loads(result.stdout)["checks"])


@pytest.mark.skipif(build.cuda_major() != 12, reason="it is written for the default dependencies")
@pytest.mark.parametrize(
    ("without", "runtime", "name", "status", "wheel"),
    [
        ("cuda_nvrtc", "host", "NVRTC", "warning", "nvidia-cuda-nvrtc-cu12"),
        ("cuda_nvrtc", "simulated", "NVRTC", "fault", "nvidia-cuda-nvrtc-cu12"),
        ("cuda_runtime", "host", "libcudart", "fault", "nvidia-cuda-runtime-cu12"),
        ("cupy", "host", "CuPy", "warning", "cupy-cuda12x"),
        ("holoscan", "host", "Holoscan", "fault", "'holoscan-cu12>=3.8,<5'"),
    ],
)
def test_what_is_missing_is_named_and_its_fix_works(
    tmp_path, without, runtime, name, status, wheel
):
    if without.startswith("cuda") and any(Path("/usr/local/cuda/lib64").glob("libnvrtc.so.12")):
        pytest.skip("this machine's CUDA 12 toolkit would stand in for the wheel")
    install = Install(tmp_path, without)
    code, checks = install.doctor(runtime)
    assert (code, checks[name]["status"]) == (status == "fault", status)
    assert checks[name]["fix"] == f"pip install {wheel}"
    install.put_back()
    code, checks = install.doctor("host")
    assert (code, checks[name]["status"]) == (0, "ok")


def test_a_probe_that_crashes_is_a_finding(tmp_path):
    (tmp_path / "torch.py").write_text("import os; os.abort()")
    variables = environment() | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, "-m", "holopool", "doctor"], env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0  # with no GPU, nothing needs PyTorch
    assert all(
        words in result.stdout for words in ("crashed (Aborted)", "Reinstall PyTorch", "it fits")
    )


def test_the_install_compiles_the_samples_kernels_with_no_toolkit(tmp_path):
    app = SCRIPTS / "doctor/install_compiles_samples_kernels.py"
    python(app, tmp_path, runtime="simulated")
    assert len([name for name in os.listdir(tmp_path) if name.endswith(".cubin")]) > 10
