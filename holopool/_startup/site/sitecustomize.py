"""Python runs this as it starts, in each process under `holopool run`, `tune` or `install`.

It leaves no trace on `sys.path`, and imports holopool only when the app imports Holoscan.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec


class _BeforeHoloscan:
    @classmethod
    def find_spec(
        cls, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "holoscan":
            return None
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not cls]
        if importlib.util.find_spec("holopool"):  # a child may be another Python altogether
            importlib.import_module("holopool._startup.wiring").refuse_an_old_holoscan()
        return importlib.util.find_spec(name)


_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]
sys.meta_path.insert(0, _BeforeHoloscan)

# Python's own, if there is one, takes this one's place.
_this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):
    importlib.import_module(__name__)
else:
    sys.modules[__name__] = _this
