"""The work around a method's loss: passes, modes, rates, logging and the epoch counter.

It is a callback, so that a method can override any of Lightning's hooks without calling `super`.
"""

import logging
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.trainer import call
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from augment.callbacks import Mix
from datamodules.batch import PLAIN_VIEW, Batch, generator
from lightning_modules.buffers import SharedBuffers
from lightning_modules.distributed import summed
from lightning_modules.networks import Classifier, FeatureClassifier
from lightning_modules.networks.small_maps import keep_state_ordinary
from lightning_modules.optimisation import LearningRates
from lightning_modules.options import MethodError, views_among
from lightning_modules.step.engine import Engine, cuda_compiler
from lightning_modules.step.update import Update

log = logging.getLogger(__name__)
AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
GRADIENT_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step")


class DivergedError(Exception):
    """Training produced a value that is not finite."""


def call_hooks(trainer: Trainer, name: str, *arguments: Any) -> None:
    call._call_callback_hooks(trainer, name, *arguments)
    call._call_lightning_module_hook(trainer, name, *arguments)


def create_engine(method: Any) -> Engine:
    trainer = method.trainer
    listeners = method, *trainer.callbacks
    hooks = [
        name
        for name in GRADIENT_HOOKS
        if any(is_overridden(name, listener) for listener in listeners)
    ]
    update = Update(
        trainer.optimizers,
        getattr(trainer.precision_plugin, "scaler", None),
        method.optimisation.clip_norm,
        partial(call_hooks, trainer) if hooks else None,
    )
    fast = method.accelerate and method.device.type == "cuda"
    # A linear head finishes training in less time than compiling it would take.
    head_only = isinstance(method.network, FeatureClassifier)
    compiler = cuda_compiler() if fast and not head_only else None
    autocast = AUTOCAST.get(trainer.precision)
    engine = Engine(method, type(method).loss, update, autocast, compiler, graphs=fast)
    if fast and hooks:
        engine.fall_back(f"a graph cannot call {hooks[0]}", to_eager=True)
    elif fast and any(isinstance(part, nn.SyncBatchNorm) for part in method.modules()):
        engine.fall_back("synchronised BatchNorm waits for the host in mid-step", to_eager=True)
    return engine


class Loop(Callback):
    def __init__(self, method: Any) -> None:
        self.method = method
        self.finished_epochs = 0
        self.totals: dict[tuple[str, ...], tuple[Tensor, int]] = {}
        self.has_new_verdict = False
        self.started = False

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """The numbers of samples and of classes, which a loss can read without the trainer."""
        return len(self.method.data.given_labels), self.method.data.num_classes

    def on_fit_start(self, trainer: Trainer, method: Any) -> None:
        if self.started:
            return
        self.started, _ = True, self.sizes
        for part in method.modules():
            if isinstance(part, Classifier):
                part.autocast = AUTOCAST.get(trainer.precision)
        for optimizer in trainer.optimizers:
            keep_state_ordinary(method, optimizer)
        scheduled = [config.scheduler.optimizer for config in trainer.lr_scheduler_configs]
        self.rates = LearningRates(method.optimisation, trainer.optimizers, exempt=scheduled)
        self.engine = create_engine(method)
        self.buffers = SharedBuffers(method, method.merge_rules)
        if method.reviews_before_training and not self.finished_epochs:
            self.review_without_logging()
        self.plan_next_epoch()

    def review_without_logging(self) -> None:
        """Lightning refuses to log before training, and metrics.csv has no row for that time."""
        self.method.log = lambda *arguments, **keywords: None
        try:
            self.method.review(0)
        finally:
            del self.method.log
        self.has_new_verdict = True

    def plan_next_epoch(self) -> None:
        method = self.method
        method.data.set_passes(method.passes(self.finished_epochs))
        for plan in method.data.passes:
            if plan.network not in range(method.network_count):
                raise MethodError(
                    f"A Pass names network {plan.network}, but the method's `network_count` is "
                    f"{method.network_count}, and networks are numbered from 0."
                )
            for view in plan.views:
                self.check_view(view)

    def check_view(self, name: str) -> None:
        known = ["train", PLAIN_VIEW, *views_among(dict(self.method.options))]
        if name not in known and not self.method.data.has_view(name):
            raise MethodError(
                f"There is no view {name!r}. Choose from {', '.join(known)}, or define it by an "
                f"option named {name}_augment."
            )

    def on_train_start(self, trainer: Trainer, method: Any) -> None:
        self.rates.move_to(method.device)
        expects_mixer = method.mixing(method.options) is not None and not method.mixing_is_optional
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if expects_mixer and not any(isinstance(callback, Mix) for callback in callbacks):
            log.warning(
                "%s is meant to mix samples, but this run has no mixer. Add mixup or cutmix to "
                "augment.",
                type(method).__name__,
            )

    def on_train_epoch_start(self, trainer: Trainer, method: Any) -> None:
        # Lightning would carry the last epoch's values over into one that does not log them.
        trainer.callback_metrics.clear()
        method.histograms = {}
        # Checking now, after all the hooks of the last epoch, finds a wrong shape early in the run.
        if self.has_new_verdict:
            method.checked_verdict()
        # Dropout can only draw from torch's global generator.
        draws = generator(method.seed, trainer.current_epoch, f"dropout {trainer.global_rank}")
        torch.manual_seed(draws.integers(2**63))

    def on_train_batch_start(self, trainer: Trainer, method: Any, batch: Batch, index: int) -> None:
        if batch.step == 0:
            self.start_pass(batch.network)
        progress = trainer.current_epoch + (index + 0.5) / trainer.num_training_batches
        self.rates.advance(progress, trainer.max_epochs or 1)

    def start_pass(self, number: int) -> None:
        method, networks = self.method, tuple(self.method.networks)
        self.buffers.merge()  # The network that just trained is now a peer.
        method.networks_active_first = networks[number:] + networks[:number]
        method.train()
        if len({plan.network for plan in method.data.passes}) > 1:
            for peer in method.networks_active_first[1:]:
                peer.eval()
        method.on_pass_start(number)
        self.buffers.start()

    def step(self, batch: Batch) -> None:
        method, device = self.method, self.method.device
        batch.scalars = {
            name: torch.full((), float(value), device=device)
            for name, value in method.scalars(batch).items()
        }
        # Networks cast for themselves; Lightning's autocast would reach the losses too.
        with torch.autocast(device.type, enabled=False):
            names, values = self.engine.step(batch)
        total, steps = self.totals.get(names, (0, 0))
        self.totals[names] = values * batch.share + total, steps + 1
        # `global_step` counts calls of Lightning's optimiser wrapper, which a graph skips.
        counter = method.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
        counter.increment_ready()
        counter.increment_completed()
        self.step_schedulers("step", method.global_step)

    def step_schedulers(self, interval: str, count: int) -> None:
        for config in self.method.trainer.lr_scheduler_configs:
            if config.interval == interval and count % config.frequency == 0:
                self.method.lr_scheduler_step(config.scheduler, None)

    def end_passes(self) -> None:
        """Log the epoch's losses. This is the only point at which they are read from the device."""
        totals, self.totals = self.totals, {}
        self.buffers.merge()
        self.buffers.stop()
        sums: dict[str, np.ndarray] = {}
        for names, (total, steps) in totals.items():
            for name, value in zip(names, summed(total).tolist(), strict=True):
                sums[name] = sums.get(name, 0) + np.array([value, steps])
        if broken := [name for name, (value, _) in sums.items() if not np.isfinite(value)]:
            raise self.diverged(" and ".join(broken))
        if sums:
            means = {name: float(value / steps) for name, (value, steps) in sums.items()}
            self.method.log_dict({"lr": self.rates.first} | means)

    def diverged(self, what: str) -> DivergedError:
        trainer = self.method.trainer
        advice = ", or avoid float16" if trainer.precision == "16-mixed" else ""
        return DivergedError(
            f"Training diverged: {what} stopped being finite in epoch {trainer.current_epoch}, at "
            f"a learning rate of {self.rates.first:g}. Lower optimizer.lr{advice}."
        )

    def on_train_epoch_end(self, trainer: Trainer, method: Any) -> None:
        self.end_passes()
        method.data.check_unreadable()
        self.finished_epochs = trainer.current_epoch + 1
        self.step_schedulers("epoch", self.finished_epochs)
        method.review(self.finished_epochs)
        self.has_new_verdict = True
        self.plan_next_epoch()

    def teardown(self, trainer: Trainer, method: LightningModule, stage: str) -> None:
        """A module and its trainer refer to each other, so a graph would outlive its run."""
        if self.started:
            self.started = False
            self.engine.release()

    def on_exception(self, trainer: Trainer, method: LightningModule, error: BaseException) -> None:
        self.teardown(trainer, method, "fit")

    def on_save_checkpoint(self, trainer: Trainer, method: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["finished_epochs"] = self.finished_epochs

    def on_load_checkpoint(self, trainer: Trainer, method: Any, checkpoint: dict[str, Any]) -> None:
        self.finished_epochs = checkpoint["finished_epochs"]
