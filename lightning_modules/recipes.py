"""Published training recipes that several methods share, as presets."""

from typing import Any

from lightning_modules.options import Problem


def robust_loss_recipe(problem: Problem) -> dict[str, Any]:
    """How Ma et al. (2020) train every loss function that they compare."""
    rotated = [*problem.crop_and_flip, {"rotate": {"strength": 2 / 3}}]  # ±20°
    keys = "model.name", "trainer.max_epochs", "optimizer.lr", "optimizer.weight_decay", "augment"
    by_data = {
        "mnist": ("cnn4", 50, 0.01, 1e-2, []),
        "cifar10": ("cnn8", 120, 0.01, 1e-4, problem.crop_and_flip),
        "cifar100": ("cifar_resnet50", 200, 0.1, 1e-5, rotated),
    }
    if problem.data not in by_data:
        return {}
    return dict(zip(keys, by_data[problem.data], strict=True)) | {
        "data.batch_size": 128,
        "optimizer.nesterov": problem.data == "mnist",
        "optimizer.clip_norm": 5,
        **cosine(min_lr=0.001 if problem.data == "mnist" else 0),
    }


def cifar_recipe(problem: Problem, network: str, epochs: int, decay: float) -> dict[str, Any]:
    """What Liu et al. (2020, 2022) keep fixed on CIFAR."""
    return {
        "model.name": network,
        "augment": problem.crop_and_flip,
        "data.batch_size": 128,
        "trainer.max_epochs": epochs,
        "optimizer.lr": 0.02,
        "optimizer.weight_decay": decay,
    }


def cosine(min_lr: float) -> dict[str, Any]:
    return {"optimizer.schedule": "cosine", "optimizer.warmup": 0, "optimizer.min_lr": min_lr}


def drops(problem: Problem, epochs: tuple[int, ...], length: int) -> dict[str, Any]:
    """Drops of the rate at `epochs` of a published `length`, kept in proportion in another."""
    return {"optimizer.drop_epoch": [problem.scaled(epoch, length) for epoch in epochs]}
