import re

import pytest
import torch
from helpers import ROOT


@pytest.mark.filterwarnings("ignore")
def test_the_documented_example_trains_on_augmented_batches():
    """A user's own LightningModule and an ordinary DataLoader."""
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/augmentations.md").read_text(), re.S)[
        1
    ]
    watch = "    def training_step(self, batch):\n"
    names = {"seen": []}
    exec(example.replace(watch, watch + "        seen.append(list(batch))\n"), names)
    images, targets = (torch.cat(part) for part in zip(*names["seen"], strict=True))
    assert images.shape == names["images"].shape
    assert (images != names["images"]).flatten(1).any(1).float().mean() > 0.9
    torch.testing.assert_close(targets.sum(1), torch.ones(len(targets)))
    assert (targets.amax(1) < 1).any()
