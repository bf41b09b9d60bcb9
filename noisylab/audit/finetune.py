"""Fine-tuning the whole network, from the probe's head and on the labels that it corrected."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback, Trainer
from torch import Tensor, nn

from datamodules.dataset import Split
from lightning_modules.method import Batch, Method
from noisylab.audit.choices import only
from noisylab.audit.verdicts import Opinion
from noisylab.config.loading import Settings, merged, nested
from noisylab.config.recipe import folder_hash
from noisylab.config.resolving import resolve
from noisylab.config.schema import AUTO_FLIP, Config
from noisylab.models import TrainedModel, load_model
from noisylab.models.outputs import outputs_for
from noisylab.run.data import Prepared, summary_of
from noisylab.run.devices import device_of
from noisylab.run.folder import RunFolder
from noisylab.run.training import run, run_identity

IMAGES_SEEN = 200_000
# Small steps: the head already fits, and large ones would undo the pretraining.
RECIPE = {
    "name": "finetune",
    "method.name": f"{__name__}:FineTune",
    "wandb.mode": "disabled",
    "augment": ["crop", AUTO_FLIP],
    "data.batch_size": 32,
    "optimizer": {
        "name": "adamw",
        "lr": 5e-6,
        "weight_decay": 0.01,
        "schedule": "cosine",
        "warmup": 0.1,
    },
}


class FineTune(Method):
    """BatchNorm keeps the statistics under which the probe's head was fitted."""

    @classmethod
    def mixing(cls, options: Any) -> dict[str, Any]:
        return {}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        images, targets = self.mixed(batch, batch.images, self.one_hot(batch.labels))
        return {"loss": nn.functional.cross_entropy(self.network(images), targets)}

    def on_pass_start(self, network: int) -> None:
        for part in self.network.modules():
            if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
                part.eval()


class StartFrom(Callback):
    def __init__(self, model: TrainedModel) -> None:
        self.weights = model.networks[0].state_dict()

    def on_fit_start(self, trainer: Trainer, method: Any) -> None:
        if trainer.ckpt_path is None:
            for network in (*method.networks, *method.deployed):
                network.load_state_dict(self.weights)


def classes_by(model: TrainedModel, split: Split, config: Config) -> np.ndarray:
    """So that the accuracy which an audit reports is that of the model which it saves."""
    device = device_of(config)
    model.to(device)
    logits, _ = outputs_for(
        lambda x: model(model.frame(x)), split.images, device, model.model.input_size
    )
    return logits.argmax(1).numpy()


def finetune(
    probe: Config,
    data: Prepared,
    model: TrainedModel,
    opinion: Opinion,
    overrides: Settings,
    folder: Path,
) -> TrainedModel:
    """The last epoch's model: no label outside the training set chooses it."""
    train = data.dataset.train.relabelled(opinion.suggested)
    # A label that is neither clearly right nor clearly wrong would teach a guess.
    train = train.take(np.flatnonzero(~((opinion.clean > 0.1) & (opinion.clean < 0.7))))
    dataset = replace(data.dataset, train=train, val=None)
    data = replace(data, dataset=dataset, true_labels=None, given=(train.ids, train.labels))
    shared = only(probe.settings(), ("data.", "noise.", "model.", "version"))
    length = {"trainer.max_epochs": min(5, max(2, IMAGES_SEEN // len(train)))}
    settings = merged(shared, nested(RECIPE | length), overrides)
    config = resolve(settings, summary_of(probe, dataset))
    own = RunFolder(folder / f"finetune-{folder_hash(run_identity(config, data), config.version)}")
    config.output_dir = own.path.as_posix()
    run(config, data, own, [StartFrom(model)])
    return load_model(own.path, trust_code=True)
