"""Text files, in the encodings that editors and spreadsheets save."""

from pathlib import Path

from datamodules.errors import DataError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """The file's text, with every kind of line ending turned into a line feed."""
    from charset_normalizer import from_bytes  # Training on a built-in data set does not need it.

    # A list of file names looks like noise to the detector, so its threshold is lifted. Its ranking
    # can prefer Î» to λ, so the first of `ENCODINGS` that fits is taken instead. That is safe,
    # since text in another encoding is hardly ever valid UTF-8.
    fits = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1e9)
    match = min(
        fits, key=lambda fit: min(map(ENCODINGS.index, fit.could_be_from_charset)), default=None
    )
    if match is None or "\0" in str(match):
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8.")
    return str(match).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
