"""A script that repeats the page's comparison and verdict in plain NumPy and torch."""

from instnorm_core.features.match.verdict import our_bound, torch_bound
from instnorm_core.measure.exports import TENSORS_FILE
from instnorm_core.measure.tolerance import TOLERANCES
from instnorm_core.norm.case import Case

_SCRIPT = """\
import numpy as np
import torch

saved = dict(np.load("{file}"))  # x is {layout}, and y is our output.
x, ours, eps = saved["x"].astype(float), saved["y"].astype(float), float(saved["eps"])
np.seterr(all="ignore")
{regrouping}
layer = torch.nn.{layout.torch_class}({options})
layer.to("{device}", {parameter_dtype}).eval().requires_grad_(False)
{loading}theirs = layer(torch.tensor(x, dtype={dtype}, device="{device}")).cpu().double().numpy()

axes = {axes}
{statistics}
weight, bias = {affine}
std = np.sqrt(var + eps)
exact = np.where(std == 0, 0, (x - mean) / std) * weight + bias
rounded = torch.from_numpy(exact).to({dtype}).double().numpy()


def error(y):  # Two NaNs are equal, and so are infinities where the exact result overflows.
    same = (np.isnan(y) & np.isnan(exact)) | (np.isinf(y) & (y == rounded))
    return np.where(same, 0, np.nan_to_num(abs(y - exact), nan=np.inf, posinf=np.inf))


unit = torch.finfo({dtype}).eps * np.fmax(np.fmax(1, abs(exact)), np.fmax(abs(weight), abs(bias)))
torch_bound = {torch_bound!r} * (1 + np.nan_to_num(abs(mean) / std))
outside = ~np.isclose(ours, theirs, rtol={rtol}, atol={atol}, equal_nan=True)
bounded = [(error(ours), {our_bound!r} * unit), (error(theirs), torch_bound * unit)]
rounding = not any((np.isinf(found) | (found > bound)).any() for found, bound in bounded)

print("verdict:", "matches" if not outside.any() else "torch_rounding" if rounding else "differs")
print("values outside the tolerances:", outside.sum())
for name, y in ("ours", ours), ("torch", theirs):
    print(f"largest error of {{name}}: {{error(y).max()}}")
    print(f"  with {{np.isnan(y).sum()}} NaN and {{np.isinf(y).sum()}} infinite values")
"""
_REGROUPING = """
# A module has no γ and β for each sample, so view the batch as one sample of N × C channels.
saved |= {{name: np.broadcast_to(saved[name], x.shape[:2]).flatten() for name in {parameters}}}
x, ours = (values.reshape(1, -1, *x.shape[2:]) for values in (x, ours))
"""


def snippet(case: Case) -> str:
    """The script for `case`. It reads the file that `tensors_file` writes."""
    layout = case.layout
    rtol, atol = TOLERANCES[case.x.dtype]

    def per_channel(*names: str) -> str:
        return ", ".join(f'saved["{name}"].reshape(-1{", 1" * layout.dims})' for name in names)

    options = f"{case.weight.size}, eps=eps" + ", affine=True" * case.affine
    return _SCRIPT.format(
        file=TENSORS_FILE,
        layout=layout,
        regrouping=_REGROUPING.format(parameters=list(case.parameters)) * case.per_sample,
        options=options + ", track_running_stats=True" * bool(case.running),
        device=case.x.device,
        dtype=case.x.dtype,
        parameter_dtype=case.parameter_dtype,
        loading="".join(
            f'layer.{name}.copy_(torch.tensor(saved["{name}"], dtype={case.parameter_dtype}))\n'
            for name in case.parameters
        ),
        axes=tuple(range(-layout.dims, 0)),
        statistics=f"mean, var = {per_channel('running_mean', 'running_var')}"
        if case.running
        else "mean, var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)",
        affine=per_channel("weight", "bias") if case.affine else "1, 0",
        rtol=rtol,
        atol=atol,
        our_bound=our_bound(case),
        torch_bound=torch_bound(case),
    )
