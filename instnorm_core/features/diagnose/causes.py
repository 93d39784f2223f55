"""What is said about each cause: how it showed, who is known for it, and the line that fixes it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from instnorm_core.features.diagnose.formulas import estimate_eps
from instnorm_core.features.diagnose.search import Explanation
from instnorm_core.norm.inputs import dtype_name
from instnorm_core.wording import count, listed, number

_EPS_DEFAULTS = {
    1e-3: "Keras, TensorFlow Addons, keras-contrib and MXNet (1e-3)",
    1e-5: "torch, ONNX, Paddle, tinygrad and MLX (1e-5)",
    1e-6: "Flax (1e-6)",
    1e-8: "StyleGAN (1e-8)",
}


class Finding(NamedTuple):
    """One cause in words. `fix` is a line of Python."""

    how: str
    known_for: str
    fix: str


def _eps(found: Explanation) -> Finding:
    eps, margin = estimate_eps(found.seen, found.expected.formula)
    if found.eps is not None:
        value = number(eps, 6)
    elif found.expected.eps:
        value = f"roughly {number(eps, 1)}"
    else:
        value = f"under {number(2 * margin, 1)}"
    return Finding(
        f"ε is {value}, not {number(found.seen.eps, 6)}",
        _EPS_DEFAULTS.get(found.expected.eps or -1, "; ".join(_EPS_DEFAULTS.values())),
        f"eps = {found.seen.eps!r}  # pass it explicitly; Keras, Flax and ONNX call it epsilon",
    )


def _eps_outside_sqrt(_: Explanation) -> Finding:
    return Finding(
        "ε is added to the standard deviation, not to the variance",
        "keras-contrib, and code that divides by x.std() + eps",
        "y = (x - mean) / torch.sqrt(var + eps)",
    )


def _unbiased_variance(found: Explanation) -> Finding:
    size = found.expected.formula.grouping.size
    return Finding(
        f"the variance is divided by {size - 1:,}, not by {size:,}",
        "AdaIN ports, and any use of torch's x.var() or x.std() with their defaults",
        "var = x.var(axes, correction=0, keepdim=True)",
    )


def _wrong_axes(found: Explanation) -> Finding:
    return Finding(
        found.expected.formula.grouping.how
        if found.alignment.has_channels
        else found.alignment.how,
        "another norm in its place, keras-contrib's default axis=None, or a missing batch axis",
        "var, mean = torch.var_mean(x, spatial_axes, correction=0, keepdim=True)",
    )


def _channels_last(found: Explanation) -> Finding:
    known_for = "Keras, TensorFlow, Flax and MLX, which keep the channels last"
    return Finding(found.alignment.how, known_for, found.alignment.fix)


def _running_stats(found: Explanation) -> Finding:
    how = found.expected.formula.grouping.how
    if found.seen.running:
        fix = "y = F.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)"
        return Finding(how, "ONNX exports, since its operator has no running statistics", fix)
    return Finding(
        how,
        "torch with track_running_stats=True, and BatchNorm with its own γ and β",
        "y = F.instance_norm(x, weight=weight, bias=bias, eps=eps)",
    )


def _affine(found: Explanation) -> Finding:
    expected = found.expected
    texts = ([number(round(v, 5)) for v in part[0]] for part in (expected.weight, expected.bias))
    how = "γ is {}, and β is {}".format(*(listed(text, 4) for text in texts))
    if expected.formula.affine == "dropped":
        how = "γ and β were left out"
    elif expected.formula.grouping.fitted:
        how = "γ differs too, in sign at least"
    return Finding(
        how,
        "Keras and Flax, which learn γ and β by default, unlike torch",
        'norm.load_state_dict({"weight": weight, "bias": bias})',
    )


def _low_precision(found: Explanation) -> Finding:
    dtype = found.seen.computed
    steps = "intermediate results" if dtype.itemsize == 2 else "the mean and its sums"
    return Finding(
        f"{'x' if found.seen.cast else steps} got rounded to {dtype_name(dtype)}",
        "mixed precision, 16-bit exports, torch itself on 16-bit input, and NumPy's float32 sums",
        f"y = norm(x.{'float' if dtype.itemsize == 2 else 'double'}())",
    )


def _one_pass_variance(found: Explanation) -> Finding:
    return Finding(
        f"the variance is mean(x²) − mean(x)², which cancels where {_offset(found)}",
        "Flax, unless use_fast_variance=False",
        "var = ((x - mean) ** 2).mean(axes, keepdim=True)",
    )


def _folded_mean(found: Explanation) -> Finding:
    dtype = dtype_name(found.slack.dtype)
    return Finding(
        f"y is computed as x·α + β in {dtype}, which cancels where {_offset(found)}",
        "torch itself on the CPU, and ONNX Runtime",
        "y = norm(x - x.mean(axes, keepdim=True))",
    )


def _overflow(found: Explanation) -> Finding:
    dtype, ruined = found.slack.dtype, int(np.sum(found.slack.ruined))
    return Finding(
        f"the statistics overflowed {dtype_name(dtype)} in {count(ruined, 'group')}",
        "MLX in float16, 16-bit exports, and torch in float32 beyond about 1e19",
        f"y = norm(x.{'float' if dtype.itemsize == 2 else 'double'}()).to(x.dtype)",
    )


# In the order in which they are reported: axes, then the formula, then the arithmetic.
CAUSES: dict[str, Callable[[Explanation], Finding]] = {
    "channels_last": _channels_last,
    "wrong_axes": _wrong_axes,
    "running_stats": _running_stats,
    "eps": _eps,
    "eps_outside_sqrt": _eps_outside_sqrt,
    "unbiased_variance": _unbiased_variance,
    "affine": _affine,
    "overflow": _overflow,
    "one_pass_variance": _one_pass_variance,
    "folded_mean": _folded_mean,
    "low_precision": _low_precision,
}


def _offset(found: Explanation) -> str:
    formula = found.expected.formula
    ratio = abs(formula.grouping.mean) / np.sqrt(formula.var + found.expected.eps)
    return f"the mean is up to {number(np.nan_to_num(ratio, posinf=0).max(), 2)} times the spread"
