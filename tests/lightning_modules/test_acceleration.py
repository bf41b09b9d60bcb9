"""The accelerated step against the eager one."""

from functools import partial

import pytest
import torch
from helpers import classifier, random_dataset, rows_of, run, state_of
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins import MixedPrecision
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from datamodules.module import NoisyDataModule
from lightning_modules import acceleration
from lightning_modules.acceleration import Engine
from lightning_modules.methods.dividemix import DivideMix
from lightning_modules.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def settings(method):
    warmup = [] if method == "standard" else ["method.warmup_epochs=2"]
    return [f"method.name={method}", "augment=[crop,cutmix,mixup]", "trainer.max_epochs=5", *warmup]


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it replays kernels on the same tensors, and no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        result = kernel(*arguments, **(options or {}))
        assert kernel is not torch.ops.aten._local_scalar_dense.default, "it waits for the device"
        if kernel.namespace == "aten" and not kernel.is_view:
            self.calls.append((kernel, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for kernel, arguments, options, result in self.calls:
            fresh = kernel(*arguments, **options)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old is not new:
                    old.copy_(new)


@pytest.mark.parametrize("update_in_graph", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_replayed_steps_equal_eager_ones(method, update_in_graph, monkeypatch):
    """Over several epochs with evaluation, ragged batches, both phases and the drop in rate."""
    run(*settings(method), "output_dir=eager")
    tapes = []

    def capture(work, device):
        work()
        with Tape() as tape:
            terms = work()
        tapes.append(tape)
        return tape.replay, terms

    engine = Engine(graphs=True)
    engine.update_in_graph = update_in_graph
    monkeypatch.setattr(acceleration, "capture", capture)
    monkeypatch.setattr(Engine, "fastest", lambda *_: engine)
    run(*settings(method), "output_dir=replayed")
    assert len(tapes) == {"standard": 1, "dividemix": 4, "sieve": 2}[method]
    torch.testing.assert_close(
        state_of("replayed"), state_of("eager"), rtol=0, atol=0, equal_nan=True
    )
    assert rows_of("replayed/metrics.csv") == rows_of("eager/metrics.csv")


@pytest.mark.parametrize(("method", "programs"), [("standard", 2), ("dividemix", 3), ("sieve", 3)])
def test_compiles_whole_and_only_once(method, programs, monkeypatch):
    """No graph break, and no new program for another split size, network, epoch or run."""
    torch.compiler.reset()
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return graph.forward

    whole = *settings(method), "data.subset=null", "trainer.max_epochs=4"
    monkeypatch.setattr("datamodules.loaders.MOST_SCORED", 200)
    run(*whole, "output_dir=eager")
    compiler = partial(torch.compile, backend=backend, fullgraph=True, dynamic=False)
    monkeypatch.setattr(Engine, "fastest", lambda *_: Engine(compiler))
    run(*whole, "output_dir=compiled")
    run(*whole, "output_dir=another", "seed=1", "noise.seed=1")
    assert len(compiled) == programs
    torch.testing.assert_close(
        state_of("compiled"), state_of("eager"), rtol=1e-3, atol=1e-3, equal_nan=True
    )


@pytest.mark.parametrize("method", METHODS)
def test_bfloat16_learns(method):
    assert (
        run(
            *settings(method),
            "noise.kind=none",
            "augment=[]",
            "trainer.precision=bf16-mixed",
            "trainer.max_epochs=8",
        )["last_acc"]
        > 70
    )


def test_float16_scaling_leaves_the_steps_as_they_are():
    """With the cast itself switched off, scaling by a power of two must change nothing."""

    class NoCast(Callback):
        def on_train_start(self, trainer, method):
            for network in method.networks:
                network.autocast = None

    def fit(plugins):
        method = DivideMix([classifier(seed=0), classifier(seed=1)], warmup_epochs=1)
        trainer = Trainer(
            accelerator="cpu", max_epochs=2, barebones=True, plugins=plugins, callbacks=[NoCast()]
        )
        trainer.fit(method, NoisyDataModule(random_dataset(90), batch_size=16))
        return method

    scaled = fit([MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))])
    assert scaled.engine.scaler.get_scale() == 2**16
    torch.testing.assert_close(scaled.networks.state_dict(), fit(None).networks.state_dict())


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_cuda_graphs_equal_eager_steps(method, monkeypatch):
    on_gpu = (
        *settings(method),
        "trainer.accelerator=gpu",
        "trainer.precision=32-true",
        "trainer.deterministic=true",
    )
    run(*on_gpu, "accelerate=false", "output_dir=eager")
    monkeypatch.setattr(Engine, "fastest", lambda *_: Engine(graphs=True))
    run(*on_gpu, "output_dir=graphed")
    torch.testing.assert_close(
        state_of("graphed"), state_of("eager"), rtol=1e-3, atol=1e-4, equal_nan=True
    )


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("method", METHODS)
def test_the_fast_path_learns_as_the_eager_one_does(method, precision):
    on_gpu = (
        *settings(method),
        "trainer.accelerator=gpu",
        "data.subset=null",
        "trainer.max_epochs=20",
    )
    eager = run(*on_gpu, "accelerate=false", "output_dir=eager")
    fast = run(*on_gpu, f"trainer.precision={precision}", "output_dir=fast")
    assert "CUDA graph" in fast["hardware"]["step"]
    assert fast["last_acc"] == pytest.approx(eager["last_acc"], abs=3)
    first = [float(rows_of(f"{name}/metrics.csv")[0]["loss"]) for name in ("eager", "fast")]
    assert first[1] == pytest.approx(first[0], rel=0.03)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_no_step_waits_for_the_gpu(method):
    class ForbidWaiting(Callback):
        steps = 0

        def on_train_batch_start(self, trainer, module, batch, index):
            if trainer.current_epoch == 4 and index == 1:
                torch.cuda.set_sync_debug_mode("error")

        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            self.steps += bool(torch.cuda.get_sync_debug_mode())
            if index == trainer.num_training_batches - 1:
                torch.cuda.set_sync_debug_mode("default")

    watch = ForbidWaiting()
    try:
        run(*settings(method), "trainer.accelerator=gpu", callbacks=[watch])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert watch.steps > 3


@pytest.mark.gpu
def test_the_deterministic_switch_repeats_a_gpu_run():
    for name in ("first", "second"):
        run(
            *settings("dividemix"),
            "trainer.accelerator=gpu",
            "trainer.deterministic=true",
            f"output_dir={name}",
        )
    torch.testing.assert_close(
        state_of("first"), state_of("second"), rtol=0, atol=0, equal_nan=True
    )
