"""Text files, in the encodings that editors and spreadsheets save."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from pathlib import Path
from typing import Any

from datamodules.errors import DataError

WORD_BEYOND_ASCII = re.compile(rb"(?<![^\s;,/])[^\s;,/\x80-\xff]*[\x80-\xff][^\s;,/]*")
MOST_CHAOS = 0.5  # in the detector's own measure


def encoding_of(content: bytes) -> str | None:
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return "utf_16"
    # Text in another encoding is hardly ever valid UTF-8.
    with suppress(UnicodeDecodeError):
        content.decode()
        return "utf_8"
    # File names look like noise to the detector, and would hide what the other words tell. It
    # cannot tell which script a few words are in, but it notices when they are not Western.
    words = WORD_BEYOND_ASCII.findall(content)
    if all(sum(byte > 127 for byte in word) == 1 for word in words):  # as in 10°C
        return "cp1252"
    from charset_normalizer import from_bytes  # Imported late, so that training does not need it.

    options: Any = {"cp_isolation": ["cp1252"], "threshold": MOST_CHAOS, "enable_fallback": False}
    return "cp1252" if from_bytes(b" ".join(words), **options) else None


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with every kind of line ending turned into a line feed."""
    content = path.read_bytes()
    try:
        text = content.decode(encoding or encoding_of(content) or "utf_8")
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise DataError(
            f"{path} is not text in {expected}: save it as UTF-8. For a list of labels, you can "
            "also name its encoding, as data.encoding=shift_jis or cp1251."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
