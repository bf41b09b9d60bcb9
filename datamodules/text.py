"""Text files, in the encodings that editors and spreadsheets save."""

import re
from contextlib import suppress
from pathlib import Path

from datamodules.errors import DataError

CELL_BEYOND_ASCII = re.compile(rb"(?<![^\r\n;,\t/])[^\r\n;,\t/\x80-\xff]*[\x80-\xff][^\r\n;,\t/]*")
MOST_CHAOS = 0.5  # in the detector's own measure


def encoding_of(content: bytes) -> str | None:
    # Text in another encoding is hardly ever valid UTF-8, except UTF-16, which has zero bytes.
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            content.decode()
            return "utf_8"
    from charset_normalizer import from_bytes  # Imported late, so that training does not need it.

    # File names look like noise to the detector, and would hide what the other cells tell. It
    # cannot tell which script a few words are in, but it notices when they are not Western.
    is_wide = b"\0" in content
    sample = content if is_wide else b" ".join(CELL_BEYOND_ASCII.findall(content))
    encoding, threshold = ("utf_16", 1e9) if is_wide else ("cp1252", MOST_CHAOS)
    fits = from_bytes(sample, cp_isolation=[encoding], threshold=threshold, enable_fallback=False)
    return encoding if fits else None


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
