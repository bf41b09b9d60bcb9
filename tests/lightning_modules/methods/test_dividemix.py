import copy
import logging

import literal_dividemix
import numpy as np
import pytest
import torch
from helpers import classifier, random_dataset, rows_of, run, state_of
from pytorch_lightning import Callback, Trainer
from sklearn.mixture import GaussianMixture
from torch.nn.functional import cross_entropy

from augment.callbacks import Augment, Mix
from augment.registry import create
from datamodules.batch import Batch
from datamodules.module import NoisyDataModule
from lightning_modules.losses import negative_entropy, prior_penalty
from lightning_modules.methods import dividemix
from lightning_modules.methods.dividemix import DivideMix
from lightning_modules.optimisation import Optimisation
from lightning_modules.selection import Mixture, fit_mixture, min_max_scaled

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
close = torch.testing.assert_close


def fit(callbacks, epochs=2, **options):
    """With a plain Trainer, as a researcher would use it."""
    method = DivideMix(
        [classifier(seed=0), classifier(seed=1)],
        optimisation=Optimisation(schedule="constant"),
        **options,
    )
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        callbacks=callbacks,
    )
    trainer.fit(method, NoisyDataModule(random_dataset(90), batch_size=16))
    return method


class AgainstTheLiteralStep(Callback):
    """Repeats each step on copies, with an ordinary SGD, and compares all that the step changes."""

    def __init__(self):
        self.compared, self.ragged = 0, 0

    def on_train_batch_start(self, trainer, method, batch, _):
        self.student = copy.deepcopy(method.networks[batch.network])
        optimizer = torch.optim.SGD(self.student.parameters(), 0.02, 0.9, weight_decay=5e-4)
        for weight, own in zip(
            method.networks[batch.network].parameters(), self.student.parameters(), strict=True
        ):
            optimizer.state[own] = copy.deepcopy(trainer.optimizers[batch.network].state[weight])
        if batch.unlabelled is None:
            logits = self.student.train()(batch.images)
            p = logits.softmax(1)
            self.terms = {"loss": cross_entropy(logits, batch.labels) + (p * p.log()).sum(1).mean()}
        else:
            self.terms = self.mixmatch(trainer, method, batch)
        self.terms["loss"].backward()
        optimizer.step()
        self.optimizer, self.peer = (
            optimizer,
            copy.deepcopy(method.networks[1 - batch.network].state_dict()),
        )
        method.loop.totals = {}

    def mixmatch(self, trainer, method, batch):
        clean = method.clean_probability[1 - batch.network]
        assert (clean[batch.indices] > 0.5).all()
        epoch = trainer.current_epoch + batch.step / (int((clean > 0.5).sum()) // 16 + 1)
        share, *box = batch.mix.shape[0].tolist()
        box = [int(np.clip(edge, 0, 8)) for edge in box] if share == 1 else None
        peer = copy.deepcopy(method.networks[1 - batch.network])
        return literal_dividemix.step(
            *(
                self.student,
                peer,
                *batch.views,
                batch.labels,
                clean[batch.indices],
                *batch.unlabelled,
            ),
            *(
                share,
                box,
                batch.mix.partner,
                150 * np.clip((epoch - 1) / 16, 0, 1),
                not method.options.train_unlabelled,
            ),
        )

    def on_train_batch_end(self, trainer, method, outputs, batch, _):
        ((names, (values, _)),) = method.loop.totals.items()
        close(dict(zip(names, values, strict=True)), self.terms, rtol=1e-4, atol=1e-5)
        network = method.networks[batch.network]
        close(network.state_dict(), self.student.state_dict(), rtol=1e-4, atol=1e-5)
        close(method.networks[1 - batch.network].state_dict(), self.peer, rtol=0, atol=0)
        # Momentum started equal, so it differs exactly as the gradients do.
        ours = [trainer.optimizers[batch.network].state[w] for w in network.parameters()]
        close(
            ours, [self.optimizer.state[w] for w in self.student.parameters()], rtol=1e-3, atol=1e-4
        )
        self.compared += batch.unlabelled is not None
        self.ragged += not batch.full


@pytest.mark.parametrize("train_unlabelled", [True, False])
@pytest.mark.parametrize("mixer", ["mixup", "cutmix"])
def test_every_step_agrees_with_the_literal_transcription(mixer, train_unlabelled):
    check, mix = AgainstTheLiteralStep(), Mix(create(mixer, alpha=4, dominant=True, probability=1))
    fit(
        [Augment(create("crop")), mix, check],
        3,
        warmup_epochs=1,
        lambda_u=150,
        confidence_penalty=True,
        train_unlabelled=train_unlabelled,
    )
    assert check.compared >= 8 and check.ragged


def test_each_network_trains_on_the_split_of_the_other():
    method = fit([], 1, warmup_epochs=1)
    data = random_dataset(90).train
    for judge, network in enumerate(method.networks):
        logits = network.eval()(torch.from_numpy(data.images).permute(0, 3, 1, 2)).detach()
        losses = cross_entropy(logits, torch.from_numpy(data.labels), reduction="none")
        close(method.losses[judge, 0], (losses - losses.min()) / (losses.max() - losses.min()))
        walk, clean = method.data.passes[1 - judge], method.clean_probability[judge]
        assert walk.network == 1 - judge
        assert walk.labelled.tolist() == (clean > 0.5).nonzero()[:, 0].tolist()
        assert sorted([*walk.labelled, *walk.unlabelled]) == list(range(90))


def test_the_mixture_has_the_reference_settings():
    losses = np.random.default_rng(0).beta(0.5, 0.8, 2000)[:, None]
    reference = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=3).fit(
        losses
    )
    expected = reference.predict_proba(losses)[:, reference.means_.argmin()]
    np.testing.assert_allclose(fit_mixture(losses[:, 0], 3).clean_probability, expected)


def test_loss_history_averages_the_latest_epochs(monkeypatch):
    fitted = []
    monkeypatch.setattr(
        dividemix,
        "fit_mixture",
        lambda losses, seed: fitted.append(losses) or fit_mixture(losses, seed),
    )
    method = fit([], 4, warmup_epochs=1, loss_history=3)
    assert (fitted[0].min(), fitted[0].max()) == (0, 1)
    np.testing.assert_allclose(fitted[-1], method.losses[1].mean(0), rtol=1e-6)
    assert len(method.losses[1].unique(dim=0)) == 3


def test_separate_targets_come_from_the_weak_views():
    seen = []
    method = fit([], 1, warmup_epochs=1)
    method.network.register_forward_pre_hook(
        lambda _, inputs: seen.append(float(inputs[0].float().mean()))
    )
    views = torch.tensor([10, 10, 200, 200]).byte().view(4, 1, 1, 1, 1).expand(4, 3, 1, 8, 8)
    method.loss(Batch(views, torch.arange(3), torch.arange(3), views, scalars={"lambda_u": 1}))
    assert seen == [10, 10, 10, 10, 200]


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        (0, "all given labels"),
        (1, "all given labels"),
        (89, "labelled ones alone"),
        (90, "labelled ones alone"),
    ],
)
def test_a_collapsed_split_is_logged_and_survived(kept, message, monkeypatch, caplog):
    monkeypatch.setattr(
        dividemix, "fit_mixture", lambda *_: Mixture(1.0 * (np.arange(90) < kept), 0, 1)
    )
    with caplog.at_level(logging.WARNING):
        method = fit([Mix(create("mixup"))], warmup_epochs=1)
    assert f"{kept} labelled and {90 - kept} unlabelled samples at threshold 0.5" in caplog.text
    assert message in caplog.text
    assert np.isfinite(method.trainer.callback_metrics["loss"])


def test_constant_losses_keep_every_label():
    assert (
        fit_mixture(min_max_scaled(torch.ones(9)).numpy(), 0).clean_probability.tolist() == [1] * 9
    )


def test_penalties_survive_certain_predictions():
    logits = torch.tensor([[1e4, -1e4]] * 2, requires_grad=True)
    (negative_entropy(logits) + prior_penalty(logits, torch.ones(2) / 2)).backward()
    assert logits.grad.isfinite().all()


def test_dividemix_ends_well_above_standard_training():
    whole = "data.subset=null", "data.batch_size=64", "trainer.max_epochs=40"
    whole += "optimizer.lr=0.01", "optimizer.schedule=cosine"  # so that the baseline memorises
    standard = run(*whole, config="demo.yaml")
    robust = run(*whole, "method.name=dividemix", "output_dir=dividemix", config="demo.yaml")
    assert standard["best_acc"] - standard["last_acc"] > 10
    assert robust["last_acc"] > max(93, standard["last_acc"] + 15)
    assert float(rows_of("dividemix/metrics.csv")[-1]["selection_auroc"]) > 0.97


def test_a_run_says_which_preset_it_took(caplog):
    caplog.set_level("INFO")
    run("method.name=dividemix", "trainer.max_epochs=1", "method.lambda_u=3", "output_dir=told")
    assert "Preset:" not in caplog.text
    run("method.name=dividemix", "trainer.max_epochs=1")
    assert "Preset: method.lambda_u=25.0, measured on" in caplog.text


def test_a_limit_on_batches_trains_both_networks():
    run("method.name=dividemix", "trainer.limit_train_batches=2", "trainer.max_epochs=1")
    state = state_of("run")
    assert [int(state[f"networks.{n}.body.1.num_batches_tracked"]) for n in (0, 1)] == [2, 2]
