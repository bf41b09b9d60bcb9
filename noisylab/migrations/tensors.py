"""Old checkpoints and saved models."""

from typing import Any

import torch


def can_resume(checkpoint: dict[str, Any]) -> bool:
    """Version 2's probe trained five heads for another estimator, so its fit begins again."""
    return not (checkpoint["format_version"] <= 2 and "slopes" in checkpoint["state_dict"])


def with_unscaled_heads(state: dict[str, Any]) -> dict[str, Any]:
    """Version 2's heads on frozen features took them as they were: a mean of 0 and a scale of 1."""
    upgraded = state.copy()
    for key, weight in state.items():
        if key.endswith("body.weight") and weight.dim() == 2:
            prefix = key.removesuffix("body.weight")
            upgraded[f"{prefix}mean"] = torch.zeros(weight.shape[1])
            upgraded[f"{prefix}std"] = torch.ones(())
    return upgraded


def upgraded_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    if checkpoint["format_version"] > 2:
        return checkpoint
    state, callbacks = with_unscaled_heads(checkpoint["state_dict"]), checkpoint["callbacks"]
    callbacks["Recorder"].setdefault("stopped_early", False)
    for best in callbacks["Evaluate"]["best"].values():
        best["weights"] = with_unscaled_heads(best["weights"])
        best.setdefault("epoch", None)
    return checkpoint | {"state_dict": state}


def upgraded_model(model: dict[str, Any]) -> dict[str, Any]:
    """Version 1 cropped every picture, read 16-bit files at full scale, and kept no class means."""
    return {"decoding": {"fit": "crop", "bits": 16}, "means": None} | model
