from pathlib import Path

import numpy as np
import pytest

from datamodules.errors import DataError
from datamodules.text import read_text

WESTERN = ["café", "größe", "niño", "cão", "grøn", "œillet", "Öl", "rosé", "10°C", "dog’s", "5€"]
OTHER = ["λu", "猫", "Ж", "バラ", "😀"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_text_reads_back(encoding):
    draws, words = np.random.default_rng(0), WESTERN + OTHER * (encoding != "cp1252")
    for _ in range(100):
        filler = "img/0001.jpg,cat\n" * int(draws.choice([0, 1, 400]))
        text = f"{filler}a.jpg,{','.join(draws.choice(words, draws.integers(4)))}\n"
        Path("list.csv").write_text(text, encoding, newline="\r\n")
        assert read_text(Path("list.csv")) == text


def test_a_file_that_is_no_text_is_named():
    Path("list.csv").write_bytes(bytes(range(256)))
    with pytest.raises(DataError, match=r"list\.csv is not text"):
        read_text(Path("list.csv"))
