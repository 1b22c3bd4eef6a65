"""A picture of an ultrasound frame beside its segmentation."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from holopool._errors import ConfigError
from holopool._outputs import replacing

_MARK = b"Made by holopool demo"
BEGINNING = re.compile(b".*" + _MARK, re.DOTALL)


def check_format(path: Path) -> None:
    if Image.registered_extensions().get(path.suffix.lower()) not in ("PNG", "JPEG"):
        raise ConfigError(f"cannot save a picture as {path}; end the name in .png or .jpg")


def save_picture(path: Path, rgb: Any, mask: Any) -> None:
    rows, columns = rgb.shape[:2]
    inside = np.asarray(Image.fromarray(mask).resize((columns, rows), Image.Resampling.NEAREST)) > 0
    marked = np.where(inside[..., None], rgb // 2 + np.array([0, 127, 40], np.uint8), rgb)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", _MARK)
    with replacing(path) as draft:
        Image.fromarray(np.hstack([rgb, marked])).save(draft, pnginfo=notes, comment=_MARK)
