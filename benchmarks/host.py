"""What a graphed step costs the host, with the graph's kernels left out. It needs no GPU.

A GPU is kept busy only if this is less than the time that it needs for a step.
"""

import contextlib
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from pytorch_lightning import Callback
from torch import Tensor

from benchmarks.common import header, line, write_arrays
from lightning_modules import loop
from lightning_modules.step import engine, graph, guards
from noisylab.config.loading import load
from noisylab.run.training import train


class Done(Exception):
    pass


class Stopwatch(Callback):
    def __init__(self):
        self.marks = []

    def on_train_batch_end(self, *_):
        self.marks.append(time.thread_time())
        if len(self.marks) == 500:
            raise Done


def main():
    # The graph is replaced by one that does nothing. Its guards still run, but it is not verified.
    graph.capture = lambda work, device: (lambda: None, work())
    engine.verify = lambda *_, **__: None
    # The guards compare a CPU scalar by value. Here the CPU stands for the GPU, so they must
    # compare addresses, as they do for tensors on a GPU.
    usual = guards.fingerprint
    guards.fingerprint = lambda value: (
        value.data_ptr() if isinstance(value, Tensor) else usual(value)
    )
    loop.Engine = lambda *given, graphs: engine.Engine(*given, graphs=True)
    header("Method", "Host milliseconds a step")
    with tempfile.TemporaryDirectory() as scratch:
        data = write_arrays(Path(scratch, "data.npz"), 64 * 600, 10)
        shared = [
            "data.name=arrays",
            f"data.root={data}",
            "data.batch_size=64",
            "augment=[crop,cutmix]",
        ]
        shared += ["trainer.accelerator=cpu", "wandb.mode=disabled", "data.validation=0"]
        for method in ("standard", "sieve"):
            watch = Stopwatch()
            with contextlib.suppress(Done):
                train(
                    load(
                        None, [*shared, f"method.name={method}", f"output_dir={scratch}/{method}"]
                    ),
                    [watch],
                )
            # The median leaves out the steps that begin a block, whose augmentation a GPU would do.
            line(method, f"{1000 * median(b - a for a, b in pairwise(watch.marks)):.2f}")


if __name__ == "__main__":
    main()
