"""What a run says when it starts, and when it has finished."""

import logging
from pathlib import Path
from typing import Any

from lightning_modules.method import Method
from noisylab.config.checks import SCHEDULE_KEYS
from noisylab.config.loading import Settings, flattened, with_paths
from noisylab.config.recipe import differences
from noisylab.config.schema import Config
from noisylab.data.description import describe
from noisylab.data.preparation import Prepared
from noisylab.output.formats import SKIPPED
from noisylab.run.folder import RunFolder
from noisylab.run.resolution import Run

log = logging.getLogger(__name__)


def announce_changes(stored: Settings, config: Config) -> None:
    """Where a resumed run is longer than before, or is carried out in another way."""
    effects = {
        "step": f"The learning rate still drops at epoch {config.optimizer.drop_epoch}.",
        "linear": "The decay stretches to the new length, so the learning rate rises again.",
        "constant": "The learning rate stays constant.",
        "cosine": "The cosine stretches to the new length, so the learning rate rises again.",
    }
    before, now = (
        flattened(with_paths(settings, Path.absolute)) for settings in (stored, config.settings())
    )
    for key, (old, new) in differences(before, now).items():
        longer = key == "trainer.max_epochs"
        effect = effects[config.optimizer.schedule] if longer else "The schedule is unchanged."
        log.info("%s was %s and is now %s. %s", key, old, new, effect)


def announce(run: Run, data: Prepared, method: Method, processes: int) -> None:
    config = run.config
    if run.stored:
        announce_changes(run.stored.settings, config)
    describe(config, data)
    settings, epochs = config.settings(), config.trainer.max_epochs
    schedule = config.optimizer.schedule
    unused = {("optimizer", key) for key, used in SCHEDULE_KEYS.items() if schedule not in used}
    unused |= set() if config.model.input_size else {("model", "interpolation")}
    for section in ("model", "method", "optimizer"):
        shown = {k: v for k, v in settings[section].items() if (section, k) not in unused}
        pairs = (f"{key}={value}" for key, value in shown.items() if value is not None)
        log.info("%s: %s", section.capitalize(), " ".join(pairs))
    for key, reason in config._reasons.items():
        log.info("Preset: %s=%s, %s.", key, flattened(settings)[key], reason)
    log.info(
        "Augment: %s. Epochs: %d. Batch: %s, over %d process(es).",
        *(config.augment, epochs, method.describe_batch(config.data.batch_size), processes),
    )
    if method.warmup_epochs >= epochs:
        log.warning(
            "The run ends within its warm-up of %d epochs: shorten that, or train for longer.",
            method.warmup_epochs,
        )


def announce_result(result: dict[str, Any], folder: RunFolder) -> None:
    if result["best_acc"] is not None:
        log.info(
            "Best {best_acc:.2f}  Last {last_acc:.2f}  mean of the last ten {last10_acc:.2f}  "
            "(% of {test_samples:,} images, against {accuracy_against})".format(**result)
        )
    if result["selected_acc"] is not None:
        labels = result["selected_on"]
        log.info("The saved model, chosen on %s, scores %.2f.", labels, result["selected_acc"])
    if result["noise_caution"]:
        log.warning("The share of wrong labels cannot be estimated: %s.", result["noise_caution"])
    elif result["noise_interval"]:
        rates = result["estimated_noise_rate"], *result["noise_interval"]
        log.info("About {:.1%} of the labels are wrong (probably {:.1%} to {:.1%}).".format(*rates))
    if result["stopped_early"]:
        log.info("The run stopped early, after %d epochs.", result["epochs"])
    if result["skipped_samples"]:
        log.warning("%d image(s) were left out: see %s.", result["skipped_samples"], SKIPPED)
    log.info("Run folder: %s", folder.path)
