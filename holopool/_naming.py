"""Public classes go by their public module, in tracebacks and in pickles.

The price is that `inspect.getsource` cannot find them.
"""

import sys


def claim_public_names(module: str) -> None:
    names = vars(sys.modules[module])
    for name in names["__all__"]:
        names[name].__module__ = module
