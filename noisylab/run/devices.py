"""The device that a run trains on, and the precision that is quickest there."""

import os

import torch
from torch import Tensor, nn

from noisylab.config.schema import Config
from noisylab.models.bfloat16 import gains_from_bfloat16, has_native_bfloat16
from noisylab.models.gpus import check_gpus


def accelerator_of(config: Config) -> str:
    """The device type that Lightning will choose."""
    wanted = config.trainer.accelerator
    if wanted not in ("auto", "gpu"):
        return wanted
    return "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"


def device_of(config: Config) -> torch.device:
    """This process's device, before there is a trainer to ask."""
    if (accelerator := accelerator_of(config)) != "cuda" or not torch.cuda.is_available():
        return torch.device("cpu" if accelerator == "cuda" else accelerator)
    check_gpus()
    rank, devices = int(os.environ.get("LOCAL_RANK", 0)), config.trainer.devices
    return torch.device("cuda", devices[rank] if isinstance(devices, list) else rank)


def precision_of(
    config: Config, network: nn.Module, images: Tensor, stored: str | None
) -> str | int:
    """`stored` is the precision that the run has trained in so far."""
    if config.trainer.precision is not None:
        return config.trainer.precision
    if not config.accelerate:
        return "32-true"
    if stored is not None:
        return stored
    if (accelerator := accelerator_of(config)) == "cuda" and torch.cuda.is_available():
        return (
            "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
        )
    native = accelerator == "cpu" and has_native_bfloat16()
    quicker = native and gains_from_bfloat16(network, images, config.data.batch_size)
    return "bf16-mixed" if quicker else "32-true"
