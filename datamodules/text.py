"""Text files, in the encodings that editors and spreadsheets save."""

from contextlib import suppress
from pathlib import Path

from datamodules.errors import DataError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decoded(content: bytes) -> str | None:
    # Text in another encoding is hardly ever valid UTF-8, except UTF-16, which has zero bytes.
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            return content.decode()
    from charset_normalizer import from_bytes  # Imported late, so that training does not need it.

    # A list of file names looks like noise to the detector, so its threshold is lifted. For the
    # same reason its ranking is poor, and the first of `ENCODINGS` that fits is taken instead.
    fits = from_bytes(content, cp_isolation=ENCODINGS, threshold=1e9)
    match = min(
        fits, key=lambda fit: min(map(ENCODINGS.index, fit.could_be_from_charset)), default=None
    )
    return None if match is None else str(match)


def read_text(path: Path) -> str:
    """The file's text, with every kind of line ending turned into a line feed."""
    text = decoded(path.read_bytes())
    if text is None or "\0" in text:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
