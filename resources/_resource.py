"""What makes an allocator a Holoscan resource."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from holopool import _core
from holopool._config.file import ConfigFile
from holopool._config.schemas import RMM, AllocatorSchema
from holopool._config.sections import Section
from holopool._config.sizes import shown
from holopool._errors import ConfigError, bad_parameter
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.gxf.fragment_pools import FragmentPools
from holopool._holoscan.gxf.identities import note_new_pool
from holopool._holoscan.gxf.runs import why_runs_cannot_be_seen
from holopool._holoscan.versions import cannot_serve
from holopool._memory.allocator import Allocator

from holoscan.core import (
    Application,
    Arg,
    ArgList,
    Fragment,
    Subgraph,
    arg_to_py_object,
    arglist_to_kwargs,
)
from holoscan.resources import CudaAllocator

_Self = TypeVar("_Self", bound="PooledResource")
_FOR_A_SECTION = 'use from_yaml(self, "section"), or pass the from_config() to add_arg()'


class _Default:
    def __repr__(self) -> str:
        return "<default>"


# Not None, since that is what an empty YAML value gives, and it must not pass for a default.
DEFAULT: Any = _Default()


def plain_values(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that were given, with those from `from_config` unwrapped."""
    values = {}
    for key, value in parameters.items():
        if isinstance(value, Arg):
            values[key] = arg_to_py_object(value)
        elif isinstance(value, ArgList) and not value.size:  # what a missing key gives
            raise bad_parameter(key, f"{key} comes from a from_config() that found no such key")
        elif isinstance(value, ArgList):
            raise bad_parameter(key, f"{key} is given a whole section; {_FOR_A_SECTION}")
        elif value is not DEFAULT:
            values[key] = value
    return values


def fragment_of(parent: Any) -> Any:
    return parent.fragment if isinstance(parent, Subgraph) else parent


def check_parent(title: str, parent: object, name: object) -> None:
    if not isinstance(name, str):
        raise ConfigError(f"{title}: name is {shown(name)}; give a string")
    if not isinstance(parent, Application | Fragment | Subgraph):
        raise ConfigError(
            f"{title} {name!r}: its first argument is {shown(parent)}; give the application or "
            "fragment, which in compose() is `self`"
        )


def _config_path(parent: Any) -> str | None:
    for owner in (parent, fragment_of(parent), getattr(fragment_of(parent), "application", None)):
        config = getattr(owner, "config", lambda: None)()
        if config is not None and config.config_file:
            return str(config.config_file)
    return None


class PooledResource(Allocator):
    """Comes before a stock class among the bases. The stock class sees none of the parameters."""

    _replaces_a_stock_class = True
    _schema: ClassVar[AllocatorSchema]
    _stock: ClassVar[Any]
    _stock_arguments: ClassVar[Mapping[str, object]] = {}
    name: str

    def __new__(cls: type[_Self], *positional: Any, **_: Any) -> _Self:
        # A section with one key comes from `from_config` as a bare value, in the wrong place.
        keys, has_args = cls._schema.readers(), any(isinstance(it, Arg) for it in positional)
        places = list(inspect.signature(cls.__init__).parameters)[1:] if has_args else []
        for place, value in zip(places, positional, strict=False):
            if isinstance(value, Arg) and place in keys and value.name in keys.keys() - {place}:
                raise ConfigError(
                    f"{cls._schema.name}: {value.name} stands in the position of {place}; "
                    + _FOR_A_SECTION
                )
        return super().__new__(cls)

    def _create(self, parent: Any, name: str, parameters: Mapping[str, Any]) -> None:
        check_parent(self._schema.name, parent, name)
        Allocator.__init__(self, self._schema, name, plain_values(parameters))
        self._attach_to_gxf(parent, name)
        self._identify_in_fragment(parent)

    def _attach_to_gxf(self, parent: Any, name: str) -> None:
        """Make the stock class's GXF component, and send its requests to our heap."""
        self._stock.__init__(self, parent, name=name, **self._stock_arguments)
        if problem := why_runs_cannot_be_seen():
            raise cannot_serve(problem)
        pools = FragmentPools.of(fragment := fragment_of(parent))
        has_async = isinstance(self, CudaAllocator)
        always_has_room = self._schema is RMM  # as the stock class answers, whatever the size
        try:
            context = Context.of(fragment)
            component = context.make_component(self, pools.entity_for_a_pool(context))
            bridge = _core.take_over_component(component, self._heap, has_async, always_has_room)
        except ConfigError as error:
            raise cannot_serve(error) from None
        pools.add(self.name, self, bridge)

    def _identify_in_fragment(self, parent: Any) -> None:
        self._info.config_path = _config_path(parent)
        note_new_pool(self, fragment_of(parent))
        self._refresh_registration()

    @classmethod
    def from_yaml(cls: type[_Self], fragment: Any, section: str, **overrides: Any) -> _Self:
        """Make one from a section of the app's config file, which is read strictly.

        Its name is the section's, unless the section or `overrides` gives another.
        """
        check_parent(cls._schema.name, fragment, section)
        path = _config_path(fragment)
        if path is None:
            raise ConfigError(
                f"{cls._schema.name} {section!r}: the app has no config file; call "
                "app.config(path) before run()"
            )
        make = functools.partial(cls, fragment)
        return cls._from_section(make, Section.named(ConfigFile(path), section), overrides)

    def share(self: _Self, name: str) -> _Self:
        """Another allocator that draws on the same memory, and is counted under `name`."""
        parent = self._parent()
        other = super().share(name)
        other._attach_to_gxf(parent, name)
        return other

    def _parent(self) -> Any:
        return self._stock.fragment.fget(self)

    def add_arg(self, arg: Any) -> None:
        """Override parameters, as from `from_config`. They are checked as in the constructor."""
        if not isinstance(arg, Arg | ArgList):
            raise ConfigError(f"{self._info.title}: add_arg takes an Arg or an ArgList")
        parameters = {arg.name: arg} if isinstance(arg, Arg) else arglist_to_kwargs(arg)
        parameters.pop("name", None)
        self._reconfigure(plain_values(parameters))
        self._refresh_registration()
