"""Entries of `augment` that apply in some epochs only."""

from contextlib import suppress

import pytest

pytest.importorskip("matplotlib")

import torch
from helpers import QUICK, assert_same_run, rows_of, run
from PIL import Image
from pytorch_lightning import Callback

from noisylab.config.loading import load
from noisylab.config.resolving import resolve
from noisylab.errors import UserError
from noisylab.run.preview import stages
from noisylab.testing.method import Interrupt, Interrupted
from noisylab.testing.stand_in_gpu import stand_in_gpu

INVERT = "{invert: {probability: 1, from_epoch: 1, until_epoch: 3}}"
STAGED = "augment=[crop,{autoaugment: {from_epoch: 2}},{cutmix: {from_epoch: 1, until_epoch: 3}}]"


class Watch(Callback):
    """The epochs in which each view was inverted, and those in which batches were mixed."""

    def __init__(self):
        self.inverted, self.mixed, self.boxed = {}, set(), set()

    def on_train_batch_end(self, trainer, method, outputs, batch, index):
        stored = trainer.datamodule.stores["train"].images[batch.indices]
        for number, view in enumerate(batch.views):
            if torch.equal(view, 255 - stored):
                self.inverted.setdefault(number, set()).add(trainer.current_epoch)
        if batch.mix:
            self.mixed.add(trainer.current_epoch)
            if batch.mix.shape[:, 1:].any():
                self.boxed.add(trainer.current_epoch)


def test_transforms_and_mixers_apply_in_their_epochs():
    run(f"augment=[{INVERT},{{mixup: {{from_epoch: 2}}}}]", callbacks=[watch := Watch()])
    assert (watch.inverted, watch.mixed) == ({0: {1, 2}}, {2, 3})


def test_a_methods_views_change_by_epoch_too():
    run("method.name=sop_plus", f"method.strong_augment=[{INVERT}]", callbacks=[watch := Watch()])
    assert watch.inverted == {1: {1, 2}}


def test_a_required_mixer_fills_the_other_epochs():
    run("method.name=elr_plus", "augment=[{cutmix: {from_epoch: 2}}]", callbacks=[watch := Watch()])
    assert (watch.mixed, watch.boxed) == ({0, 1, 2, 3}, {2, 3})


def test_an_entry_that_is_not_in_use_changes_no_draw():
    run("augment=[crop,mixup]", "output_dir=without")
    run("augment=[{rotate: {from_epoch: 2}},crop,{cutmix: {from_epoch: 2}},mixup]")
    staged, without = rows_of("run/metrics.csv"), rows_of("without/metrics.csv")
    assert staged[:2] == without[:2] and staged[2]["loss"] != without[2]["loss"]


@pytest.mark.parametrize("method", ["standard", "sieve"])
def test_a_run_resumes_exactly_across_stages(method):
    settings = f"method.name={method}", STAGED
    settings += ("method.warmup_augment=[{crop: {from_epoch: 2}}]",) * (method == "sieve")
    run(*settings, "output_dir=unbroken")
    interrupt, result = Interrupt(), None
    while result is None:
        with suppress(Interrupted):
            result = run(*settings, callbacks=[interrupt])
    assert interrupt.broken == {0, 1, 2, 3}
    assert_same_run("run", "unbroken")


def test_stages_stay_on_the_fast_path():
    on_gpu = STAGED, "data.subset=100", "trainer.accelerator=gpu", "trainer.precision=32-true"
    with stand_in_gpu() as gpu:
        run(*on_gpu, "accelerate=false", "output_dir=eager")
        assert run(*on_gpu)["hardware"]["step"] == "compiled, in a CUDA graph"
    assert gpu.waits["the start of a capture"] == 3  # The mixer starts, and it ends.
    assert_same_run("run", "eager")


def test_an_empty_range_of_epochs_is_refused():
    with pytest.raises(UserError, match=r"until_epoch of the augmentation crop: .* which is 2"):
        run("augment=[{crop: {from_epoch: 2, until_epoch: 2}}]")


def test_the_preview_shows_each_stage(cli):
    config = resolve(load(None, [*QUICK, STAGED]))
    crop, autoaugment, cutmix = config.augment
    assert [entries for _, entries in stages(config, "", config.augment)] == [
        [crop],
        [crop, cutmix],
        [crop, autoaugment, cutmix],
        [crop, autoaugment],
    ]
    assert cli("preview", *QUICK, STAGED)[0] == 0
    assert Image.open("preview.png").height == 840  # the original, three entries and four stages
