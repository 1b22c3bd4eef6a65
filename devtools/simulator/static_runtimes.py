"""Sends the CUDA calls of extension modules with a runtime of their own to the simulator.

static_runtimes.cpp says how.
"""

import ctypes
import os
import sys
from importlib.machinery import ExtensionFileLoader


def redirect(library, *packages):
    """For the modules of these packages that are loaded, and for those that will be."""
    library.simRedirectStaticRuntime.restype = ctypes.c_char_p
    create_module = ExtensionFileLoader.create_module

    def redirect_one(loader):
        if loader.name.partition(".")[0] not in packages:
            return
        if name := library.simRedirectStaticRuntime(os.fsencode(loader.path)):
            raise ImportError(f"cannot send {name.decode()} in {loader.path} to the simulator")

    def create_and_redirect(loader, spec):
        module = create_module(loader, spec)
        redirect_one(loader)
        return module

    ExtensionFileLoader.create_module = create_and_redirect
    for name, module in list(sys.modules.items()):
        loader = name.startswith(packages) and getattr(module, "__loader__", None)
        if isinstance(loader, ExtensionFileLoader):
            redirect_one(loader)
