"""Loads the samples' recordings. The default ones ship with pydicom."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import examples
from pydicom.pixels.processing import apply_color_lut

from holopool import ConfigError


@contextmanager
def _reading(path: Path, what: str) -> Iterator[pydicom.Dataset]:
    if Path(path).is_fifo():
        raise ConfigError(f"{path} is a pipe, and DICOM is not read in order; save it to a file")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about fields that the samples do not use
            yield pydicom.dcmread(path)
    except Exception as error:  # pydicom and its decoders raise many types
        reason = " ".join(str(error).split())[:300]
        raise ConfigError(f"cannot read {what} from {path}: {reason}") from None


def load_cine(path: Path | None) -> np.ndarray[Any, Any]:
    """Frames of 8-bit RGB, with the shape (frames, rows, columns, 3)."""
    with _reading(path or examples.get_path("ybr_color"), "DICOM images") as dataset:
        pixels, photometric = dataset.pixel_array, dataset.PhotometricInterpretation
        if photometric == "PALETTE COLOR":
            pixels = apply_color_lut(pixels, dataset)[..., :3]
        pixels = pixels.reshape(
            int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns, -1
        )
    if pixels.dtype != np.uint8:
        low, high = float(pixels.min()), float(pixels.max())
        pixels = ((pixels - low) * (255 / (high - low or 1))).astype(np.uint8)
    if photometric == "MONOCHROME1":
        pixels = 255 - pixels
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:3], 3)))


def load_ecg(path: Path | None) -> tuple[np.ndarray[Any, Any], float]:
    """Samples with the shape (leads, time), and how many there are in a second."""
    with _reading(path or examples.get_path("waveform"), "a DICOM waveform") as dataset:
        rate = float(dataset.WaveformSequence[0].SamplingFrequency)
        return np.ascontiguousarray(dataset.waveform_array(0).T, np.float32), rate
