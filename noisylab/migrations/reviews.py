"""The choices that a review page of version 1 kept in the browser, by sample number."""

import json
from pathlib import Path

from noisylab.config.recipe import digest


def takeover_script(root: str | None, keys: list[str], given: list[int], classes: list[str]) -> str:
    """JavaScript that a new page of the same images and labels runs before it shows anything."""
    name = f"noisylab-review-{digest([root, keys, given, classes])}"
    script = Path(__file__).with_suffix(".js").read_text("utf-8")
    return f"{script}takeOverChoices({json.dumps(name)});"
