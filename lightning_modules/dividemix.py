"""DivideMix (Li, Socher and Hoi, 2020), as its reference code runs it.

Two networks each divide the data by loss for the other, which then learns by MixMatch.
"""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from augment.mixing import MixPlan
from datamodules.batch import Batch, Pass, generator
from lightning_modules.distributed import from_first
from lightning_modules.losses import (
    as_probabilities,
    negative_entropy,
    prior_penalty,
    sharpen,
    soft_cross_entropy,
)
from lightning_modules.method import Method, Verdict
from lightning_modules.networks import Classifier
from lightning_modules.selection import fit_mixture, min_max_scaled

log = logging.getLogger(__name__)
NAMES = "ab"


class Samples(NamedTuple):
    """A step's samples. The first two views give targets; the last two are trained on."""

    labelled: Tensor
    labels: Tensor
    clean_probability: Tensor
    unlabelled: Tensor


def warmup_loss(
    network: nn.Module, images: Tensor, labels: Tensor, penalise_confidence: bool
) -> dict[str, Tensor]:
    logits = network(images)
    loss = cross_entropy(logits, labels)
    return {"loss": loss + negative_entropy(logits) if penalise_confidence else loss}


@torch.no_grad()
def co_guess(student: nn.Module, peer: nn.Module, views: Tensor, temperature: float) -> Tensor:
    # The student is in train mode, so each view needs a pass, and batch statistics, of its own.
    own = student(views[0]).softmax(1) + student(views[1]).softmax(1)
    other = peer(views[:2].flatten(0, 1)).softmax(1).unflatten(0, (2, -1)).sum(0)
    return sharpen((own + other) / 4, temperature)


@torch.no_grad()
def co_refine(student: nn.Module, samples: Samples, temperature: float) -> Tensor:
    own = (student(samples.labelled[0]).softmax(1) + student(samples.labelled[1]).softmax(1)) / 2
    given = as_probabilities(samples.labels, own.shape[1])
    return sharpen(torch.lerp(own, given, samples.clean_probability[:, None]), temperature)


def mixmatch_loss(
    student: nn.Module,
    peer: nn.Module,
    samples: Samples,
    mix: MixPlan | None,
    unlabelled_weight: Tensor,
    prior: Tensor,
    temperature: float,
    train_unlabelled: bool,
) -> dict[str, Tensor]:
    has_unlabelled = samples.unlabelled.shape[1] > 0
    guessed = [co_guess(student, peer, samples.unlabelled, temperature)] if has_unlabelled else []
    refined = co_refine(student, samples, temperature)

    images = torch.cat([*samples.labelled[-2:], *samples.unlabelled[-2:]])
    targets = torch.cat([refined, refined, *guessed, *guessed])
    if mix is not None:
        images, targets = mix.apply(images, targets)
    labelled = 2 * len(refined)
    logits = student(images if train_unlabelled else images[:labelled])

    loss_x = soft_cross_entropy(logits[:labelled], targets[:labelled])
    loss_u = torch.zeros_like(loss_x)
    if has_unlabelled and train_unlabelled:
        loss_u = (logits[labelled:].softmax(1) - targets[labelled:]).square().mean()
    loss_prior = prior_penalty(logits, prior)
    loss = loss_x + unlabelled_weight * loss_u + loss_prior
    return {"loss": loss, "loss_x": loss_x, "loss_u": loss_u, "loss_prior": loss_prior}


class DivideMix(Method):
    """Trains on the `warmup` view, then on the `train` view, mixed by a `Mix` callback's plan.

    With `separate_targets`, targets come from the `target` view (Nishi et al., 2021).
    `loss_history` is how many epochs of losses are averaged. `prior` is the class distribution
    that the penalty pulls towards: "uniform", "labels", "none" or the shares themselves.
    `epoch_samples` and `scored_samples` limit warm-up and scoring to fresh balanced samples.
    """

    network_count = 2
    clean_probability: Tensor
    losses: Tensor
    suggested: Tensor
    class_prior: Tensor

    def __init__(
        self,
        networks: Sequence[Classifier],
        warmup_epochs: int = 10,
        lambda_u: float = 25,
        threshold: float = 0.5,
        temperature: float = 0.5,
        rampup_epochs: float = 16,
        confidence_penalty: bool = False,
        loss_history: int = 1,
        prior: str | Sequence[float] = "uniform",
        train_unlabelled: bool = True,
        separate_targets: bool = False,
        epoch_samples: int | None = None,
        scored_samples: int | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(networks, **shared)
        self.warmup_epochs, self.rampup_epochs = warmup_epochs, rampup_epochs
        self.lambda_u, self.threshold, self.temperature = lambda_u, threshold, temperature
        self.confidence_penalty, self.prior = confidence_penalty, prior
        self.loss_history, self.train_unlabelled = loss_history, train_unlabelled
        self.epoch_samples, self.scored_samples = epoch_samples, scored_samples
        self.views = ("target", "target", "train", "train") if separate_targets else ("train",) * 2

    def setup(self, stage: str) -> None:
        labels, classes = torch.from_numpy(self.data.given_labels), self.data.num_classes
        # NaN marks a sample that the network has not scored.
        self.register_buffer("clean_probability", torch.full((2, len(labels)), torch.nan))
        self.register_buffer("losses", torch.full((2, self.loss_history, len(labels)), torch.nan))
        self.register_buffer("suggested", labels.clone())
        named = {
            "uniform": torch.ones(classes),
            "labels": labels.bincount(minlength=classes).float(),
            "none": torch.zeros(classes),
        }
        shares = named[self.prior] if isinstance(self.prior, str) else torch.tensor(self.prior)
        self.register_buffer("class_prior", shares / shares.sum().clamp_min(1e-30))

    def phase(self, epoch: int) -> str:
        return "warm-up" if epoch < self.warmup_epochs else "co-divide"

    def training_step(self, batch: Batch) -> None:
        if batch.unlabelled is None:
            self.descend(warmup_loss, batch, batch.images, batch.labels, self.confidence_penalty)
            return
        peer = 1 - batch.network
        clean = self.clean_probability[peer][batch.indices]
        self.descend(
            mixmatch_loss,
            batch,
            self.networks[peer],
            Samples(batch.views, batch.labels, clean, batch.unlabelled),
            self.plan(batch),
            torch.full((), self.lambda_u * self.ramp(batch), device=self.device),
            self.class_prior,
            self.temperature,
            self.train_unlabelled,
        )

    def ramp(self, batch: Batch) -> float:
        steps = len(self.data.passes[batch.network].labelled) // self.data.batch_size + 1
        progress = self.current_epoch + batch.step / steps
        return min(1, max(0, (progress - self.warmup_epochs) / self.rampup_epochs))

    def review(self, epoch: int) -> None:
        """Co-divide: each network scores the samples, and a mixture turns losses into trust."""
        if epoch < self.warmup_epochs:
            return
        labels = self.data.labels["train"]
        votes = torch.zeros(len(labels), self.data.num_classes, device=self.device)
        self.losses = self.losses.roll(1, dims=1)
        self.losses[:, 0] = torch.nan
        self.clean_probability.fill_(torch.nan)
        for number, name in enumerate(NAMES):
            wanted = self.data.balanced_sample(self.scored_samples, epoch, f"score {name}")
            rows, (logits,) = self.predict("train", wanted, [self.networks[number]])
            votes[rows] += logits
            losses = cross_entropy(logits, labels[rows], reduction="none")
            self.losses[number, 0, rows] = min_max_scaled(losses)
            history = self.losses[number, :, rows].nanmean(0).cpu().numpy()
            mixture = fit_mixture(history, generator(self.seed, epoch, name).integers(2**32).item())
            clean = torch.from_numpy(mixture.clean_probability).to(votes)
            self.clean_probability[number, rows] = from_first(clean.contiguous())
            self.describe(number, history, mixture.clean_mean, mixture.noisy_mean)
        self.suggested = votes.argmax(1)

    def describe(self, judge: int, losses: np.ndarray, clean: float, noisy: float) -> None:
        name, (labelled, unlabelled) = NAMES[judge], self.divide(judge)
        counts = np.bincount(self.data.given_labels[labelled], minlength=self.data.num_classes)
        self.record(
            {
                f"labelled_{name}": len(labelled),
                f"unlabelled_{name}": len(unlabelled),
                f"smallest_class_{name}": counts.min(),
                f"gmm_clean_mean_{name}": clean,
                f"gmm_noisy_mean_{name}": noisy,
            }
        )
        self.histograms[f"losses_{name}"] = np.histogram(losses, 50, (0, 1))
        self.histograms[f"labelled_by_class_{name}"] = counts, np.arange(len(counts) + 1)
        if clean == noisy:
            log.warning("Network %s's losses are constant, so it keeps every label.", name.upper())

    def divide(self, judge: int) -> tuple[np.ndarray, np.ndarray]:
        clean = self.clean_probability[judge].cpu().numpy()
        return np.flatnonzero(clean > self.threshold), np.flatnonzero(clean <= self.threshold)

    def passes(self, epoch: int) -> list[Pass]:
        plan = self.warmup_pass if epoch < self.warmup_epochs else self.divided_pass
        return [plan(network, epoch) for network in range(2)]

    def warmup_pass(self, network: int, epoch: int) -> Pass:
        samples = self.data.balanced_sample(self.epoch_samples, epoch, f"warm-up {network}")
        return Pass(network, samples, views=("warmup",), mixed_views=0, batch_multiple=2)

    def divided_pass(self, network: int, epoch: int) -> Pass:
        labelled, unlabelled = self.divide(1 - network)
        fewest = 2 * self.trainer.world_size  # BatchNorm needs two images in each process.
        if min(len(labelled), len(unlabelled)) < fewest:
            log.warning(
                "The split for epoch %d has %d labelled and %d unlabelled samples at threshold %g, "
                "so network %s trains on %s.",
                *(epoch, len(labelled), len(unlabelled), self.threshold, NAMES[network].upper()),
                "all given labels" if len(labelled) < fewest else "the labelled ones alone",
            )
            if len(labelled) < fewest:
                return self.warmup_pass(network, epoch)
            unlabelled = unlabelled[:0]
        return Pass(network, labelled, unlabelled, self.views, mixed_views=2)

    def verdict(self) -> Verdict | None:
        if self.finished_epochs < self.warmup_epochs:
            return None
        return Verdict(self.clean_probability, self.suggested, self.threshold)
