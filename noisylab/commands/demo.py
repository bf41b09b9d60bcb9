"""`noisylab demo`."""

from pathlib import Path

from noisylab.commands.arguments import Overrides, checked


def demo(overrides: Overrides = None) -> None:
    """Train three small runs on noisy digits, with no download, and compare them."""
    settings = checked(Path("configs/demo.yaml"), overrides)
    from noisylab.study.demo import run_demo

    run_demo(settings)
