"""A script that repeats the check in plain NumPy and torch, and the files that it reads."""

import io
from collections.abc import Callable

from instnorm_core.measure.exports import npy_file, npz_file
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import dtype_name

_INLINE_CHANNELS = 16  # With more channels, the parameters come in a file.


def snippet_files(case: Case) -> dict[str, Callable[[], io.BytesIO]]:
    """The files that the snippet reads, each written only when it is asked for."""
    files = {"x.npy": lambda: npy_file(case.x)}
    if case.parameters and case.layout.channels > _INLINE_CHANNELS:
        files["layer.npz"] = lambda: npz_file(case.parameters)
    return files


def snippet(case: Case) -> str:
    layout, parameters = case.layout, case.parameters
    inline = "layer.npz" not in snippet_files(case)
    rtol, atol = TOLERANCES[case.x.dtype]
    per_channel = f"[:, {', '.join(['None'] * layout.dims)}]"
    options = f"{layout.channels}, eps=eps" + (", affine=True" if case.affine else "")
    options += ", track_running_stats=True" if case.running else ""
    lines = [
        "import numpy as np",
        "import torch",
        "",
        f'x = np.load("x.npy")  # {layout}',
        f"eps = {case.eps!r}",
    ]
    for name, values in parameters.items():
        written = f"array({values.tolist()})" if inline else f'load("layer.npz")["{name}"]'
        lines.append(f"{name} = np.{written}")
    lines += [
        "",
        f"x64, axes = x.astype(np.float64), {tuple(range(-layout.dims, 0))}",
        f"mean, var = running_mean{per_channel}, running_var{per_channel}"
        if case.running
        else "mean, var = x64.mean(axes, keepdims=True), x64.var(axes, keepdims=True)",
        "std = np.sqrt(var + eps)" if case.eps else "std = np.where(var == 0, 1, np.sqrt(var))",
        "expected = (x64 - mean) / std"
        + (f" * weight{per_channel} + bias{per_channel}" if case.affine else ""),
        "",
        f"layer = torch.nn.{layout.torch_class}({options}).eval()",
        f'layer.to("{case.x.device}", {case.parameter_dtype})',
        *(
            f"layer.{name}.data.copy_(torch.tensor({name}, dtype=layer.{name}.dtype))"
            for name in parameters
        ),
        f'y = layer(torch.from_numpy(x).to("{case.x.device}", torch.{dtype_name(case.x.dtype)}))',
        "y = y.detach().cpu().double().numpy()",
        "",
        'print("largest error of torch:", np.nanmax(np.abs(y - expected)))',
        f'print("close:", np.allclose(y, expected, rtol={rtol}, atol={atol}, equal_nan=True))',
    ]
    return "\n".join(lines)
