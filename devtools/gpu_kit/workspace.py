"""The folder that the kit installs into, where a later run of the same source finds it."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from simulator import build, search_path


def folder(kit, version):
    """With no kit, the checkout's own install is tested, and little is kept here."""
    work = build.BUILD / "gpu-tests"
    if kit:
        work = Path(tempfile.gettempdir(), f"holopool-kit-{os.getuid()}-{version}")
    work.mkdir(0o700, parents=True, exist_ok=True)
    if work.stat().st_uid != os.getuid():
        sys.exit(f"{work} is another user's; set TMPDIR to a folder of your own")
    return work


def install(runner, kit, work):
    if (work / "installed").exists():
        return {"status": "passed"}
    for name in ("source", "site"):  # what an install that was cut short left
        shutil.rmtree(work / name, ignore_errors=True)
    print("Installing. This takes a minute or two.", flush=True)
    result, _ = runner.python("-m", "gpu_kit.install", kit.absolute(), work, limit=600)
    if result["status"] == "passed":
        (work / "installed").touch()
    return result


def variables(work, source, managed):
    """The environment that the steps need."""
    # The source folder itself must not be on the path, since its `holopool` has no compiled module.
    link = work / "paths/benchmarks"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(source / "benchmarks")
    found = {
        "PYTHONPATH": search_path("PYTHONPATH", work / "site", source / "devtools", link.parent)
    }
    # The toolkit has NPP, which FormatConverterOp needs.
    libraries = [os.environ.get("LD_LIBRARY_PATH"), "/usr/local/cuda/lib64"]
    found["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    return found if managed else found | {"SIMULATOR_NO_MANAGED": "1"}
