"""Installs holopool for one stack, and never replaces a Holoscan that is there.

Run it with the Python that is to have holopool. It needs only pip.
"""

import argparse
import re
import subprocess
import sys
from importlib import invalidate_caches, metadata, util
from pathlib import Path

_CUDA_12 = ["nvidia-cuda-runtime-cu12", "nvidia-cuda-nvrtc-cu12"]
_CUDA_13 = ["nvidia-cuda-runtime==13.*", "nvidia-cuda-nvrtc==13.*"]
STACKS = {
    "cu12": ["holoscan-cu12>=3.8,<5", "cupy-cuda12x", *_CUDA_12],
    "cu13": ["holoscan-cu13>=3.8,<5", "cupy-cuda13x", *_CUDA_13],
    "holoscan5": ["holoscan-core-cu13>=5,<6", "cupy-cuda13x", *_CUDA_13],
    "existing": [],
    "none": [],
}
_OF_A_STACK = re.compile(r"holoscan|cupy|nvidia-")
_KEPT_AS_IT_IS = re.compile(r"holoscan|cupy|nvidia-|numpy$")


def installed() -> dict[str, str]:
    """Of two copies, Python imports the first."""
    names = [(each.name or "", each.version) for each in metadata.distributions()]
    return {name.lower().replace("_", "-"): version for name, version in reversed(names)}


def stack_that_is_here() -> str | None:
    """ "existing" if Holoscan did not come from pip, as in NVIDIA's container."""
    packages = installed()
    if any(name.startswith("holoscan-core") for name in packages):
        return "holoscan5"
    for major in (12, 13):
        if f"holoscan-cu{major}" in packages:
            return f"cu{major}"
    return "existing" if util.find_spec("holoscan") else None


def pip(*arguments: str) -> None:
    if code := subprocess.run([sys.executable, "-m", "pip", "install", *arguments]).returncode:
        sys.exit(code)
    invalidate_caches()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "stack",
        choices=STACKS,
        help="Holoscan 4 for CUDA 12 or 13, Holoscan 5, the Holoscan that is here, or no Holoscan",
    )
    parser.add_argument(
        "source",
        nargs="?",
        default=str(Path(__file__).resolve().parent),
        help="a folder, a wheel, an sdist or a git URL (default: this file's folder)",
    )
    options = parser.parse_args()
    here = stack_that_is_here()
    if options.stack == "existing" and not here:
        parser.error("there is no Holoscan here; choose cu12, cu13, holoscan5 or none")
    if here and options.stack not in (here, "existing", "none"):
        parser.error(
            f"{options.stack} would replace the Holoscan that is here; choose `existing`, or use a "
            "new virtual environment"
        )

    packages, stack = installed(), STACKS[options.stack]
    wanted = [each for each in stack if each.startswith("cupy")]
    # Every build of CuPy writes to the same folder.
    for name in packages.keys() & {"cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x", "cupy"}:
        if wanted and name not in wanted:
            parser.error(
                f"{options.stack} needs {wanted[0]}, which would overwrite your {name}; "
                "uninstall that, or use a new virtual environment"
            )
    pins = [
        f"{name}=={version}" for name, version in packages.items() if _KEPT_AS_IT_IS.match(name)
    ]
    pip("--no-deps", "--force-reinstall", options.source)
    needs = [
        each
        for each in metadata.requires("holopool") or ()
        if "extra ==" not in each and not _OF_A_STACK.match(each)
    ]
    # pip would complain of the default stack, which holopool's own metadata names.
    pip("--no-warn-conflicts", *needs, *stack, *pins)
    print("holopool is installed. `holopool doctor` checks it.")


if __name__ == "__main__":
    main()
