"""The one place where a config and its data become a method, a datamodule and a trainer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from datamodules.module import check_batch_size
from lightning_modules.method import Method
from lightning_modules.optimisation import Optimisation
from noisylab.config.resolving import method_class
from noisylab.config.schema import Config
from noisylab.data.preparation import Prepared
from noisylab.run.devices import accelerator_of
from noisylab.run.faults import StopOnSignals
from noisylab.run.features.stage import FeatureStage
from noisylab.run.hardware import reusing_freed_memory
from noisylab.run.stages import PixelStage
from noisylab.run.trainer import create_trainer


def stage_for(config: Config, data: Prepared, checkpoint: Path | None = None) -> PixelStage:
    if config.model.frozen or method_class(config.method.name).frozen:
        return FeatureStage.extracted(config, data, checkpoint)
    return PixelStage(config, data, checkpoint)


class Fit:
    """`precision` is the one that a resumed run has trained in.

    Only with a `folder` does the trainer get the config's own callbacks and loggers.
    """

    def __init__(
        self,
        stage: PixelStage,
        callbacks: Sequence[Callback] = (),
        loggers: Sequence[Logger] = (),
        folder: Path | None = None,
        precision: str | None = None,
    ) -> None:
        self.config, self.signals = config, signals = stage.config, StopOnSignals()
        kind = method_class(config.method.name)
        self.method: Method = kind(
            stage.networks(kind.network_count),
            optimisation=Optimisation(**config.optimizer.model_dump()),
            seed=config.seed,
            accelerate=config.accelerate,
            **config.method.options,
        )
        callbacks = [*stage.augmentations(), signals, *callbacks]
        precision = stage.precision(self.method.network, precision)
        self.trainer: Trainer = create_trainer(config, precision, callbacks, loggers, folder)
        self.datamodule = stage.datamodule(self.trainer.num_devices)
        samples = len(self.datamodule.given_labels)
        check_batch_size(config.data.batch_size, samples, self.trainer.world_size)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Inside, a signal stops the fit after a step, and freed memory is kept for the next."""
        tuned = self.config.accelerate and accelerator_of(self.config) == "cpu"
        with (
            self.signals.watching(self.trainer),
            reusing_freed_memory() if tuned else nullcontext(),
        ):
            yield

    def train(self, checkpoint: Path | None = None) -> None:
        self.trainer.fit(self.method, self.datamodule, ckpt_path=checkpoint, weights_only=True)
