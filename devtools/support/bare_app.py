"""Builds bare_app.cpp against the Holoscan that is installed."""

import functools
import importlib.machinery
from pathlib import Path

from simulator import build

_SOURCE = Path(__file__).with_suffix(".cpp")
_LOADER = """
#include <dlfcn.h>
int main(int count, char** arguments) {
  void* const app = dlsym(dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL), "bare_app");
  return reinterpret_cast<int (*)(int, char**)>(app)(count, arguments);
}
"""


def holoscans_libraries():
    return Path(importlib.machinery.PathFinder.find_spec("holoscan").origin).with_name("lib")


def _linked(name, *options):
    folder = holoscans_libraries()
    core = (folder / "libholoscan_core.so").resolve()  # whose name has the version
    linking = (f"-L{folder}", f"-Wl,-rpath,{folder},--allow-shlib-undefined", "-ldl")
    libraries = ("-lholoscan_core", "-lgxf_std", "-lgxf_core")

    def make(target):
        build.run(build.CXX, *build.FLAGS, *options, _SOURCE, *linking, *libraries, "-o", target)

    return build.built_once(name, [_SOURCE, str(core), *options], make)


@functools.cache
def executable():
    return _linked("bare_app")


def compiled(name, source, *options):
    def make(target):
        build.run(build.CXX, "-x", "c++", "-", *options, "-o", target, input=source)

    return build.built_once(name, [source, *options], make)


@functools.cache
def plugin_loader():
    """A program that is not linked to Holoscan, and loads the app as a plugin."""
    return compiled("loader", _LOADER, f'-DPLUGIN="{_linked("libbare_app.so", "-shared")}"', "-ldl")
