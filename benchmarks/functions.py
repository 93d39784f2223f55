"""The other public functions, each beside the few lines that a user would write instead."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import torch
import torch.nn.functional as F

import instnorm_core as core
from benchmarks.core import numpy_instance_norm
from benchmarks.timing import heading, milliseconds, row

SHAPES = [(2, 3, 5, 5), (6, 48, 120, 100)]

Pair = tuple[Callable[[], object], str, Callable[[], object]]


def pairs(shape: tuple[int, ...], folder: Path) -> dict[str, Pair]:
    x, dy = torch.randn(shape), torch.randn(shape)
    leaf = x.clone().requires_grad_()
    layer = torch.nn.InstanceNorm2d(shape[1], track_running_stats=True)
    running = core.Stats(layer.running_mean.clone(), layer.running_var.clone())
    np.save(path := folder / "x.npy", x.numpy())

    def check_by_hand() -> object:
        exact = numpy_instance_norm(x.double().numpy())
        return abs(F.instance_norm(x).numpy() - exact).max()

    def plot_by_hand() -> object:
        arrays = x.numpy(), numpy_instance_norm(x.numpy())
        return [go.Figure(go.Histogram(x=array.ravel())).to_json() for array in arrays]

    def capture_by_hand() -> object:
        inputs = []
        with (
            torch.no_grad(),
            layer.register_forward_pre_hook(lambda _, a: inputs.append(a[0].clone())),
        ):
            return layer(x)

    def outputs_by_hand() -> object:
        return (captured.calls[0].output - ported.calls[0].output).abs().max()

    captured, ported = (
        core.capture(torch.nn.InstanceNorm2d(shape[1], eps), x) for eps in (1e-5, 1e-3)
    )
    return {
        "group_stats": (
            lambda: core.group_stats(x),
            "torch.var_mean",
            lambda: torch.var_mean(x, (2, 3), correction=0),
        ),
        "instance_norm, with backward": (
            lambda: torch.autograd.grad(core.instance_norm(leaf), leaf, dy),
            "F.instance_norm",
            lambda: torch.autograd.grad(F.instance_norm(leaf), leaf, dy),
        ),
        "instance_norm, eval mode": (
            lambda: core.instance_norm(x, running=running),
            "F.instance_norm",
            lambda: F.instance_norm(x, *running, use_input_stats=False),
        ),
        "update_running_stats": (
            lambda: core.update_running_stats(running, x),
            "a tracking module",
            lambda: layer(x),
        ),
        "compare_with_torch": (
            lambda: core.compare_with_torch(x),
            "largest error in NumPy",
            check_by_hand,
        ),
        "plot, as JSON": (
            lambda: [f.to_json() for f in core.plot(x).values()],
            "two plotly histograms",
            plot_by_hand,
        ),
        "load_tensor": (lambda: core.load_tensor(path), "np.load", lambda: np.load(path)),
        "capture": (lambda: core.capture(layer, x), "a forward hook", capture_by_hand),
        "compare_runs": (
            lambda: core.compare_runs(captured, ported),
            "largest difference of outputs",
            outputs_by_hand,
        ),
    }


def main() -> None:
    columns = [text for shape in SHAPES for text in (f"{shape}: ours, ms", "theirs ÷ ours")]
    heading("Other functions", ["function", "beside", *columns])
    rows: dict[str, list[object]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for shape in SHAPES:
            for name, (ours, other, theirs) in pairs(shape, Path(folder)).items():
                first, second = milliseconds({"ours": ours, "theirs": theirs}).values()
                rows.setdefault(name, [name, other]).extend([first, second / first])
    for cells in rows.values():
        row(cells)
    heading("verify on torch's function", ["ms"])
    row(milliseconds({"verify": lambda: core.verify(F.instance_norm)}).values())
