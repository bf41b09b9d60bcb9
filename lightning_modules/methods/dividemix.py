"""DivideMix (Li, Socher and Hoi, 2020), as its reference code runs it.

Two networks each divide the data by loss for the other, which then learns by MixMatch.
"""

import logging
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from datamodules.batch import generator
from lightning_modules.distributed import from_first
from lightning_modules.losses import negative_entropy, prior_penalty, sharpen
from lightning_modules.method import Batch, Method, MethodOptions, Pass, Problem, Verdict
from lightning_modules.networks.ghost_norm import view_by_view
from lightning_modules.options import Because, Entry, OptionError, SampleCount, Share
from lightning_modules.selection import fit_mixture, min_max_scaled

log = logging.getLogger(__name__)
NAMES = "ab"
LAMBDA_U = {
    "cifar10": {"symmetric": {0.2: 0, 0.5: 25, 0.8: 25, 0.9: 50}, "asymmetric": {0.4: 0}},
    # DivideMix never ran the asymmetric task; 150 is Contrast-to-Divide's value.
    "cifar100": {"symmetric": {0.2: 25, 0.5: 150, 0.8: 150, 0.9: 150}, "asymmetric": {0.4: 150}},
}
WARMUP = {"cifar10": (10, 300), "cifar100": (30, 300), "clothing1m": (1, 80)}  # epochs, out of
SMALL_IMAGES = {"model.name": "preact_resnet18", "trainer.max_epochs": 300, "optimizer.lr": 0.02}
BY_DATA: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("mnist", "cifar10", "cifar100"), SMALL_IMAGES),
    "arrays": {"model.name": "preact_resnet18"},
    "clothing1m": {
        "method.alpha": 0.5,
        "method.train_unlabelled": False,
        "method.epoch_samples": 64_000,
        "method.scored_samples": 32_000,
    },
}


def nearest_rate(problem: Problem, rates: Iterable[float]) -> float:
    # Rounded, so that a tie between two listed rates always goes to the lower.
    return min(rates, key=lambda rate: round(abs(rate - (problem.noise_rate or 0)), 6))


def lambda_u(problem: Problem) -> Because:
    kind = problem.noise.partition("_")[0]
    if listed := LAMBDA_U.get(problem.data, {}).get(kind):
        rate = nearest_rate(problem, listed)
        return Because(listed[rate], f"published for {problem.data} with {rate:.0%} {kind} noise")
    # No value is published here, so these come from benchmarks/lambda_u.yaml.
    if problem.classes > 20:
        return Because(25, "the least that is published for many classes")
    if problem.data in ("digits", "mnist"):
        return Because(25, "measured on small sets of numerals")
    return Because(0, "measured on a small set of photos with human noise; also try 25")


def warmup_epochs(problem: Problem) -> int:
    if problem.data not in WARMUP:
        return max(1, problem.epochs // 10)
    published, length = WARMUP[problem.data]
    return min(published, problem.scaled(published, length))


class DivideMix(Method):
    """Trains on the `warmup` view, then on the `train` view, mixed by a `Mix` callback's plan.

    With a `target` view, targets come from that one (Nishi et al., 2021).
    """

    class Options(MethodOptions):
        warmup_epochs: NonNegativeInt = 10
        lambda_u: NonNegativeFloat = 25
        threshold: Share = 0.5
        temperature: Annotated[float, Field(ge=0.1)] = 0.5
        alpha: PositiveFloat = 4
        rampup_epochs: PositiveFloat = 16
        confidence_penalty: bool = False
        loss_history: PositiveInt = 1
        prior: Literal["uniform", "labels", "none"] | list[NonNegativeFloat] = "uniform"
        train_unlabelled: bool = True
        epoch_samples: SampleCount | None = None
        scored_samples: SampleCount | None = None
        warmup_augment: list[Entry] = Field([])
        target_augment: list[Entry] | None = None

    network_count = 2
    required_mixer = "mixup"  # MixMatch always mixes.
    citation = """@inproceedings{li2020dividemix,
  title = {{DivideMix}: Learning with Noisy Labels as Semi-supervised Learning},
  author = {Li, Junnan and Socher, Richard and Hoi, Steven C. H.},
  booktitle = {ICLR},
  year = {2020}
}"""
    clean_probability: Tensor
    losses: Tensor
    suggested: Tensor
    class_prior: Tensor

    @classmethod
    def presets(cls, problem: Problem) -> dict[str, Any]:
        extreme = problem.symmetric and nearest_rate(problem, (0.2, 0.5, 0.8, 0.9)) == 0.9
        return BY_DATA.get(problem.data, {}) | {
            "augment": problem.crop_and_flip,
            "method.warmup_augment": problem.weak_part,
            "method.warmup_epochs": warmup_epochs(problem),
            "method.lambda_u": lambda_u(problem),
            "method.threshold": 0.6 if extreme else 0.5,
            "method.loss_history": 5 if extreme else 1,
            "method.confidence_penalty": not problem.symmetric,
            # A user's classes are seldom equal, and a uniform prior would force them to be.
            "method.prior": "uniform" if problem.standard_data else "labels",
        }

    @classmethod
    def mixing(cls, options: Any) -> dict[str, Any]:
        return {"probability": 1.0, "dominant": True, "alpha": options.alpha}

    @property
    def warmup_epochs(self) -> int:  # type: ignore[override]
        return self.options.warmup_epochs

    def setup(self, stage: str) -> None:
        labels, classes = torch.from_numpy(self.data.given_labels), self.num_classes
        history, prior = self.options.loss_history, self.options.prior
        # NaN marks a sample that the network has not scored.
        self.register_buffer("clean_probability", torch.full((2, len(labels)), torch.nan))
        self.register_buffer("losses", torch.full((2, history, len(labels)), torch.nan))
        self.register_buffer("suggested", labels.clone())
        named = {
            "uniform": torch.ones(classes),
            "labels": labels.bincount(minlength=classes).float(),
            "none": torch.zeros(classes),
        }
        shares = named[prior] if isinstance(prior, str) else torch.tensor(prior)
        if len(shares) != classes:
            raise OptionError(f"method.prior needs {classes} shares, one for each class.")
        self.register_buffer("class_prior", shares / shares.sum().clamp_min(1e-30))

    def phase(self, epoch: int) -> str:
        return "warm-up" if epoch < self.warmup_epochs else "co-divide"

    def describe_batch(self, size: int) -> str:
        return f"{size} labelled + {size} unlabelled, {2 * size} in warm-up"

    def on_pass_start(self, network: int) -> None:
        self.peer_clean_probability = self.clean_probability[1 - network]

    def scalars(self, batch: Batch) -> dict[str, float]:
        labelled = self.data.passes[batch.network].labelled
        if labelled is None or batch.unlabelled is None:
            return {}
        epoch = self.current_epoch + batch.step / (len(labelled) // self.data.batch_size + 1)
        ramp = (epoch - self.warmup_epochs) / self.options.rampup_epochs
        return {"lambda_u": self.options.lambda_u * min(1, max(0, ramp))}

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        if batch.unlabelled is None:
            logits = self.network(batch.images)
            loss = cross_entropy(logits, batch.labels)
            penalised = self.options.confidence_penalty
            return {"loss": loss + negative_entropy(logits) if penalised else loss}

        # The first two views give the targets, and the last two are trained on.
        has_unlabelled, both = batch.unlabelled.shape[1] > 0, self.options.train_unlabelled
        # The network is in train mode, so each view has batch statistics of its own.
        views = [*batch.unlabelled[: 2 * has_unlabelled], *batch.views[:2]]
        p = [logits.softmax(1) for logits in view_by_view(self.network, views)]
        guessed = [self.co_guess(p[0] + p[1], batch.unlabelled)] if has_unlabelled else []
        refined = self.co_refine((p[-2] + p[-1]) / 2, batch)
        images, targets = self.mixed(
            batch,
            torch.cat([*batch.views[-2:], *batch.unlabelled[-2:]]),
            torch.cat([refined, refined, *guessed, *guessed]),
        )
        labelled = 2 * len(refined)
        logits = self.network(images if both else images[:labelled])

        loss_x = cross_entropy(logits[:labelled], targets[:labelled])
        loss_u = torch.zeros_like(loss_x)
        if has_unlabelled and both:
            loss_u = (logits[labelled:].softmax(1) - targets[labelled:]).square().mean()
        loss_prior = prior_penalty(logits, self.class_prior)
        loss = loss_x + batch.scalars["lambda_u"] * loss_u + loss_prior
        return {"loss": loss, "loss_x": loss_x, "loss_u": loss_u, "loss_prior": loss_prior}

    @torch.no_grad()
    def co_guess(self, network_sum: Tensor, views: Tensor) -> Tensor:
        peer_sum = self.peer(views[:2].flatten(0, 1)).softmax(1).unflatten(0, (2, -1)).sum(0)
        return sharpen((network_sum + peer_sum) / 4, self.options.temperature)

    @torch.no_grad()
    def co_refine(self, predicted: Tensor, batch: Batch) -> Tensor:
        clean = self.peer_clean_probability[batch.indices, None]
        refined = torch.lerp(predicted, self.one_hot(batch.labels), clean)
        return sharpen(refined, self.options.temperature)

    def review(self, epoch: int) -> None:
        """Co-divide: each network scores the samples, and a mixture gives clean probabilities."""
        if epoch < self.warmup_epochs:
            return
        votes = torch.zeros(self.num_samples, self.num_classes, device=self.device)
        self.losses = self.losses.roll(1, dims=1)
        self.losses[:, 0] = torch.nan
        self.clean_probability.fill_(torch.nan)
        for number, name in enumerate(NAMES):
            wanted = self.data.balanced_sample(self.options.scored_samples, epoch, f"score {name}")
            rows, (logits,) = self.predict("train", wanted, [self.networks[number]])
            votes[rows] += logits
            losses = cross_entropy(logits, self.data.labels[rows], reduction="none")
            self.losses[number, 0, rows] = min_max_scaled(losses)
            history = self.losses[number, :, rows].nanmean(0).cpu().numpy()
            mixture = fit_mixture(history, generator(self.seed, epoch, name).integers(2**32).item())
            clean = torch.from_numpy(mixture.clean_probability).to(votes)
            self.clean_probability[number, rows] = from_first(clean.contiguous())
            self.log_split(number, history, mixture.clean_mean, mixture.noisy_mean)
        self.suggested = votes.argmax(1)

    def log_split(self, judge: int, losses: np.ndarray, clean: float, noisy: float) -> None:
        name, (labelled, unlabelled) = NAMES[judge], self.divide(judge)
        counts = np.bincount(self.data.given_labels[labelled], minlength=self.num_classes)
        figures = {
            "labelled": len(labelled),
            "unlabelled": len(unlabelled),
            "smallest_class": counts.min(),
            "gmm_clean_mean": clean,
            "gmm_noisy_mean": noisy,
        }
        self.log_dict({f"{key}_{name}": float(value) for key, value in figures.items()})
        self.histograms[f"losses_{name}"] = np.histogram(losses, 50, (0, 1))
        self.histograms[f"labelled_by_class_{name}"] = counts, np.arange(len(counts) + 1)
        if clean == noisy:
            log.warning("Network %s's losses are constant, so it keeps every label.", name.upper())

    def divide(self, judge: int) -> tuple[np.ndarray, np.ndarray]:
        clean, threshold = self.clean_probability[judge].cpu().numpy(), self.options.threshold
        return np.flatnonzero(clean > threshold), np.flatnonzero(clean <= threshold)

    def passes(self, epoch: int) -> list[Pass]:
        plan = self.warmup_pass if epoch < self.warmup_epochs else self.divided_pass
        return [plan(network, epoch) for network in range(2)]

    def warmup_pass(self, network: int, epoch: int) -> Pass:
        samples = self.data.balanced_sample(self.options.epoch_samples, epoch, f"warm-up {network}")
        return Pass(network, samples, views=("warmup",), mixed_views=0, batch_multiple=2)

    def divided_pass(self, network: int, epoch: int) -> Pass:
        labelled, unlabelled = self.divide(1 - network)
        fewest = 2 * self.trainer.world_size  # BatchNorm needs two images in each process.
        if min(len(labelled), len(unlabelled)) < fewest:
            log.warning(
                "The split for epoch %d has %d labelled and %d unlabelled samples at threshold %g, "
                "so network %s trains on %s.",
                *(epoch, len(labelled), len(unlabelled), self.options.threshold),
                NAMES[network].upper(),
                "all given labels" if len(labelled) < fewest else "the labelled ones alone",
            )
            if len(labelled) < fewest:
                return self.warmup_pass(network, epoch)
            unlabelled = unlabelled[:0]
        targets = () if self.options.target_augment is None else ("target", "target")
        return Pass(network, labelled, unlabelled, (*targets, "train", "train"), mixed_views=2)

    def verdict(self) -> Verdict | None:
        if self.finished_epochs < self.warmup_epochs:
            return None
        return Verdict(self.clean_probability, self.suggested, self.options.threshold)
