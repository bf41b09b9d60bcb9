"""Resolving a new run: its data, the presets that depend on that, and the record of both."""

import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.batch import generator
from datamodules.dataset import Dataset
from datamodules.images import pixels_of
from noisylab.config.data_presets import DataSummary, preset_of
from noisylab.config.loading import Settings, flattened, merged
from noisylab.config.recipe import differences, result_keys
from noisylab.config.resolving import resolve, with_common_presets, with_presets
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared, prepare
from noisylab.data.stored import manifest_for
from noisylab.errors import UserError
from noisylab.models.networks import pretrained_statistics
from noisylab.models.weights import weights_fingerprint
from noisylab.output.console import quieten_libraries
from noisylab.output.formats import (
    CHECKPOINT,
    CONFIG,
    FORMAT_VERSION,
    IDENTITY,
    LABELS,
    METRICS,
    MODEL,
    RESULT,
    SAMPLES,
    SKIPPED,
    TRANSITION,
)
from noisylab.run.folder import RunFolder
from noisylab.run.specification import Specification, chosen_in

WRITTEN = (TRANSITION, CONFIG, RESULT, METRICS, LABELS, SAMPLES, SKIPPED, CHECKPOINT, MODEL)
SAMPLED = 256  # images that the mean and the deviation are taken from


def published_summary(config: Config) -> DataSummary | None:
    """A built-in data set's own statistics, unless a pretrained network brings others."""
    preset = preset_of(config.data.name)
    is_usual = config.model.name == preset.settings.get("model.name") or not config.model.pretrained
    return preset.summary if is_usual else None


def summary_of(config: Config, dataset: Dataset) -> DataSummary:
    if published := published_summary(config):
        return published
    images = dataset.train.images
    if config.model.pretrained:
        mean, std = pretrained_statistics(config.model.name, images.shape[3])
    else:
        rows = np.sort(generator(0, 0, "statistics").permutation(len(images))[:SAMPLED])
        pixels = pixels_of(images, rows).reshape(-1, images.shape[3]) / 255
        mean, std = pixels.mean(0), pixels.std(0).clip(0.01)
    rounded = (tuple(np.round(values, 4).tolist()) for values in (mean, std))
    sizes = preset_of(config.data.name).summary or (len(dataset.classes), len(dataset.train))
    return DataSummary(sizes[0], sizes[1], *rounded)


def resolved_on(provisional: Config, dataset: Dataset) -> Config:
    """The config with the presets that depend on the data."""
    config, channels = provisional, dataset.train.images.shape[3]
    if not published_summary(provisional):
        config = resolve(provisional._chosen, summary_of(provisional, dataset))
    if not len(config.data.mean or ()) == len(config.data.std or ()) == channels:
        raise UserError(f"data.mean and data.std need {channels} value(s), one for each channel.")
    return config


def load_run(settings: Settings, auditing: bool = False) -> tuple[Config, Prepared]:
    quieten_libraries()
    provisional = resolve(settings)
    data = prepare(provisional, auditing)
    return resolved_on(provisional, data.dataset), data


def length_keys(config: Config) -> list[str]:
    """The presets that follow the run's length, such as a warm-up. Reports allow for them."""
    longer = merged(config._chosen, {"trainer": {"max_epochs": 100 * config.trainer.max_epochs}})
    keys = result_keys(with_presets(longer, config._summary).settings())
    return list(differences(result_keys(config.settings()), keys).keys() - {"trainer.max_epochs"})


def execution_presets(config: Config) -> Settings:
    """What the method's presets say about how the run is carried out, such as its precision."""
    draft, settings = with_common_presets(config._chosen)[0].settings(), config.settings()
    changed = differences(flattened(draft), flattened(settings)).keys() - result_keys(settings)
    return {key: flattened(settings).get(key) for key in changed - {"output_dir"}}


@dataclass
class Run:
    """A run that is ready to start, or to go on from the specification `stored` in its folder."""

    config: Config
    data: Prepared
    folder: RunFolder
    stored: Specification | None = None
    record_file: str = IDENTITY

    def check_folder(self) -> None:
        # The record is looked for last, since another rank may be claiming the folder just now.
        taken = any((self.folder / name).exists() for name in WRITTEN)
        if taken and not (self.folder / self.record_file).exists():
            raise UserError(
                f"{self.folder.path} holds files of something else; choose another output_dir."
            )

    def new_record(self) -> dict[str, Any]:
        config = self.config
        return {
            "id": secrets.token_hex(6),
            **self.data.fingerprints,
            "weights_fingerprint": weights_fingerprint(config.model),
            "chosen": chosen_in(config._chosen),
            "data_summary": config._summary,
            "length_keys": length_keys(config),
            "execution_presets": execution_presets(config),
        }

    def claim(self, **fields: Any) -> Specification:
        """Store the specification, with `fields` added to its record. Call it under the lock."""
        current = Specification.read(self.folder, self.record_file)
        if (current and current.record["id"]) != (self.stored and self.stored.record["id"]):
            raise UserError(f"Another process has just used {self.folder.path}. Try again.")
        record = dict(self.stored.record) if self.stored else self.new_record()
        settings, chosen = self.config.settings(), chosen_in(self.config._chosen)
        # The command that names the fewest keys leaves the most presets free to change.
        is_longer = self.stored and result_keys(self.stored.settings) != result_keys(settings)
        if is_longer or len(chosen) < len(record["chosen"]):
            record["chosen"] = chosen
        has_manifest = record.get("format_version") == FORMAT_VERSION
        specification = Specification(self.folder, settings, record | fields, self.record_file)
        specification.write(None if has_manifest else manifest_for(self.config, self.data))
        return specification
