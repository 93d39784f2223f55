"""`instance_norm` beside what a user would pick instead, and beside an array copy."""

from collections.abc import Callable
from itertools import cycle
from statistics import geometric_mean

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper

from benchmarks.timing import heading, milliseconds, row
from instnorm_core import instance_norm
from instnorm_core.kernels.formats import Array
from instnorm_core.wording import count

LARGE = [
    (4, 64, 64, 64),
    (1, 3, 720, 1280),
    (32, 256, 14, 14),
    (8, 80, 3000),
    (2, 32, 48, 48, 48),
    (16, 64, 128, 128),
    (1, 32, 96, 112, 96),
]
AWKWARD = [
    ("tiny tensor", (2, 3, 4, 4), torch.float32),
    ("small tensor", (8, 64, 256), torch.float32),
    ("tiny groups", (64, 512, 4, 4), torch.float32),
    ("groups of two", (1024, 1024, 2), torch.float32),
    ("one huge group", (1, 1, 256, 256, 256), torch.float32),
    ("channels-last", (4, 64, 64, 64), torch.float32),
    ("channels-last", (16, 64, 128, 128), torch.float32),
    ("channels-last", (1, 3, 720, 1280), torch.float32),
    *(
        (str(dtype).removeprefix("torch."), shape, dtype)
        for dtype in (torch.float64, torch.float16, torch.bfloat16)
        for shape in ((4, 64, 64, 64), (32, 256, 14, 14), (16, 64, 128, 128))
    ),
]


def onnx_instance_norm(channels: int, eps: float = 1e-5) -> Callable[[Array], Array]:
    """ONNX Runtime's InstanceNormalization, on as many threads as torch uses."""
    graph = helper.make_graph(
        [helper.make_node("InstanceNormalization", ["x", "weight", "bias"], ["y"], epsilon=eps)],
        "instance_norm",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [
            helper.make_tensor(name, TensorProto.FLOAT, [channels], [value] * channels)
            for name, value in (("weight", 1.0), ("bias", 0.0))
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run(None, {"x": x})[0]


def numpy_instance_norm(x: Array) -> Array:
    axes = tuple(range(2, x.ndim))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def large(shape: tuple[int, ...]) -> dict[str, float]:
    x, onnx = torch.randn(shape), onnx_instance_norm(shape[1])
    array = x.numpy()
    return milliseconds(
        {
            "ours": lambda: instance_norm(x),
            "F.instance_norm": lambda: F.instance_norm(x),
            "F.group_norm": lambda: F.group_norm(x, shape[1]),
            "ONNX Runtime": lambda: onnx(array),
            "NumPy": lambda: numpy_instance_norm(array),
            "copy": array.copy,
        }
    )


def against_torch(x: torch.Tensor, *others: torch.Tensor) -> list[float]:
    wait = getattr(torch, x.device.type).synchronize if not x.is_cpu else lambda: None
    inputs = cycle([x, *others])
    ours, theirs = milliseconds(
        {
            "ours": lambda: (instance_norm(next(inputs)), wait()),
            "torch": lambda: (F.instance_norm(next(inputs)), wait()),
        }
    ).values()
    return [ours, theirs / ours]


def contiguous_float32(threads: int) -> None:
    torch.set_num_threads(threads)
    others = ["F.instance_norm", "F.group_norm", "ONNX Runtime", "NumPy", "copy"]
    title = f"Contiguous float32 on {count(threads, 'thread')}: their time ÷ ours"
    heading(title, ["shape", "ours, ms", *others])
    ratios = []
    for shape in LARGE:
        times = large(shape)
        ratios.append([times[name] / times["ours"] for name in others])
        row([shape, times["ours"], *ratios[-1]])
    row(["geometric mean", "", *map(geometric_mean, zip(*ratios, strict=True))])


def main() -> None:
    for threads in sorted({1, torch.get_num_threads()}):
        contiguous_float32(threads)

    heading("Other input", ["input", "shape", "ours, ms", "F.instance_norm ÷ ours"])
    for name, shape, dtype in AWKWARD:
        x = torch.randn(shape).to(dtype)
        x = x.to(memory_format=torch.channels_last) if name == "channels-last" else x
        row([name, shape, *against_torch(x)])
    alternating = [torch.randn(16, 64, 128, width) for width in (128, 129)]
    row(["a new size every call", tuple(alternating[0].shape), *against_torch(*alternating)])

    if gpu := torch.accelerator.current_accelerator(check_available=True):
        heading(f"The portable kernel on {gpu}", ["shape", "ours, ms", "F.instance_norm ÷ ours"])
        for shape in LARGE:
            row([shape, *against_torch(torch.randn(shape, device=gpu))])
