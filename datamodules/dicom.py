"""DICOM images, through pydicom."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

MAGIC, PREAMBLE = b"DICM", 128


def is_dicom(source: Path | IO[bytes]) -> bool:
    if isinstance(source, Path):
        with source.open("rb") as file:
            return is_dicom(file)
    source.seek(PREAMBLE)
    found = source.read(len(MAGIC)) == MAGIC
    source.seek(0)
    return found


def read_dicom(source: Path | IO[bytes], most_pixels: int) -> Image.Image:
    """As a viewer shows it, in the file's own window. Without one, its values stay as they are."""
    try:
        import pydicom
        from pydicom.pixels import apply_color_lut, apply_modality_lut
    except ImportError:
        raise ValueError("reading DICOM needs pydicom: install noisylab[dicom]") from None
    scan = pydicom.dcmread(source)
    if "PixelData" not in scan:
        raise ValueError("this DICOM file holds no image")
    if int(scan.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"it holds {scan.NumberOfFrames} frames, and an image is one")
    if scan.Rows * scan.Columns > most_pixels:
        raise ValueError(f"{scan.Columns} × {scan.Rows} is over {most_pixels:,} pixels")
    pixels, kind = scan.pixel_array, scan.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, scan)
    if pixels.ndim == 3:
        bits = 8 * pixels.itemsize if kind == "PALETTE COLOR" else scan.BitsStored
        return Image.fromarray((pixels >> max(0, bits - 8)).astype(np.uint8))
    if scan.get("WindowWidth") and scan.get("WindowCenter") is not None:
        centre, width = (float(np.ravel(v)[0]) for v in (scan.WindowCenter, scan.WindowWidth))
        shares = (apply_modality_lut(pixels, scan) - centre + 0.5) / max(1, width - 1) + 0.5
        pixels, brightest = (255 * shares.clip(0, 1)).round(), 255
    else:
        brightest = 2**scan.BitsStored - 1
    pixels = pixels.astype(np.int32).clip(0, brightest)
    pixels = brightest - pixels if kind == "MONOCHROME1" else pixels
    return Image.fromarray(pixels.astype(np.uint8 if brightest <= 255 else np.uint16))
