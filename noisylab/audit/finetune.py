"""Fine-tuning the whole network, from the probe's head and on the labels that it corrected."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pytorch_lightning import Callback, Trainer
from torch import Tensor, nn

from datamodules.batch import generator
from datamodules.copies.links import Copies
from datamodules.dataset import NO_CLASS, Split, fingerprint
from lightning_modules.folds import stratified_group_folds
from lightning_modules.method import Batch, Method
from noisylab.audit.findings import Findings
from noisylab.audit.probing import fitted_method, opinion_of, with_related_grouped
from noisylab.audit.summary import share
from noisylab.audit.verdicts import Opinion
from noisylab.config.audit import only
from noisylab.config.loading import Settings, merged, nested
from noisylab.config.recipe import recipe
from noisylab.config.resolving import resolve
from noisylab.config.schema import AUTO_FLIP, Config
from noisylab.data.preparation import Prepared
from noisylab.models import TrainedModel, load_model
from noisylab.models.outputs import outputs_for
from noisylab.models.weights import weights_fingerprint
from noisylab.run.devices import device_of
from noisylab.run.features.stage import FeatureStage
from noisylab.run.locating import new_folder, specifications_at
from noisylab.run.resolution import Run, resolved_on
from noisylab.run.training import finish

IMAGES_SEEN = 200_000
FOLDS = 10  # Without a validation split, one of them is held out.
# The learning rate is small, since the head already fits and large steps would undo pretraining.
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
    train = data.dataset.train.relabelled(opinion.suggested)
    # A label that is neither clearly right nor clearly wrong would teach a guess.
    train = train.take(np.flatnonzero(~((opinion.clean > 0.1) & (opinion.clean < 0.7))))
    dataset = replace(data.dataset, train=train, val=None, unlabelled=None)
    corrected = {"labels_fingerprint": fingerprint(train.ids, train.labels)}
    data = Prepared(dataset, None, data.held_out, data.fingerprints | corrected)
    shared = only(probe.settings(), ("data.", "noise.", "model."), but=("model.frozen",))
    length = {"trainer.max_epochs": min(5, max(2, IMAGES_SEEN // len(train)))}
    config = resolved_on(resolve(merged(shared, nested(RECIPE | length), overrides)), dataset)
    run = run_for(config, data, folder / "finetune")
    config.output_dir = run.folder.path.as_posix()
    finish(run, [StartFrom(model)])
    return load_model(run.folder.path, trust_code=True)


def finetuned_if_better(
    stage: FeatureStage, copies: Copies, findings: Findings, overrides: Settings, folder: Path
) -> TrainedModel | None:
    """The fine-tuned model if it beats the probe on held-out labels, which are never test labels.

    `findings` are given the comparison, and the predictions of the model that wins.
    """
    config, dataset = stage.config, stage.data.dataset
    features, rows = (
        with_related_grouped(stage.features.parts, copies),
        np.arange(len(dataset.train)),
    )
    train, held_out = features["train"], findings.evaluated & (findings.splits == "val")
    if dataset.val is None:
        draws = generator(config.seed, 0, "fine-tuning")
        held_out[rows] = stratified_group_folds(train.groups, train.labels, FOLDS, draws) == 0
    taught, spare = rows[~held_out[rows]], rows[held_out[rows]]
    # Both models must be blind to the held-out labels, so the probe is fitted again without them.
    method, verdict = fitted_method(stage, seen := train.take(taught))
    unseen = features["val"] if dataset.val else train.take(spare)
    by_probe = opinion_of(method, verdict._replace(judge=None), seen, unseen).predicted
    data = replace(stage.data, dataset=replace(dataset, train=dataset.train.take(taught)))
    start, opinion = stage.model_of(method.deployed), opinion_of(method, verdict, seen, seen)
    model = finetune(config, data, start, opinion, overrides, folder)

    predicted = np.full(len(held_out), NO_CLASS)
    for name, split in (dataset.splits | {"train": dataset.train.take(spare)}).items():
        if len(split):
            places = spare if name == "train" else findings.evaluated & (findings.splits == name)
            predicted[places] = classes_by(model, split, config)
    probe_right, tuned_right = by_probe == unseen.labels, predicted[held_out] == unseen.labels
    findings.finetuning = {
        "images": len(unseen),
        "probe_acc": share(probe_right, 100),
        "finetuned_acc": share(tuned_right, 100),
        "kept": bool(tuned_right.sum() > probe_right.sum()),
    }
    if not findings.finetuning["kept"]:
        return None
    findings.held_out = predicted
    findings.predicted = np.where(predicted == NO_CLASS, findings.predicted, predicted)
    return model


def run_for(config: Config, data: Prepared, prefix: Path) -> Run:
    """An earlier audit's run on the same corrected labels goes on; otherwise a new one begins."""
    wanted = data.fingerprints | {"weights_fingerprint": weights_fingerprint(config.model)}
    for stored in specifications_at(prefix):
        same_data = all(stored.record.get(key) == value for key, value in wanted.items())
        if same_data and recipe(stored.settings) == recipe(config.settings()):
            return Run(config, data, stored.folder, stored)
    return Run(config, data, new_folder(prefix, config, data))
