"""Python runs this as it starts, in a process on the simulator, so that an app needs no edit.

The simulator's Python side is loaded only once the app imports Holoscan or CuPy.
"""

import importlib
import sys


class _BeforeImports:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "holoscan":
            importlib.import_module("simulator").load()
        elif name in ("cupy", "cupy_backends"):
            importlib.import_module("simulator.real_cupy").install()


sys.meta_path.insert(0, _BeforeImports)
