"""An audit without fine-tuning: a linear head on the cached features of a frozen network."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn

from datamodules.cache import cached
from datamodules.dataset import Split, fingerprint
from datamodules.loaders import frame_for
from datamodules.stores import check_skipped
from lightning_modules.networks import Classifier
from lightning_modules.posterior import posterior
from noisylab.audit.findings import Judged
from noisylab.audit.probe import fit_probe
from noisylab.config.recipe import digest
from noisylab.config.schema import Config
from noisylab.errors import UserError
from noisylab.models import TrainedModel
from noisylab.models.predict import outputs_for
from noisylab.output.console import console
from noisylab.run.assembly import create_network, deployable
from noisylab.run.data import Prepared, crop_size_of

log = logging.getLogger(__name__)


def readable(
    split: Split, outputs: Tensor, failures: dict[int, str], skipped: dict[str, str]
) -> tuple[Split, Tensor]:
    """The samples that could be read, and their outputs. The others join `skipped`."""
    if not failures or split.paths is None:
        return split, outputs
    skipped |= {split.paths[row]: reason for row, reason in failures.items()}
    rows = np.delete(np.arange(len(split)), list(failures))
    return split.take(rows), outputs[rows]


def extract(
    network: Classifier, config: Config, data: Prepared, name: str, device: torch.device
) -> tuple[Tensor, dict[int, str]]:
    """What the network's last linear layer is given, for every image of a split."""
    split = data.dataset.splits[name]
    frame = frame_for(crop_size_of(config), data.dataset.decoding)
    body: Any = network.body

    def compute() -> dict[str, np.ndarray]:
        log.info("Reading the features of %s %s images.", f"{len(split):,}", name)
        seen: list[Tensor] = []
        hook = body.get_classifier().register_forward_pre_hook(
            lambda _, inputs: seen.append(inputs[0])
        )
        with (
            Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
            hook,
        ):
            task = bar.add_task("", total=len(split))

            def features_of(images: Tensor) -> Tensor:
                network(frame(images))
                bar.advance(task, len(images))
                return seen.pop()

            features, failures = outputs_for(
                features_of, split.images, device, config.model.input_size
            )
        return {
            "features": features.numpy(),
            "failures": np.array(json.dumps(list(failures.items()))),
        }

    # Labels are not part of the key, so an audit after relabelling costs only the linear head.
    how = digest(
        [config.model.model_dump(), config.data.model_dump(include={"size", "mean", "std", "fit"})]
    )
    seed = None if config.model.pretrained else config.seed
    place = f"features {Path(config.data.root).resolve()} {config.data.name} {name} {how} {seed}"
    arrays = cached(place, fingerprint(split.identity(), data.dataset.stamp.encode()), compute)
    return torch.from_numpy(arrays["features"]), dict(json.loads(str(arrays["failures"])))


def audit_features(
    config: Config, data: Prepared, device: torch.device, skipped: dict[str, str]
) -> tuple[list[Judged], TrainedModel]:
    dataset = data.dataset
    network = create_network(config, dataset, 0).to(device).eval()
    head = getattr(network.body, "get_classifier", lambda: None)()
    if not isinstance(head, nn.Linear) or head.bias is None:
        raise UserError(
            "Frozen features need a timm model that ends in a linear layer; "
            f"{config.model.name} is not one."
        )
    parts = {
        name: readable(split, *extract(network, config, data, name, device), skipped)
        for name, split in dataset.splits.items()
    }
    check_skipped(
        skipped,
        len(skipped) + sum(len(split) for split, _ in parts.values()),
        config.data.max_skipped,
    )

    train, features = parts.pop("train")
    probe = fit_probe(features, torch.from_numpy(train.labels), len(dataset.classes), config.seed)
    head.load_state_dict(probe.head.state_dict())
    judged = [Judged.of("train", train, probe.beliefs)]
    # Other splits are judged by the finished head, so their labels train nothing.
    with torch.no_grad():
        for name, (split, features) in parts.items():
            beliefs = posterior(
                probe.head(features).softmax(1), torch.from_numpy(split.labels), probe.transition
            )
            judged.append(Judged.of(name, split, beliefs))
    return judged, deployable(config, dataset, [network])
