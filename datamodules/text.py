"""Text files, in the encodings that editors and spreadsheets save."""

from pathlib import Path

from charset_normalizer import from_bytes

from datamodules.errors import DataError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """With every kind of line ending as a line feed."""
    # No threshold, since a list of file names looks like noise to the detector. Nor is its ranking
    # used: it can prefer Î» to λ, although text in another encoding is hardly ever valid UTF-8.
    fits = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1e9)
    match = min(
        fits, key=lambda own: min(map(ENCODINGS.index, own.could_be_from_charset)), default=None
    )
    if match is None or "\0" in str(match):
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8.")
    return str(match).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
