"""Running a method's loss as an optimiser step, in the fastest mode that gives the right result.

The execution modes are a compiled loss in a CUDA graph, a plain loss in a CUDA graph, and eager.
When one fails, the engine falls back to the next and says why. The loss is the same in all three.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batch import Batch
from lightning_modules.step.graph import GraphedStep, Terms, signature
from lightning_modules.step.guards import Guard, NotCapturable
from lightning_modules.step.state import Snapshot, parameters_of
from lightning_modules.step.update import Update
from lightning_modules.step.verification import rounding_error, verify, verify_outputs

log = logging.getLogger(__name__)
Loss = Callable[[Any, Batch], dict[str, Tensor]]
# A value that changes once or twice marks a new phase of training, which is worth a new capture.
# If it changes more often, capturing would cost more than the graph saves.
MOST_RECAPTURES = 2


def cuda_compiler() -> Callable[..., Any]:
    # One process of a grid meets many networks and class counts, and each needs an entry.
    torch.compiler.config.recompile_limit = 128
    # With torch's own random kernels, dropout draws as in the eager step that checks it.
    return partial(torch.compile, dynamic=False, options={"fallback_random": True})


@contextmanager
def cudnn_tuning(wanted: bool) -> Iterator[None]:
    """Tuning takes seconds for each new shape, and a ragged batch's shape may never come again."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = before and wanted
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def one_line(error: Exception) -> str:
    cause = getattr(error, "inner_exception", error)  # The compiler wraps what stopped it.
    return next(iter(str(cause).strip().splitlines()), type(cause).__name__)[:200].rstrip(".")


class Engine:
    """Takes the steps of one run. Ragged batches run eagerly, so nothing is compiled twice."""

    def __init__(
        self,
        module: nn.Module,
        loss: Loss,
        update: Update,
        autocast: torch.dtype | None = None,
        compiler: Callable[..., Any] | None = None,
        graphs: bool = False,
    ) -> None:
        self.module, self.loss, self.update = module, loss, update
        self.compiler, self.graphs = compiler, graphs
        self.update_in_graph = update.capturable
        self.rounding_error = rounding_error(autocast)
        self.compiled: dict[Callable[..., Any], Callable[..., Any]] = {}
        self.verified: set[Callable[..., Tensor]] = set()
        # Only the latest graph of each network is kept, since every graph holds a memory pool.
        self.graphed: dict[int, tuple[GraphedStep, Guard]] = {}
        self.recaptures: Counter[tuple[int, str]] = Counter()
        self.fallbacks: list[str] = []

    @property
    def execution_mode(self) -> str:
        if not self.graphs:
            return "compiled" if self.compiler else "eager"
        graph = "in a CUDA graph" + ("" if self.update_in_graph else " up to the update")
        return f"{'compiled' if self.compiler else 'not compiled'}, {graph}"

    def __str__(self) -> str:
        return self.execution_mode + (f" ({'; '.join(self.fallbacks)})" if self.fallbacks else "")

    def fall_back(self, reason: str, to_eager: bool = False) -> None:
        self.graphs = self.graphs and self.compiler is not None and not to_eager
        self.compiler = None
        self.release()
        if reason not in self.fallbacks:
            self.fallbacks.append(reason)
        log.warning("The step is now %s: %s.", self.execution_mode, reason)

    def release(self, network: int | None = None) -> None:
        """Free one network's graph, or all of them."""
        finished = [number for number in self.graphed if network in (None, number)]
        for number in finished:
            del self.graphed[number]
        if finished:
            torch.cuda.empty_cache()

    def fast(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.compiler is None:
            return function
        if function not in self.compiled:
            self.compiled[function] = self.compiler(function)
        return self.compiled[function]

    def evaluate(self, function: Callable[..., Tensor], network: nn.Module, batch: Batch) -> Tensor:
        """`function(network, images)`, compiled where the loss is."""
        if self.compiler and batch.full:
            try:
                outputs = self.fast(function)(network, batch.images)
                if function not in self.verified:
                    verify_outputs(outputs, function(network, batch.images), self.rounding_error)
                    self.verified.add(function)
                return outputs
            except Exception as error:  # If the network is at fault, the eager call raises too.
                self.fall_back(one_line(error))
        with cudnn_tuning(batch.full):
            return function(network, batch.images)

    def backward(self, loss: Loss, batch: Batch) -> Terms:
        terms = loss(self.module, batch)
        if not isinstance(terms, dict) or "loss" not in terms:
            raise TypeError('A method\'s loss must return a dict of scalar tensors with a "loss".')
        self.update.backward(terms["loss"])
        return tuple(terms), torch.stack([term.detach() for term in terms.values()])

    def graphed_work(self, loss: Loss, batch: Batch) -> Terms:
        terms = self.backward(loss, batch)
        if self.update_in_graph:
            self.update.apply()
        return terms

    def capture(self, batch: Batch) -> None:
        """Capture and verify a graph in the current mode, or else fall back to the next."""
        device, optimizers = batch.labels.device, self.update.optimizers
        start, eager = Snapshot(self.module, optimizers), partial(self.graphed_work, self.loss)
        with self.update.trial_scale(device):
            try:
                # Any other error here is in the method itself, so no other mode would help.
                with start.trial(device):
                    inside = optimizers if self.update_in_graph else ()
                    guard = Guard(start, inside, partial(eager, batch))
            except NotCapturable as error:
                self.fall_back(str(error), to_eager=True)
                return
            try:
                with start.trial(device):
                    work = partial(self.graphed_work, self.fast(self.loss))
                    graph = GraphedStep(work, parameters_of(optimizers), batch)
                verify(graph, work, batch, start, self.rounding_error, same_kernels=True)
                if self.compiler:
                    verify(graph, eager, batch, start, self.rounding_error, same_kernels=False)
            except Exception as error:  # Compilers and drivers raise all kinds.
                self.fall_back(one_line(error))
            else:
                self.graphed[batch.network] = graph, guard

    def drop_stale_graph(self, batch: Batch, starts_pass: bool) -> None:
        graph, guard = self.graphed[batch.network]
        same_shapes = graph.signature == signature(batch)
        changed = guard.changed(thorough=starts_pass) if same_shapes else None
        if same_shapes and changed is None:
            return
        del graph
        self.release(batch.network)
        if changed is not None:
            self.recaptures[batch.network, changed] += 1
            if self.recaptures[batch.network, changed] > MOST_RECAPTURES:
                advice = "pass numbers through `scalars`, and write tensors in place"
                self.fall_back(f"{changed} keeps changing; {advice}", to_eager=True)

    def step(self, batch: Batch) -> Terms:
        """Train on `batch` once. The values returned are valid until the next step."""
        share, starts_pass = batch.share, batch.step == 0
        # A graph would freeze these two, so the loss is not given them in any mode.
        batch = replace(batch, step=None, share=None)  # type: ignore[arg-type]
        if batch.full and batch.network in self.graphed:
            self.drop_stale_graph(batch, starts_pass)
        while batch.full and self.graphs and batch.network not in self.graphed:
            self.capture(batch)
        if batch.full and self.graphs:
            terms = self.graphed[batch.network][0](batch)
            if self.update_in_graph:
                return terms
        else:
            with cudnn_tuning(batch.full):
                terms = self.backward(self.fast(self.loss) if batch.full else self.loss, batch)
        self.update.average(share)
        self.update.apply()
        return terms
