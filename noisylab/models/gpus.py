"""The device that a saved model runs on, and whether the installed torch can use a GPU."""

import torch

from noisylab.errors import UserError


def check_gpus() -> None:
    """torch only warns of a card that it has no kernels for, and fails at the first one."""
    built = [name.partition("_")[2].rstrip("af") for name in torch.cuda.get_arch_list()]
    if torch.version.hip or not built:
        return
    oldest = divmod(min(map(int, built)), 10)
    # A weak card beside a good one, as for a display, is no reason to stop.
    number = max(range(torch.cuda.device_count()), key=torch.cuda.get_device_capability)
    if (card := torch.cuda.get_device_capability(number)) < oldest:
        raise UserError(
            f"The {torch.cuda.get_device_name(number)} has compute capability {card[0]}.{card[1]}, "
            f"and torch {torch.__version__} needs {oldest[0]}.{oldest[1]} or newer. Install a "
            "build of torch for an older CUDA, or use the CPU: trainer.accelerator=cpu, or "
            "CUDA_VISIBLE_DEVICES= for any command."
        )


def best_device() -> torch.device:
    if torch.cuda.is_available():
        check_gpus()
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
