"""The software and the hardware that a result was obtained with."""

import platform
from importlib.metadata import version
from typing import Any

import torch
from pytorch_lightning import Trainer

from lightning_modules.method import Method
from noisylab import __version__

LIBRARIES = ("torch", "torchvision", "pytorch-lightning", "scikit-learn", "numpy")


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in LIBRARIES}
    return {"python": platform.python_version(), "noisylab": __version__} | libraries


def hardware(trainer: Trainer, method: Method) -> dict[str, Any]:
    device = method.device
    cuda = device.type == "cuda"
    return {
        "accelerator": device.type,
        "device": torch.cuda.get_device_name(device) if cuda else platform.machine(),
        "processes": trainer.world_size,
        "threads": torch.get_num_threads(),
        "precision": trainer.precision,
        "step": str(method.loop.engine),
        "peak_gpu_gib": round(torch.cuda.max_memory_reserved(device) / 2**30, 2) if cuda else None,
    }
