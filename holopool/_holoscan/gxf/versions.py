"""The versions of Holoscan 3 and 4 that holopool is tested with.

Any other version works if it has the symbols that native/holoscan/ looks for. But its operators
count as known (traits.py) only once it is listed here.
"""

from holopool._errors import ConfigError

import holoscan

TESTED_VERSIONS = ("3.11", "4.6")  # the newest last: the doctor recommends it


def is_a_tested_version() -> bool:
    return ".".join(holoscan.__version__.split(".")[:2]) in TESTED_VERSIONS


def cannot_serve(reason: object) -> ConfigError:
    return ConfigError(
        f"holopool cannot serve the operators of Holoscan {holoscan.__version__}: {reason}. It is "
        f"tested with Holoscan {' and '.join(TESTED_VERSIONS)}; install one of those, or a newer "
        "holopool"
    )
