"""A mistake in a command's input is reported before torch is imported."""

from pathlib import Path

import pytest
from helpers import finish, photo_folder, start

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from noisylab.cli import main; main()"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("audit missing", "missing does not exist"),
        ("audit missing.npz", "missing.npz is not a file"),
        ("audit set.tar", "Unpack it"),
        ("audit set data.sise=3", "Did you mean data.size"),
        ("audit lost.csv", "cannot be used"),
        ("train data.name=folder data.root=set/red", "has no labels"),
        ("predict set set", "model.pt does not exist"),
        ("predict run missing.png", "missing.png does not exist"),
        ("evaluate run missing", "missing does not exist"),
        ("export run model.bin", "must end in .onnx"),
    ],
)
def test_a_mistake_is_found_without_torch(command, message):
    files = sorted(photo_folder("set", each=2).glob("*/*"))
    rows = [f"{file}{'.png' * (n % 2)},{file.parent.name}" for n, file in enumerate(files)]
    Path("lost.csv").write_text("\n".join(["path,label", *rows]))
    Path("set.tar").touch()
    Path("run/checkpoints").mkdir(parents=True)
    Path("run/checkpoints/model.pt").touch()
    assert message in finish(start("-c", WITHOUT_TORCH, *command.split()), status=1)
