"""What an allocator is, and where it was configured."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from holopool._config.file import ConfigFile
from holopool._config.heap_config import HeapConfig
from holopool._config.schemas import AllocatorSchema, Settings
from holopool._config.sections import Section, section_behind
from holopool._errors import ConfigError
from holopool._holders import holder_name


@dataclass
class AllocatorInfo:
    """The engine holds this, so it must not refer to the allocator."""

    name: str
    schema: AllocatorSchema
    given: Settings
    settings: Settings
    heap_config: HeapConfig
    logger: logging.Logger = field(default=logging.getLogger("holopool"))
    config_path: str | None = None
    known_section: Section | None = None
    name_of: Callable[[int], str] = holder_name
    library: str | None = None  # whose memory it serves, if the app did not make it

    @property
    def title(self) -> str:
        if self.library:
            return f"The pool for {self.library}"
        return f"{self.schema.name} {self.name!r}"

    def section(self) -> Section | None:
        """Its section of the config file, looked for only when advice needs it."""
        path, self.config_path = self.config_path, None
        if path and self.known_section is None:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # the constructor has given them
                    file = ConfigFile(path)
                    self.known_section = section_behind(file, self.name, self.schema, self.given)
            except ConfigError:
                pass  # the advice goes without a line number
        return self.known_section

    def keys_set_in_code(self) -> list[str]:
        """Those that its section lacks, or gives another value."""
        section = self.section()
        in_file = section.read_as(self.schema)[0] if section else {}
        return [key for key, value in self.given.items() if in_file.get(key) != value]
