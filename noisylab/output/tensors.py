"""Checkpoints and models on disk: written atomically, and read without running any code."""

from pathlib import Path
from typing import Any

import torch

from noisylab.errors import UserError
from noisylab.output.files import atomic
from noisylab.output.formats import FORMAT_VERSION, check_version


class WriteErrors:
    """torch.save hides why a write failed, such as a full disk or a signal; this keeps it."""

    def __init__(self, file: Any) -> None:
        self.file, self.flush = file, file.flush
        self.error: BaseException | None = None

    def write(self, data: bytes) -> int:
        try:
            return self.file.write(data)
        except BaseException as error:
            self.error = error
            raise


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    with atomic(path, editable=False) as file:
        watched: Any = WriteErrors(file)
        try:
            torch.save(content | {"format_version": FORMAT_VERSION}, watched)
        except RuntimeError as error:
            raise watched.error or error from None


def load_tensors(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The unpickler raises all kinds on a damaged file.
        raise UserError(f"{path} is damaged, or is not a noisylab checkpoint.") from error
    check_version(content, path)
    return content
