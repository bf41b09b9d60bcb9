"""A stand-in CUDA GPU in host memory, under which the product takes its accelerated branch.

    with stand_in_gpu(compiler="identity") as gpu:  # or "fail": compiled functions raise
        train(settings)
    gpu.step_waits  # host waits in each Lightning step (a capture is one); `gpu.waits`, by cause

A device tensor is an ordinary one whose storage carries a mark, and which reports `cuda:0`.

It catches operations that mix host and device tensors, and `.numpy()` on the device. A graph is a
list of kernels on fixed memory, so Python side effects, rebinding and scalars are frozen, and a
capture changes nothing: its outputs are NaN until a replay. Host reads and pageable copies raise
during capture and under `set_sync_debug_mode("error")`. A pageable copy counts as a wait even
with `non_blocking`, which is stricter than CUDA.

It cannot show speed, memory use, races between streams or on pinned memory, shared graph pools,
CUDA's rounding, nondeterminism or missing kernels, waits inside CUDA's own kernels, anything that
Dynamo or Inductor does, or several GPUs. Autocast follows the CPU's list of operations, both
devices share one random generator, checkpoints load on the host, and gradients do not cross
between devices. Other threads and newly started Python processes see host tensors only. It uses
private parts of torch 2.14, and has not been compared with a real GPU.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch
from weakref import WeakSet

import torch
from pytorch_lightning.loops import _TrainingEpochLoop
from torch import Tensor
from torch._C import DisableTorchFunction, _DisableAutocast, _DisableTorchDispatch
from torch._dynamo.exc import BackendCompilerFailed
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

CUDA = torch.device("cuda", 0)
REPORTED = {"device": CUDA, "is_cuda": True, "is_cpu": False}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
READS = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"}
READS |= {"_unique", "_unique2", "unique_dim", "unique_consecutive", "repeat_interleave"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
UNCHECKED = {"__deepcopy__", "__repr__", "__reduce_ex__"}
WIDENED = {"convolution", "convolution_backward", "mm", "addmm"}


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def place(tensor: Tensor) -> str:
    """Where the tensor's memory is: "host", "pinned" or "device"."""
    with DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "place", "host")


def marked(value: Any, where: str) -> Any:
    with DisableTorchFunction():
        for tensor in tensors_in(value):
            tensor.untyped_storage().place = where  # type: ignore[attr-defined]
    return value


def launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """Most CPUs are very slow at 16-bit products, so those are taken in float32 and rounded."""
    if kernel._opname not in WIDENED or args[0].element_size() != 2 or "out" in kwargs:
        return kernel(*args, **kwargs)
    result = kernel(*tree_map_only(Tensor, Tensor.float, args), **kwargs)
    return tree_map_only(Tensor, lambda tensor: tensor.to(args[0].dtype), result)


def returning(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


class Call(NamedTuple):
    """The torch function that is running, as far as its kernels need to know."""

    name: str = ""
    target: str | None = None  # the place that it was asked for
    on_device: bool = False  # whether any argument is
    non_blocking: bool = False


class Graph:
    """Kernels, each with the memory that it reads and writes."""

    def __init__(self, gpu: "Device") -> None:
        self.gpu, self.calls = gpu, list[tuple[Any, ...]]()
        self.before: dict[Any, Any] = {}  # each storage's earlier bytes, or None if it is new

    @contextmanager
    def capturing(self) -> Iterator[None]:
        self.gpu.wait("the start of a capture")
        self.gpu.graphs.add(self)
        self.gpu.most_graphs = max(self.gpu.most_graphs, len(self.gpu.graphs))
        self.gpu.graph = self
        try:
            yield
        finally:
            self.gpu.graph = None
            with DisableTorchFunction(), _DisableTorchDispatch():  # A real capture runs nothing.
                for memory, saved in self.before.items():
                    memory.fill_(255) if saved is None else memory.copy_(saved)

    def record(self, kernel: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        for tensor in inputs:
            if place(tensor) != "host" and (memory := tensor.untyped_storage()) not in self.before:
                self.before[memory] = memory.clone()
        # An alias keeps the memory whatever `.data` becomes; a host scalar is passed by value.
        fixed = tree_map_only(
            Tensor, lambda t: t.clone() if place(t) == "host" else t.detach(), (args, kwargs)
        )
        result = launch(kernel, *args, **kwargs)
        outputs = [tensor.detach() for tensor in tensors_in(result)]
        for tensor in outputs:
            self.before.setdefault(tensor.untyped_storage(), None)
        self.calls.append((kernel, *fixed, outputs))
        return result

    def replay(self) -> None:
        self.gpu.replays += 1
        with DisableTorchFunction(), _DisableTorchDispatch(), _DisableAutocast(), torch.no_grad():
            for kernel, args, kwargs, outputs in self.calls:
                fresh = tensors_in(launch(kernel, *args, **kwargs))
                for old, new in zip(outputs, fresh, strict=True):
                    old.copy_(new)


class Device(TorchDispatchMode):
    """Sees every kernel: checks where its tensors are, and marks what it makes."""

    def __init__(self) -> None:
        super().__init__()
        self.graph: Graph | None = None  # the one being captured
        self.waits, self.step_waits, self.replays = Counter[str](), list[int](), 0
        self.graphs, self.most_graphs = WeakSet[Graph](), 0  # those alive, now and at most
        self.forbid_waits, self.call = False, Call()

    def wait(self, cause: str) -> None:
        if self.graph is not None:
            raise RuntimeError(f"CUDA error: {cause} is not permitted when stream is capturing")
        if self.forbid_waits:
            raise RuntimeError(f"called a synchronizing CUDA operation: {cause}")
        self.waits[cause] += 1

    def transfer(self, source: str, target: str, non_blocking: bool) -> None:
        overlaps = non_blocking and "pinned" in (source, target)
        if (source == "device") != (target == "device") and not overlaps:
            self.wait(f"a copy from {source} to {target} memory")

    def check(self, kernel: Any, args: Any, kwargs: Any, host: list[Tensor]) -> None:
        name = kernel._opname
        if name in INDEXING and place(args[0]) == "device":
            indices = tensors_in(args[1])
            masked = any(index.dtype == torch.bool for index in indices)
            scalar = name != "index" and args[2].dim() == 0 and place(args[2]) != "device"
            filled = masked and scalar and len(indices) == 1  # It becomes `masked_fill_`.
            if (masked or scalar) and not filled:
                self.wait(f"{name} with a mask or a host value")
            if any(place(index) != "device" for index in indices):
                self.wait(f"{name} with host indices")
            host = [tensor for tensor in host if all(tensor is not index for index in indices)]
        elif name in READS and kwargs.get("output_size") is None and self.call.name != "one_hot":
            self.wait(name)  # Only a CPU checks the range of `one_hot` on the host.
        written = kwargs.get("out", args[0] if kernel._schema.is_mutable else None)
        if any(t.dim() or t is written or name in ("cat", "stack") for t in host):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"cuda:0 and cpu! (in {kernel})"
            )

    def __torch_dispatch__(self, kernel: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with DisableTorchFunction():
            return self.run(kernel, args, kwargs or {})

    def run(self, kernel: Any, args: Any, kwargs: Any) -> Any:
        aliases = kernel.is_view or torch.Tag.inplace_view in kernel.tags
        if aliases or kernel.namespace == "profiler" or self.call.name in UNCHECKED:
            return kernel(*args, **kwargs)
        inputs = tensors_in([*args, *kwargs.values()])
        host = [tensor for tensor in inputs if place(tensor) != "device"]
        used = len(host) < len(inputs) if inputs else self.call.on_device
        target = self.call.target or ("device" if used else "host")
        if kernel._opname == "copy_":
            target = place(args[0])
            self.transfer(place(args[1]), target, args[2:] == (True,))
        elif kernel._opname == "_to_copy":
            target = "pinned" if target == "host" and used and self.call.non_blocking else target
            self.transfer(place(args[0]), target, self.call.non_blocking)
        elif used and inputs:
            self.check(kernel, args, kwargs, host)
        if self.graph is not None and (used or target == "device"):
            return marked(self.graph.record(kernel, args, kwargs, inputs), target)
        if target == "host":
            return kernel(*args, **kwargs)
        return marked(launch(kernel, *args, **kwargs), target)


class Frontend(TorchFunctionMode):
    """Sees every call from Python: reports `cuda`, and turns a request for it into a mark."""

    def __init__(self, gpu: Device) -> None:
        self.gpu = gpu

    def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        gpu, name, kwargs = self.gpu, getattr(call, "__name__", ""), dict(kwargs or {})
        if name == "__get__" and (field := getattr(call.__self__, "__name__", "")) in REPORTED:
            return REPORTED[field] if place(args[0]) == "device" else call(*args)
        if name in ("__get__", "device", "_parse_to"):
            return call(*args, **kwargs)
        on_device = any(place(t) == "device" for t in tensors_in([*args, *kwargs.values()]))
        if on_device and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu().")
        if on_device and name in ("numpy", "tolist", "__repr__"):
            gpu.wait(name)
        if on_device and name in ("get_device", "record_stream"):
            return 0 if name == "get_device" else None
        if on_device and name == "one_hot" and (*args, kwargs.get("num_classes", -1))[1] == -1:
            gpu.wait(name)
        non_blocking = False
        if name in ("to", "cuda", "cpu", "type_as"):
            if name in ("cuda", "cpu"):
                args, kwargs = (args[0], name), {k: v for k, v in kwargs.items() if k != "device"}
            copy = kwargs.pop("copy", False)
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args[1:], **kwargs)
            device = CUDA if "device" in map(place, tensors_in(args[1:])) else device
            copy |= device is not None and (device.type == "cuda") != (place(args[0]) == "device")
            call, args = Tensor.to, args[:1]
            kwargs = {"device": device, "dtype": dtype, "copy": copy, "memory_format": layout}
        target = "pinned" if kwargs.pop("pin_memory", False) else None
        if (device := kwargs.get("device")) is not None:
            wanted = isinstance(device, int) or "cuda" in str(device)
            target, kwargs["device"] = ("device", "cpu") if wanted else (target or "host", device)
        outer, gpu.call = gpu.call, Call(name, target, on_device, non_blocking)
        try:
            result = call(*args, **kwargs)
        finally:
            gpu.call = outer
        # These fill their memory without a kernel.
        target = target or ("device" if name == "new_tensor" and on_device else None)
        if name in FROM_DATA and target and target != place(result):
            gpu.transfer(place(result), target, non_blocking=False)
            return marked(result.detach().clone(), target).requires_grad_(result.requires_grad)
        return marked(result, "device") if name == "__deepcopy__" and on_device else result


@contextmanager
def stand_in_gpu(compiler: str = "identity") -> Iterator[Device]:
    """Inside, there is one CUDA GPU, and `torch.compile` is the `identity` or will `fail`."""
    gpu, autocast, advance = Device(), torch.autocast.__init__, _TrainingEpochLoop.advance
    # It serves as every stream and event: kernels finish at once, so only the host's waits matter.
    stream = SimpleNamespace(synchronize=lambda *_: gpu.wait("synchronize"), query=lambda: True)
    stream.wait_stream = stream.wait_event = stream.wait = stream.record = returning(None)
    stream.record_event, stream.is_capturing = returning(stream), lambda: gpu.graph is not None

    def refuse(*args: Any, **kwargs: Any) -> None:  # As in torch, at the first call.
        raise BackendCompilerFailed(refuse, RuntimeError("no working compiler"), None)

    def compile_(function: Any = None, **options: Any) -> Any:
        return compile_ if function is None else {"identity": function, "fail": refuse}[compiler]

    def cast_on_host(self: Any, device_type: str, dtype: Any = None, *args: Any, **kw: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.float16
        autocast(self, device_type, dtype, *args, **kw)

    def counted(*args: Any) -> None:
        before = gpu.waits.total()
        advance(*args)
        gpu.step_waits.append(gpu.waits.total() - before)

    constants = {
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("init", "set_device", "empty_cache", "reset_peak_memory_stats"), None),
        **dict.fromkeys(("manual_seed", "manual_seed_all", "set_rng_state_all"), None),
        **dict.fromkeys(("current_device", "memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), 0),
        **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream"), stream),
        **dict.fromkeys(("stream", "device"), nullcontext()),
        **{"device_count": 1, "get_device_name": "Stand-in GPU", "get_device_capability": (8, 0)},
        **{"memory_stats": {}, "mem_get_info": (2**34, 2**34), "graph_pool_handle": (0, 1)},
        **{"get_arch_list": ["sm_75", "sm_80", "sm_90a", "compute_120"]},
        **{"get_rng_state_all": [], "get_rng_state": torch.get_rng_state(), "set_rng_state": None},
    }
    cuda: dict[str, Any] = {name: returning(value) for name, value in constants.items()} | {
        "CUDAGraph": lambda: Graph(gpu),
        "graph": lambda graph, *args, **kwargs: graph.capturing(),
        "synchronize": stream.synchronize,
        "is_current_stream_capturing": stream.is_capturing,
        "get_sync_debug_mode": lambda: 2 * gpu.forbid_waits,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "forbid_waits", mode in ("error", 2)),
    }
    accelerator = {name: cuda[name] for name in ("is_available", "current_stream", "synchronize")}
    accelerator["current_accelerator"] = returning(torch.device("cuda"))
    accelerator |= dict.fromkeys(("current_device_index", "set_device_index"), returning(0))
    with (
        patch.multiple(torch.cuda, **cuda),
        patch.multiple(torch.accelerator, **accelerator),
        patch.object(torch._C, "_cuda_clearCublasWorkspaces", returning(None), create=True),
        patch.object(Tensor, "pin_memory", lambda tensor: marked(tensor.clone(), "pinned")),
        patch.object(Tensor, "is_pinned", lambda tensor: place(tensor) == "pinned"),
        patch.object(torch, "compile", compile_),
        patch.object(torch.autocast, "__init__", cast_on_host),
        patch.object(_TrainingEpochLoop, "advance", counted),
        Frontend(gpu),
        gpu,
    ):
        yield gpu
