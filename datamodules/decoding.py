"""One decoder for every path by which an image file enters the product."""

import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps

from datamodules.dicom import is_dicom, read_dicom
from datamodules.retargeting import retarget

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
# These decode to 8 bits a channel. Any other file may be "deep", which means that it has more.
SHALLOW_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".jpe",
    ".bmp",
    ".gif",
    ".webp",
    ".avif",
    ".heic",
    ".heif",
)
# How many files' headers are read to learn whether a set has deep ones.
SAMPLED = 500
LONGEST_UNFOLDED = 2  # times the shorter side. Beyond it, folding distorts less than stretching.
Source = Path | IO[bytes] | Image.Image
# The brands that a HEIF file can name in its first box.
HEIF_BRANDS = b"heic heix heim heis hevc hevx hevm hevs mif1 msf1".split()


def is_heif(prefix: bytes) -> bool:
    return prefix[4:8] == b"ftyp" and prefix[8:12] in HEIF_BRANDS


def open_heif(file: IO[bytes], name: str | bytes) -> ImageFile.ImageFile:
    """The decoder is imported with the first such file, so other data does not need it."""
    import pi_heif

    pi_heif.options.THUMBNAILS = False
    return pi_heif.HeifImageFile(file, name)


Image.register_open("HEIF", open_heif, is_heif)


def fold(image: Image.Image, size: tuple[int, int], resample: Image.Resampling) -> Image.Image:
    """Stretch a picture to `size`. A long one is first cut in two, and its halves laid together."""
    (width, height), folded = size, Image.new(image.mode, size)
    if image.width > LONGEST_UNFOLDED * image.height:
        strip = image.resize((2 * width, (height + 1) // 2), resample)
        second = -width, strip.height
    elif image.height > LONGEST_UNFOLDED * image.width:
        strip = image.resize(((width + 1) // 2, 2 * height), resample)
        second = strip.width, -height
    else:
        return image.resize(size, resample)
    for corner in ((0, 0), second):
        folded.paste(strip, corner)
    return folded


FITS: dict[str, Any] = {
    "fold": fold,
    "stretch": Image.Image.resize,
    "crop": ImageOps.fit,
    "squeeze": retarget,
}


@dataclass(frozen=True)
class Decoding:
    """`fit` is one of `FITS`. `crop` keeps the picture's centre, and the others all of it.

    `bits` is how many bits the files that are deeper than 8 really use.
    """

    fit: str = "crop"
    bits: int = 16


def is_image(path: Path) -> bool:
    if not path.is_file():  # Opening a pipe or a device could wait for ever.
        return False
    try:
        if is_dicom(path):
            return path.name != "DICOMDIR"  # That is a disc's index.
        with Image.open(path, formats=FORMATS):
            return True
    except Exception:  # Pillow's plugins raise all kinds on a foreign file.
        return False


def raw_mode(tile: Any) -> str:
    return str(tile.args if isinstance(tile.args, str) else (tile.args or [""])[0])


def has_deep_colour(file: Any) -> bool:
    return (
        file.mode.startswith("RGB")
        and any(";16" in raw_mode(tile) for tile in file.tile)
        and file.format in ("PNG", "TIFF")
    )


def low_bytes(source: Path | IO[bytes]) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Swapping the byte order gives the low."""
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    with Image.open(source) as file:
        for number, tile in enumerate(file.tile):
            mode, arguments = raw_mode(tile)[:-1] + other[raw_mode(tile)[-1]], tile.args
            file.tile[number] = tile._replace(
                args=(mode, *arguments[1:]) if isinstance(arguments, tuple) else mode
            )
        return np.asarray(ImageOps.exif_transpose(file))


def as_file(image: Image.Image) -> IO[bytes]:
    """A lossless copy, so that an open image is decoded as a file is, and is not modified."""
    file = io.BytesIO()
    ImageOps.exif_transpose(image).save(file, "PNG" if "transparency" in image.info else "TIFF")
    return file


def upright(source: Source, side: int | None = None) -> tuple[Image.Image, np.ndarray | None]:
    """The image as EXIF orients it, and its full values if they have more than 8 bits.

    `side` is the longest side that the caller needs, which lets a large JPEG be read reduced.
    """
    if isinstance(source, Image.Image):
        source = as_file(source)
    if is_dicom(source):
        image = read_dicom(source, MAX_PIXELS)
        return image, np.asarray(image) if image.mode.startswith("I") else None
    with Image.open(source) as file:
        if file.width * file.height > MAX_PIXELS:
            raise ValueError(f"{file.width} × {file.height} is over {MAX_PIXELS:,} pixels")
        # Large JPEGs decode several times faster at a reduced scale.
        file.draft(None, (2 * side, 2 * side) if side else None)
        deep_colour, image = has_deep_colour(file), ImageOps.exif_transpose(file)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if deep_colour:
        return image, (256 * np.asarray(image, np.int32) + low_bytes(source))[..., :3]
    return image, np.asarray(image).clip(0, 65535) if image.mode.startswith("I") else None


def as_rgb(source: Source, side: int | None = None, bits: int = 16) -> Image.Image:
    """The upright image in 8-bit RGB. `side` is as for `upright`."""
    image, deep = upright(source, side)
    if deep is not None:
        # Pillow's conversion clips 16-bit values at 255.
        alpha = image.getchannel("A") if image.mode == "RGBA" else None
        image = Image.fromarray((deep >> (bits - 8)).clip(0, 255).astype(np.uint8))
        if alpha is not None:
            image.putalpha(alpha)
    if image.has_transparency_data:
        # What lies under transparent pixels is arbitrary, so show white as a viewer does.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def decode(source: Source, height: int, width: int, decoding: Decoding | None = None) -> np.ndarray:
    """The upright image as 8-bit RGB of that size."""
    decoding = decoding or Decoding()
    image = as_rgb(source, max(height, width), decoding.bits)
    return np.asarray(FITS[decoding.fit](image, (width, height), Image.Resampling.BILINEAR))


def size_of(path: Path) -> tuple[int, int]:
    """The width and height as the file stores them."""
    with read_dicom(path, MAX_PIXELS) if is_dicom(path) else Image.open(path) as image:
        return image.size


def is_deep(path: Path) -> bool:
    try:
        if is_dicom(path):
            return upright(path)[1] is not None
        with Image.open(path) as file:
            return file.mode.startswith("I") or has_deep_colour(file)
    except Exception:  # It is reported when it is decoded.
        return False


def may_be_deep(folder: Path, paths: Sequence[str]) -> list[Path]:
    """The files that may have over 8 bits. If an evenly spaced sample has no such file, none."""
    paths = [path for path in paths if not path.lower().endswith(SHALLOW_SUFFIXES)]
    sample = paths[:: len(paths) // SAMPLED + 1]
    return [folder / path for path in paths] if any(is_deep(folder / p) for p in sample) else []


def bits_used(path: Path) -> int:
    """The bits that the brightest value needs, in a file of over 8 bits; 0 for any other file."""
    try:
        deep = upright(path)[1] if is_deep(path) else None
    except Exception:  # It is reported when it is decoded.
        return 0
    return 0 if deep is None else max(8, int(deep.max()).bit_length())
