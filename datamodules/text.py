"""Text files, in the encodings that editors and spreadsheets save."""

from pathlib import Path

from charset_normalizer import from_bytes

from datamodules.errors import DataError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """With every kind of line ending as a line feed."""
    # No threshold: a list of file names looks like noise to the detector, and is not.
    match = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1e9).best()
    if match is None or "\0" in str(match):
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8.")
    return str(match).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
