"""The accelerated step against the eager one."""

from functools import partial
from unittest.mock import Mock

import pytest
import torch
from helpers import (
    VARIED,
    classifier,
    method_settings,
    photo_folder,
    random_dataset,
    rows_of,
    run,
    state_of,
)
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins import MixedPrecision

from datamodules.batch import Batch
from datamodules.module import NoisyDataModule
from lightning_modules import loop
from lightning_modules.methods.dividemix import DivideMix
from lightning_modules.registry import METHODS
from lightning_modules.step import engine, graph
from lightning_modules.step.engine import Engine
from lightning_modules.step.update import Update
from lightning_modules.step.verification import perturbed_batch
from noisylab.errors import UserError
from noisylab.testing.stand_in_gpu import stand_in_gpu

ON_GPU = "trainer.accelerator=gpu", "trainer.precision=32-true"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def settings(method):
    return [*method_settings(method), "trainer.max_epochs=5"]


def assert_same_state(first, second):
    torch.testing.assert_close(state_of(first), state_of(second), rtol=0, atol=0, equal_nan=True)
    assert rows_of(f"{first}/metrics.csv") == rows_of(f"{second}/metrics.csv")


@pytest.mark.parametrize("update_in_graph", [True, False])
@pytest.mark.parametrize("method", VARIED)
def test_replayed_steps_equal_eager_ones(method, update_in_graph, monkeypatch):
    """Over several epochs with evaluation, ragged batches, both phases and the drop in rate."""
    monkeypatch.setattr(Update, "capturable", update_in_graph)
    with stand_in_gpu() as gpu:
        run(*settings(method), *ON_GPU, "accelerate=false", "output_dir=eager")
        step = run(*settings(method), *ON_GPU, "output_dir=replayed")["hardware"]["step"]
    assert step == "compiled, in a CUDA graph" + " up to the update" * (not update_in_graph)
    assert (
        gpu.waits["the start of a capture"] == {"standard": 1, "dividemix": 4, "sieve": 2}[method]
    )
    assert (gpu.most_graphs, len(gpu.graphs)) == (1 + (method == "dividemix"), 0)
    assert_same_state("replayed", "eager")


@pytest.mark.parametrize(
    ("method", "programs"), [(name, 2 + (name in ("dividemix", "sieve"))) for name in METHODS]
)
def test_compiles_whole_and_only_once(method, programs, monkeypatch):
    """No graph break, and no new program for another split size, network, epoch or run."""
    torch.compiler.reset()
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return graph.forward

    whole = (
        *settings(method),
        "data.subset=null" if method in VARIED else "data.subset=100",
        "trainer.max_epochs=4",
    )
    monkeypatch.setattr("datamodules.loaders.MOST_SCORED", 200)
    run(*whole, "output_dir=eager")
    compiler = partial(torch.compile, backend=backend, fullgraph=True, dynamic=False)
    monkeypatch.setattr(loop, "Engine", lambda *given, graphs: Engine(*given[:-1], compiler))
    run(*whole, "output_dir=compiled")
    run(*whole, "output_dir=another", "seed=1", "noise.seed=1")
    assert len(compiled) == programs
    torch.testing.assert_close(
        state_of("compiled"), state_of("eager"), rtol=1e-3, atol=1e-3, equal_nan=True
    )


@pytest.mark.parametrize(
    ("method", "losses"), [(name, 1 + (name in ("dividemix", "sieve"))) for name in METHODS]
)
def test_capture_and_verification_share_one_compiled_loss(method, losses, monkeypatch):
    """With real Dynamo. The graph reruns the step on its fixed batch, as a CPU captures nothing."""
    torch.compiler.reset()
    compiled = []

    def backend(graph, inputs):
        compiled.append(torch.is_grad_enabled())
        return graph.forward

    def capture(work, device):
        names, values = work()
        return lambda: values.copy_(work()[1]), (names, values)

    compiler = partial(torch.compile, backend=backend, fullgraph=True, dynamic=False)
    monkeypatch.setattr(loop, "Engine", lambda *given, graphs: Engine(*given[:-1], compiler, True))
    monkeypatch.setattr(graph, "capture", capture)
    # A guard takes tensors in host memory for constants, and here the weights are such tensors.
    monkeypatch.setattr(engine, "Guard", lambda *_: Mock(changed=lambda thorough: None))
    step = run(*method_settings(method))["hardware"]["step"]
    assert step == "compiled, in a CUDA graph"
    assert sum(compiled) == losses


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_the_perturbed_batch_keeps_the_range_of_pixels_and_of_features(dtype):
    views, rows = torch.arange(48).view(2, 4, 1, 1, 6).to(dtype), torch.arange(4)
    batch = Batch(views, rows, rows, views, unlabelled_indices=rows)
    for old, new in zip(*map(graph.tensors_in, (batch, perturbed_batch(batch))), strict=True):
        assert not torch.equal(old, new)
        assert torch.equal(old.flatten().sort().values, new.flatten().sort().values)


@pytest.mark.parametrize("method", VARIED)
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
    assert scaled.loop.engine.update.scaler.get_scale() == 2**16
    torch.testing.assert_close(scaled.networks.state_dict(), fit(None).networks.state_dict())


@pytest.mark.gpu
@pytest.mark.parametrize("method", VARIED)
def test_cuda_graphs_equal_eager_steps(method, monkeypatch):
    on_gpu = (
        *settings(method),
        "trainer.accelerator=gpu",
        "trainer.precision=32-true",
        "trainer.deterministic=true",
    )
    run(*on_gpu, "accelerate=false", "output_dir=eager")
    monkeypatch.setattr(loop, "cuda_compiler", lambda: None)
    run(*on_gpu, "output_dir=graphed")
    torch.testing.assert_close(
        state_of("graphed"), state_of("eager"), rtol=1e-3, atol=1e-4, equal_nan=True
    )


@pytest.mark.gpu
@pytest.mark.parametrize("method", VARIED)
def test_the_fast_path_learns_as_the_eager_one_does(method):
    on_gpu = (
        *settings(method),
        "trainer.accelerator=gpu",
        "data.subset=null",
        "trainer.max_epochs=20",
    )
    eager = run(*on_gpu, "accelerate=false", "output_dir=eager")
    for precision in ("bf16-mixed", "16-mixed"):
        fast = run(*on_gpu, f"trainer.precision={precision}", f"output_dir={precision}")
        assert fast["hardware"]["step"].startswith("compiled, in a CUDA graph")
        assert fast["last_acc"] == pytest.approx(eager["last_acc"], abs=3)
        first = [float(rows_of(f"{name}/metrics.csv")[0]["loss"]) for name in ("eager", precision)]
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


@pytest.mark.gpu
def test_streamed_photos_train_on_the_gpu_as_resident_ones():
    own = "data.name=folder", f"data.root={photo_folder('set', wrong=2)}", "data.size=70"
    own += "model.name=small_cnn", "data.batch_size=8", "trainer.deterministic=true", *ON_GPU
    run(*own, *method_settings("dividemix"))
    streamed = "data.resident_gib=0", "data.workers=1", "output_dir=streamed"
    assert "graph" in run(*own, *method_settings("dividemix"), *streamed)["hardware"]["step"]
    assert_same_state("run", "streamed")


def with_wrong_gradients(function, **options):
    """A compiler whose loss has the right value and 1.2 times the right gradient."""

    def compiled(*arguments):
        terms = function(*arguments)
        if isinstance(terms, dict):
            terms["loss"] = terms["loss"] + 0.2 * (terms["loss"] - terms["loss"].detach())
        return terms

    return compiled


def with_stale_images(batch):
    return [batch.labels, batch.indices, *batch.mix]


FAULTS = {
    "no compiler": (None, "not compiled, in a CUDA graph (no working compiler)"),
    "wrong gradients": (
        (torch, "compile", with_wrong_gradients),
        "not compiled, in a CUDA graph (the replay",
    ),
    "stale input": (
        (graph, "tensors_in", with_stale_images),
        "eager (the replay and the eager step differ",
    ),
    "no capture": ((graph, "capture", Mock(side_effect=RuntimeError("no\nmore"))), "eager (no)"),
    "no memory": (
        (graph, "capture", Mock(side_effect=torch.OutOfMemoryError("full"))),
        "eager (full)",
    ),
}


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_costs_an_execution_mode_and_leaves_no_trace(fault, precision, caplog):
    patched, expected = FAULTS[fault]
    short = *method_settings("standard"), *ON_GPU, "trainer.max_epochs=2"
    short += (f"trainer.precision={precision}", "data.subset=100")
    with stand_in_gpu("identity" if patched else "fail"), pytest.MonkeyPatch.context() as patch:
        run(*short, "accelerate=false", "output_dir=eager")
        if patched:
            patch.setattr(*patched)
        assert run(*short)["hardware"]["step"].startswith(expected)
    said = [line for line in caplog.messages if line.startswith("The step is now")]
    assert len(said) == 1 + expected.startswith("eager") and "\n" not in "".join(said)
    assert_same_state("run", "eager")


def test_ragged_batches_are_not_tuned():
    class Watch(Callback):
        def on_train_start(self, trainer, method):
            for network in method.networks:
                network.register_forward_pre_hook(
                    lambda _, inputs: (
                        tuned.add(len(inputs[0])) if torch.backends.cudnn.benchmark else None
                    )
                )

    tuned = set()
    run(*settings("dividemix"), callbacks=[Watch()])
    # A view, two views, and all four; a ragged labelled batch has its own sizes.
    assert tuned == {32, 64, 128}


def test_peak_memory_is_counted_for_each_run():
    with stand_in_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "reset_peak_memory_stats", reset := Mock())
        run(*ON_GPU, "trainer.max_epochs=1", "accelerate=false")
    reset.assert_called_once()


def test_a_card_too_old_for_torch_is_named():
    with stand_in_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", lambda *_: (6, 1))
        with pytest.raises(UserError, match=r"compute capability 6\.1, and torch .* needs 7\.5"):
            run(*ON_GPU)
