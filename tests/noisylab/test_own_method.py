"""A researcher's own code, written with Lightning's habits, from outside the package."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import QUICK, ROOT, finish, json_of, photo_folder, rows_of, run, start, state_of
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.nn.functional import cross_entropy

import noisylab
from lightning_modules.method import Method
from lightning_modules.registry import METHODS
from noisylab.errors import UserError
from noisylab.models import load_model
from noisylab.testing.method import CheckFailed
from noisylab.testing.stand_in_gpu import stand_in_gpu

EXAMPLE = "self_adaptive.py:SelfAdaptive"
KEEPS_CHANGING = "keeps changing; pass numbers through `scalars`, and write tensors in place"
ALL_CHECKS = ["graph", "resume", "ranks", "labels"]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_passes_the_checks(method):
    assert noisylab.check_method(method) == ALL_CHECKS


def test_the_example_in_the_docs(cli):
    source = Path(shutil.copy(ROOT / "examples/self_adaptive.py", ".")).read_text()
    assert source[source.index("import torch") :] in (ROOT / "docs/your-own-method.md").read_text()
    assert noisylab.check_method(EXAMPLE) == ALL_CHECKS

    whole = "wandb.mode=disabled", "trainer.accelerator=cpu"
    whole += "optimizer.lr=0.01", "optimizer.schedule=cosine"  # so that the baseline memorises
    plain = noisylab.train("demo.yaml", *whole)
    own = noisylab.train("demo.yaml", *whole, {"method.name": EXAMPLE})
    assert own["last_acc"] > plain["last_acc"] + 10
    assert 0.3 < float(rows_of(f"{own['output_dir']}/metrics.csv")[-1]["relabelled"]) < 0.5
    assert (
        "Did you mean momentum?"
        in cli("train", *QUICK, f"method.name={EXAMPLE}", "method.momentun=1")[1]
    )


def test_own_method_in_a_grid_a_search_and_a_report(cli):
    shutil.copy(ROOT / "examples/self_adaptive.py", ".")
    Path("study.yaml").write_text(
        f"base: demo.yaml\nrows: {{mine: {{method.name: '{EXAMPLE}'}}, plain: }}"
    )
    short = *QUICK[:-1], "trainer.max_epochs=2", "method.momentum=0.5"
    assert cli("grid", "study.yaml", *short, "output_dir=grid", "--per-device", 1)[0] == 0
    assert cli("search", *short, f"method.name={EXAMPLE}", "--candidate", "[crop]")[0] == 0

    Path("self_adaptive.py").write_text("raise SystemExit('imported')")
    report = finish(
        start(
            "-X",
            "importtime",
            "-c",
            "from noisylab.cli import main; main()",
            "report",
            "grid",
            "--no-figures",
        )
    )
    assert "mine" in report and "torch" not in report and "lightning_modules.method" not in report
    assert load_model(next(Path("grid").glob("mine*/*/*"))).classes[0] == "0"


class Plain(Method):
    def loss(self, batch):
        return {"loss": cross_entropy(self.network(batch.images), batch.labels)}


class Groups(Plain):
    """A rate for each group, a parameter outside the network, and Adam inside the graph."""

    def setup(self, stage):
        self.temperature = nn.Parameter(torch.ones(()))

    def configure_optimizers(self):
        *body, head = self.network.parameters()
        groups = [{"params": body}, {"params": [head], "lr": 0.004}]
        own = torch.optim.Adam([self.temperature], 0.03, fused=True)
        return [torch.optim.AdamW(groups, 0.002, fused=True), own]

    def loss(self, batch):
        logits = nn.functional.dropout(self.network(batch.images), 0.1) / self.temperature
        return {"loss": cross_entropy(logits, batch.labels)}


class TorchScheduler(Plain):
    def configure_optimizers(self):
        optimizer = torch.optim.RMSprop(self.parameters(), 0.001)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


class SwitchesOnce(Plain):
    weight = 1

    def on_train_epoch_start(self):
        self.weight = 1 if self.current_epoch < 2 else 0.3

    def loss(self, batch):
        return {"loss": self.weight * super().loss(batch)["loss"]}


class ReadsTheEpoch(Plain):
    def loss(self, batch):
        return {"loss": super().loss(batch)["loss"] / (1 + self.current_epoch / 1000)}


class ChangesAPart(Plain):
    def setup(self, stage):
        self.criterion = nn.CrossEntropyLoss()

    def on_train_epoch_start(self):
        self.criterion.label_smoothing = self.current_epoch / 1000

    def loss(self, batch):
        return {"loss": self.criterion(self.network(batch.images), batch.labels)}


@dataclass(slots=True)
class Slotted:
    weight: float = 1


class ChangesInsideAnObject(Plain):
    """The weight is 1 whenever a pass starts, so only a look at every step can see it change."""

    def setup(self, stage):
        self.state = SimpleNamespace(weight=1)

    def on_train_batch_start(self, batch, index):
        self.state.weight = 1 / (1 + index)

    def loss(self, batch):
        return {"loss": self.state.weight * super().loss(batch)["loss"]}


class ChangesInsideSlots(ChangesInsideAnObject):
    def setup(self, stage):
        self.state = Slotted()


class ChangesInsideAModule(ChangesInsideAnObject):
    def setup(self, stage):
        self.state = nn.Module()


class ChangesInsideAClosure(Plain):
    def setup(self, stage):
        self.state = state = {}
        self.weighted = lambda loss: state["weight"] * loss

    def on_train_batch_start(self, batch, index):
        self.state["weight"] = 1 / (1 + index)

    def loss(self, batch):
        return {"loss": self.weighted(super().loss(batch)["loss"])}


class ChangesAHostTensor(Plain):
    def on_train_start(self):
        self.weights = torch.ones(2)

    def on_train_batch_start(self, batch, index):
        self.weights[0] = 1 / (1 + index)

    def loss(self, batch):
        return {"loss": self.weights[0] * super().loss(batch)["loss"]}


class ChangesALayerWithinAPass(Plain):
    def on_train_batch_start(self, batch, index):
        self.network.body[1].momentum = 0.5 / (1 + index)


class CountsInsideAnObject(Plain):
    def setup(self, stage):
        self.state = SimpleNamespace(steps=[Slotted()])

    def loss(self, batch):
        self.state.steps[0].weight += 1
        return {"loss": super().loss(batch)["loss"] / self.state.steps[0].weight}


class KeepsATensorInsideAnObject(Plain):
    def on_train_start(self):
        self.state = SimpleNamespace(steps=torch.zeros((), device=self.device))

    def loss(self, batch):
        return {"loss": super().loss(batch)["loss"] / self.state.steps.add_(1).clone()}


class Rebinds(Plain):
    def setup(self, stage):
        self.register_buffer("mean", torch.zeros(()))

    def loss(self, batch):
        terms = super().loss(batch)
        self.mean = 0.9 * self.mean + 0.1 * terms["loss"].detach()
        return terms


class Logs(Plain):
    def loss(self, batch):
        self.log(
            "brightness", batch.images.float().mean(), on_epoch=True, on_step=False, batch_size=1
        )
        return super().loss(batch)


class WaitsForTheDevice(Plain):
    def loss(self, batch):
        losses = cross_entropy(self.network(batch.images), batch.labels, reduction="none")
        return {"loss": losses[losses < losses.median()].mean()}


class DrawsOnTheHost(Plain):
    def on_train_epoch_start(self):
        np.random.seed(self.current_epoch)

    def loss(self, batch):
        return {"loss": (1 + np.random.rand() / 1000) * super().loss(batch)["loss"]}


class Hooks(Plain):
    def on_before_optimizer_step(self, optimizer):
        self.network.body[0].weight.grad.zero_()


@pytest.mark.parametrize(
    ("method", "step"),
    [
        (Groups, "compiled, in a CUDA graph"),
        (TorchScheduler, "compiled, in a CUDA graph up to the update"),
        (SwitchesOnce, "compiled, in a CUDA graph"),
        (
            ReadsTheEpoch,
            f"eager (self.current_epoch {KEEPS_CHANGING})",
        ),
        (
            ChangesAPart,
            f"eager (self.criterion.label_smoothing {KEEPS_CHANGING})",
        ),
        (ChangesInsideAnObject, f"eager (self.state.weight {KEEPS_CHANGING})"),
        (ChangesInsideSlots, f"eager (self.state.weight {KEEPS_CHANGING})"),
        (ChangesInsideAModule, f"eager (self.state.weight {KEEPS_CHANGING})"),
        (ChangesInsideAClosure, f"eager (self.weighted.state['weight'] {KEEPS_CHANGING})"),
        (ChangesAHostTensor, f"eager (self.weights {KEEPS_CHANGING})"),
        (ChangesALayerWithinAPass, f"eager (self.networks.0.body.1.momentum {KEEPS_CHANGING})"),
        (
            CountsInsideAnObject,
            "eager (the loss changes self.state.steps[0].weight, which is not a tensor written "
            "in place)",
        ),
        (KeepsATensorInsideAnObject, "compiled, in a CUDA graph"),
        (Rebinds, "eager (the loss changes mean, which is not a tensor written in place)"),
        (Logs, "eager (the loss uses self.log)"),
        (
            WaitsForTheDevice,
            "eager (called a synchronizing CUDA operation: index with a mask or a host value)",
        ),
        (
            DrawsOnTheHost,
            "eager (the loss changes NumPy's random state, which is not a tensor written in place)",
        ),
        (Hooks, "eager (a graph cannot call on_before_optimizer_step)"),
    ],
)
def test_the_fast_path_is_never_silently_different(method, step):
    on_gpu = *QUICK, "data.subset=100", "trainer.accelerator=gpu", "trainer.precision=32-true"
    with stand_in_gpu():
        noisylab.train({"method.name": method}, *on_gpu, "accelerate=false", "output_dir=eager")
        assert noisylab.train({"method.name": method}, *on_gpu)["hardware"]["step"] == step
    torch.testing.assert_close(state_of("run"), state_of("eager"), rtol=0, atol=0)
    assert rows_of("run/metrics.csv") == rows_of("eager/metrics.csv")
    saved = [torch.load(f"{f}/checkpoints/last.ckpt")["optimizer_states"] for f in ("run", "eager")]
    torch.testing.assert_close(
        *([state["state"] for state in side] for side in saved), rtol=0, atol=0
    )


def test_every_group_keeps_its_own_rate():
    noisylab.train({"method.name": Groups}, *QUICK)
    saved = torch.load("run/checkpoints/last.ckpt")["optimizer_states"]
    rates = [float(group["lr"]) for optimizer in saved for group in optimizer["param_groups"]]
    assert rates == pytest.approx([0.0002, 0.0004, 0.003])
    assert int(saved[1]["state"][0]["step"]) == 40
    noisylab.train({"method.name": TorchScheduler}, *QUICK, "output_dir=own")
    assert [float(row["lr"]) for row in rows_of("own/metrics.csv")] == [1e-3, 5e-4, 2.5e-4, 1.25e-4]
    assert noisylab.check_method(TorchScheduler, skip=["graph", "ranks"]) == ["resume", "labels"]


def test_clipping_bounds_the_step():
    class Measured(Plain):
        def on_train_batch_start(self, batch, index):
            self.before = nn.utils.parameters_to_vector(w.contiguous() for w in self.parameters())

        def on_train_batch_end(self, *_):
            after = nn.utils.parameters_to_vector(w.contiguous() for w in self.parameters())
            moves.append((after - self.before).norm().item())

    moves, bare = (
        [],
        ("optimizer.momentum=0", "optimizer.weight_decay=0", "optimizer.schedule=constant"),
    )
    noisylab.train({"method.name": Measured}, *QUICK, *bare, "optimizer.clip_norm=0.5")
    assert moves == pytest.approx([0.02 * 0.5] * 40, rel=1e-3)


FAULTY = """
import torch
from torch.nn.functional import cross_entropy
from lightning_modules.method import Method

class Faulty(Method):
    def setup(self, stage):
        self.visits = torch.zeros(self.num_samples)

    def loss(self, batch):
        self.visits[batch.indices.cpu()] += 1
        loss = cross_entropy(self.network(batch.images), batch.labels)
        return {"loss": loss / self.visits.max().item() * self.peeked}

    def on_train_start(self):
        self.peeked = 1 + self.trainer.datamodule.labels["test"][:9].float().mean()
"""


def test_each_check_catches_its_fault():
    Path("faulty.py").write_text(FAULTY)
    with pytest.raises(CheckFailed) as failed:
        noisylab.check_method("faulty.py:Faulty")
    assert [line.partition(":")[0] for line in str(failed.value).splitlines()] == ALL_CHECKS
    assert "The ranks differ in visits" in str(failed.value)


def test_a_method_is_given_no_evaluation_labels_and_predicts_without_changing_modes():
    class Curious(Plain):
        def on_train_batch_end(self, *_):
            self.predict("test")
            assert all(part.training for part in self.modules())
            assert {
                int(label) for b in self.data.scoring_batches("test") for label in b.labels
            } == {-1}
            assert len(self.data.labels) == 301 and not hasattr(self.data, "splits")

    assert noisylab.train({"method.name": Curious}, *QUICK, "trainer.max_epochs=1")["epochs"] == 1


def test_extra_callbacks_and_loggers():
    best = ModelCheckpoint("best", monitor="loss")
    stop = EarlyStopping("lr", min_delta=1, patience=2, check_on_train_epoch_end=True)
    monitor = "trainer.callbacks=[pytorch_lightning.callbacks:LearningRateMonitor]"
    own = *QUICK, "trainer.loggers=[tensorboard,csv]", monitor
    result = noisylab.train({"method.name": Logs}, *own, callbacks=[best, stop])
    assert (result["epochs"], result["stopped_early"]) == (3, True)
    assert Path(best.best_model_path).exists() and len(state_of("run"))
    assert {"test_acc", "loss", "brightness"} <= rows_of("run/csv/metrics.csv")[0].keys()
    assert b"brightness" in next(Path("run/tensorboard").glob("events.*")).read_bytes()
    assert noisylab.train({"method.name": Logs}, *own) == result


PLUGINS = """
import numpy as np
from torch import nn
from augment.parameters import Augmentation
from datamodules.dataset import Dataset, Split

def stripes(root, count: int = 40):
    labels = np.arange(count) % 2
    images = np.tile(200 * labels, (1, 6, 6, 1)).T.astype(np.uint8)
    split = Split.of(images, labels)
    return Dataset(["dark", "light"], split, split, trusted=True)

def first_few(data, generator, count: int):
    data.train.labels[:count] ^= 1
    return data.train.labels

def linear(channels, classes, bias: bool = True):
    return nn.Sequential(nn.Flatten(), nn.Linear(36 * channels, classes, bias))

class Dim(Augmentation):
    by: int = 1

    def __call__(self, images, generator):
        return images // self.by
"""


def test_own_data_noise_network_and_augmentation(cli):
    Path("package").mkdir()
    Path("package/mine.py").write_text(PLUGINS)
    own = "data.name=package/mine.py:stripes", "data.options={count: 50}", "data.subset=null"
    own += ("data.validation=0",)
    own += "noise.kind=package.mine:first_few", "noise.options={count: 5}"
    own += "model.name=package/mine.py:linear", "augment=[{'package/mine.py:Dim': {by: 2}}]"
    result = run(*own, "model.options={bias: false}")
    assert (result["train_samples"], result["realised_noise_rate"]) == (50, 0.1)
    assert "networks.0.body.1.bias" not in state_of("run")
    with pytest.raises(UserError, match=r"model\.options\.bais: It is unknown\. Did you mean bias"):
        run(*own, "model.options={bais: false}", "output_dir=other")

    photo_folder("set", each=1)
    for command in (("predict", "run", "set"), ("audit", "run")):
        status, output = cli(*command)
        assert status == 1 and "--trust-code" in output
    assert cli("predict", "run", "set", "--trust-code")[0] == 0
    assert load_model("run", trust_code=True).classes == ["dark", "light"]


def test_an_edited_method_never_passes_for_the_old_one(cli):
    file = Path(shutil.copy(ROOT / "examples/self_adaptive.py", "."))
    command = "train", *QUICK, f"method.name={EXAMPLE}"
    assert cli(*command)[0] == 0
    first = json_of("run/run.json")["id"]
    file.write_text(file.read_text() + "\n# A comment changes nothing.\n")
    assert "already finished" in cli(*command)[1]

    file.write_text(file.read_text().replace("amax(1)", "amax(1) ** 2"))
    status, output = cli(*command)
    assert (
        status == 1 and "on_code_change=restart" in output and "on_code_change=continue" in output
    )
    file.write_text(file.read_text().replace("0.9", "0.8"))  # This changes its settings too.
    assert "epoch 0" in cli(*command, "on_code_change=restart")[1]
    assert json_of("run.old1/run.json")["id"] == first != json_of("run/run.json")["id"]

    file.write_text(file.read_text().replace("** 2", "** 3"))
    assert "Resuming" in cli(*command, "trainer.max_epochs=5", "on_code_change=continue")[1]
    assert "already finished" in cli(*command, "trainer.max_epochs=5")[1]
