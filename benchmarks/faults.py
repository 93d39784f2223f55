"""Seeded implementations of instance norm, faulty and correct, and inputs for them.

Nothing here shares code with the diagnosis.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import helper
from torch import Tensor

ACTIVATIONS = {
    "relu": F.relu,
    "leaky 0.2": lambda y: F.leaky_relu(y, 0.2),
    "leaky 0.01": F.leaky_relu,
    "gelu": F.gelu,
    "silu": F.silu,
    "elu": F.elu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}
SLIPS = ("dropped", "first sample", "along an axis", "twice", "plus one", "swapped")
# Each cause that `diagnose` lists, with the forms in which it is drawn.
LISTED = {
    "channels_last": ("",),
    "wrong_axes": ("layer", "batch", "group", "rows"),
    "running_stats": ("",),
    "eps": (1e-3, 1e-3, 1e-4, 1e-6, 1e-8, 2.5e-2),
    "eps_outside_sqrt": ("",),
    "unbiased_variance": ("",),
    "affine": (*["its own"] * len(SLIPS), *SLIPS),
    "low_precision": (torch.float16, torch.bfloat16),
    "one_pass_variance": ("",),
    "folded_mean": ("",),
    "overflow": ("",),
    "padding": ("padded", "masked", "masked and zeroed"),
    "tiles": ("halves", "fixed size"),
    "unwritten": ("channels", "samples", "values", "everything"),
    "memory_order": ("read", "read and written", "transposed"),
    "formula": ("variance", "floor", "uncentred", "rms", "unscaled", "sum"),
    "activation": tuple(ACTIVATIONS),
    "quantized": ("torch", "output"),
}
UNLISTED = (
    *("median", "mean deviation", "range", "every other value", "causal", "gain", "noise"),
    *("dropout", "residual", "square", "shuffled", "another input", "rolled batch"),
)
ARITHMETIC = {"low_precision", "one_pass_variance", "folded_mean", "overflow"}
# These are drawn alone, or with `channels_last` or `eps`.
_SOLITARY = {"padding", "tiles", "unwritten", "memory_order", "formula", "activation", "quantized"}
# Pairs that no input can take apart, since the first gives every output that both would.
_ABSORBS = {
    "running_stats": {"eps", "eps_outside_sqrt", "unbiased_variance", "affine", "folded_mean"},
    "affine": {"unbiased_variance"},
    "one_pass_variance": {"folded_mean"},
    "memory_order": {"channels_last"},
}
_EXCLUSIVE = (ARITHMETIC, {"running_stats", "wrong_axes", "one_pass_variance", "overflow"})
_DTYPES = (*[torch.float32] * 3, torch.float64, torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Implementation:
    """`faults` maps each cause, or "unlisted", to its form. It takes any (N, C, ...) input."""

    faults: dict[str, object]
    seed: int = 0
    backend: str = ""  # "torch" or "ONNX Runtime" in place of the formula below.
    scale: float = 1.0  # Of the inputs that its running statistics were learned on.
    precision: torch.dtype = torch.float64

    def without(self, *causes: str) -> "Implementation":
        faults = {cause: form for cause, form in self.faults.items() if cause not in causes}
        return replace(self, faults=faults, backend="")

    @property
    def working(self) -> torch.dtype:
        formats = {"low_precision": self.faults.get("low_precision"), "overflow": torch.float16}
        formats["one_pass_variance"] = torch.float32
        return next((formats[cause] for cause in self.faults if cause in formats), self.precision)

    def __call__(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None):
        y = self.channels_first(x, weight, bias)
        return y.movedim(1, -1) if "channels_last" in self.faults else y

    def channels_first(self, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        form, eps = self.faults.get, self.faults.get("eps", 1e-5)
        if self.backend == "torch":
            return F.instance_norm(x, weight=weight, bias=bias, eps=eps)
        if weight is None:
            weight, bias = x.new_ones(x.shape[1]), x.new_zeros(x.shape[1])
        if self.backend:
            return _onnx(x, weight, bias, eps)
        if form("quantized") == "torch":
            return _quantized(x.detach(), weight.detach(), bias.detach(), eps)
        rng, wide = np.random.default_rng(self.seed), x.to(self.working)
        y = self._affine(self._arranged(wide, rng), weight, bias)
        if form("padding") == "masked and zeroed":
            y = y * _valid(x)
        if "activation" in self.faults:
            y = ACTIVATIONS[form("activation")](y)
        if "quantized" in self.faults:
            step = y.detach().abs().max().clamp(min=1e-3) * rng.uniform(0.8, 1.5) / 127
            y = (y / step).round().clamp(-128, 127) * step
        if "unwritten" in self.faults:
            y = _unwritten(form("unwritten"), wide, y, rng)
        if form("memory_order") == "transposed":
            y = y.mT.reshape(y.shape)
        return _unlisted(form("unlisted"), wide, y, rng).to(x.dtype)

    def _arranged(self, x: Tensor, rng: np.random.Generator) -> Tensor:
        """x̂, from whatever pieces or order x is taken in."""
        form, length = self.faults.get, x.shape[-1]
        if form("wrong_axes") == "rows":
            return self._standard(x.flatten(1, -2)).view(x.shape)
        if form("padding") == "padded":
            extra = int(np.ceil(length * rng.uniform(0.05, 2)))
            return self._standard(F.pad(x, (0, extra)))[..., :length]
        if "padding" in self.faults:
            return self._standard(x, _valid(x).expand(x.shape).flatten(2).to(x.dtype))
        if form("memory_order") == "read":
            return self._standard(x.movedim(1, -1).reshape(x.shape))
        if form("memory_order") == "read and written":
            read = x.reshape(x.movedim(1, -1).shape).movedim(-1, 1)
            return self._standard(read).movedim(1, -1).reshape(x.shape)
        if "tiles" in self.faults:
            y, side = torch.empty_like(x), int(rng.uniform(0.2, 0.7) * max(x.shape[2:]))
            sides = [-(-n // 2) if form("tiles") == "halves" else side for n in x.shape[2:]]
            cuts = [
                [slice(i, i + step) for i in range(0, n, step)] if step > 2 else [slice(None)]
                for n, step in zip(x.shape[2:], sides, strict=True)
            ]
            for tile in product(*cuts):
                y[..., *tile] = self._standard(x[..., *tile])
            return y
        return self._standard(x)

    def _standard(self, x: Tensor, valid: Tensor | None = None) -> Tensor:
        form, has, eps = self.faults.get, self.faults.__contains__, self.faults.get("eps", 1e-5)
        rows, (n, c) = x.flatten(2), x.shape[:2]
        blocks = {"layer": 1, "group": 2 - c % 2}.get(form("wrong_axes"), c)
        pooled, over = rows.reshape(n, blocks, -1), (0, 2) if form("wrong_axes") == "batch" else 2

        def average(values: Tensor) -> Tensor:
            if valid is not None:
                return (values * valid).sum(2, keepdim=True) / valid.sum(2, keepdim=True)
            step = 2 if form("unlisted") == "every other value" else 1
            if form("unlisted") == "causal":
                return values.cumsum(2) / torch.arange(1, values.shape[2] + 1)
            return values[..., ::step].mean(over, keepdim=True)

        mean = average(pooled)
        var = average((pooled - mean) ** 2)
        if has("one_pass_variance"):
            var = (average(pooled**2) - mean**2).clamp(min=0)
        if has("unbiased_variance"):
            var = var * (1 + 1 / (pooled.numel() // mean.numel() - 1))
        mean, var = (a.repeat_interleave(c // blocks, 1) for a in (mean, var))
        if has("running_stats"):
            mean, var = self.parameters(c)[2:, :, None].to(rows)
            mean, var = mean * self.scale, var * self.scale**2
        divisors: dict[object, Callable[[], Tensor]] = {
            None: lambda: var.sqrt() + eps if has("eps_outside_sqrt") else (var + eps).sqrt(),
            "variance": lambda: var + eps,
            "floor": lambda: var.clamp(min=eps).sqrt(),
            "rms": lambda: (var + mean**2 + eps).sqrt(),
            "unscaled": lambda: torch.ones_like(var),
            "sum": lambda: (var * rows.shape[2] + eps).sqrt(),
            "mean deviation": lambda: average((rows - mean).abs()) + eps,
            "range": lambda: (rows.amax(2) - rows.amin(2))[..., None] + eps,
        }
        rstd = 1 / divisors.get(form("formula", form("unlisted")), divisors[None])()
        if form("formula") in ("uncentred", "rms"):
            mean = torch.zeros_like(mean)
        if form("unlisted") == "median":
            mean = rows.median(2, keepdim=True).values
        if has("folded_mean"):
            return (rows.float() * rstd.float() + (-mean * rstd).float()).reshape(x.shape)
        return ((rows - mean) * rstd).reshape(x.shape)

    def _affine(self, y: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        slip = self.faults.get("affine")
        if slip == "its own":
            weight, bias = self.parameters(y.shape[1])[:2]
        if slip == "along an axis":
            weight, bias = (part[torch.arange(y.shape[2]) % len(part)] for part in (weight, bias))
        ones = [1] * (y.ndim - (3 if slip == "along an axis" else 2))
        weight, bias = (part.to(y).view(-1, *ones) for part in (weight, bias))
        slips = {
            "dropped": lambda: y,
            "first sample": lambda: torch.cat([y[:1] * weight + bias, y[1:]]),
            "twice": lambda: (y * weight + bias) * weight + bias,
            "plus one": lambda: y * (1 + weight) + bias,
            "swapped": lambda: y * bias + weight,
        }
        return slips.get(slip, lambda: y * weight + bias)()

    def parameters(self, channels: int) -> Tensor:
        """Its own γ, β, running mean and running variance."""
        rng = np.random.default_rng([self.seed, 1])
        return torch.from_numpy(rng.uniform([0.5, -1, -1, 0.3], [2, 1, 1, 3], (channels, 4)).T)


def _valid(x: Tensor) -> Tensor:
    """Along the last axis, up to each sample's last value other than 0."""
    used = (x != 0).flatten(1, -2).any(1)
    valid = (used.flip(1).cumsum(1).flip(1) > 0) | ~used.any(1, keepdim=True)
    return valid.view(len(x), *[1] * (x.ndim - 2), -1)


def _unwritten(form: object, x: Tensor, y: Tensor, rng: np.random.Generator) -> Tensor:
    if form == "everything":
        return x.clone()
    axis = {"samples": 0, "channels": 1, "values": 2}[form]
    rows, stale = y.flatten(2).clone(), x.flatten(2) * rng.integers(2)
    part = (*[slice(None)] * axis, slice(max(1, int(rows.shape[axis] * rng.random())), None))
    rows[part] = stale[part]
    return rows.view(y.shape)


def _unlisted(form: object, x: Tensor, y: Tensor, rng: np.random.Generator) -> Tensor:
    def normal(shape: tuple[int, ...]) -> Tensor:
        return torch.from_numpy(rng.standard_normal(shape)).to(y)

    changes = {
        "gain": lambda: y * (1 + 0.2 * normal((*y.shape[:2], *[1] * (y.ndim - 2)))),
        "noise": lambda: y + 10 ** rng.uniform(-3, 0) * normal(y.shape),
        "dropout": lambda: y * (normal(y.shape) > -0.5244) / 0.7,
        "residual": lambda: y + x,
        "square": lambda: y * y,
        "shuffled": lambda: y.flatten()[rng.permutation(y.numel())].view(y.shape),
        "another input": lambda: F.instance_norm(normal(y.shape)),
        "rolled batch": lambda: y.roll(1, 0),
    }
    return changes.get(form, lambda: y)()


def _quantized(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """torch's 8-bit kernel, with both ranges calibrated on this input."""

    def calibrated(values: Tensor) -> tuple[float, int]:
        low, high = min(values.min().item(), 0), max(values.max().item(), 1e-9)
        return (high - low) / 255, round(-low / (high - low) * 255)

    wide, weight, bias = x.float().contiguous(), weight.float(), bias.float()
    output = calibrated(F.instance_norm(wide, weight=weight, bias=bias, eps=eps))
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated these.
        codes = torch.quantize_per_tensor(wide, *calibrated(wide), torch.quint8)
        y = torch.ops.quantized.instance_norm(codes, weight, bias, eps, *output)
        return y.dequantize().to(x.dtype)


@cache
def _session(dtype: np.dtype, eps: float) -> onnxruntime.InferenceSession:
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    x, weight, bias, y = (helper.make_tensor_value_info(name, kind, None) for name in "xwby")
    node = helper.make_node("InstanceNormalization", list("xwb"), ["y"], epsilon=eps)
    graph = helper.make_graph([node], "instance_norm", [x, weight, bias], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _onnx(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    arrays = [part.detach().contiguous().numpy() for part in (x, weight, bias)]
    inputs = dict(zip("xwb", arrays, strict=True))
    return torch.from_numpy(_session(arrays[0].dtype, eps).run(None, inputs)[0])


@dataclass(frozen=True)
class Trial:
    """x is (N, C, ...) here, even where the diagnosis gets it without its batch axis."""

    kind: str  # "listed", "unlisted" or "correct".
    norm: Implementation
    x: Tensor
    batched: bool
    weight: Tensor | None  # As intended.
    bias: Tensor | None


def trial(seed: int) -> Trial:
    """Of ten seeds, seven have listed faults, one has an unlisted one, and two are correct."""
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    kind = [*["listed"] * 7, "unlisted", "correct", "correct"][seed % 10]
    backend = {0: "ONNX Runtime" * (seed % 20 == 0), 8: "torch", 9: "ONNX Runtime"}.get(seed % 10)
    faults: dict[str, object] = {"unlisted": pick(UNLISTED)} if kind == "unlisted" else {}
    if kind == "listed":
        causes = _causes(rng, ("eps", "folded_mean", "channels_last") if backend else (*LISTED,))
        faults = {cause: pick(LISTED[cause]) for cause in causes}
    if faults.get("affine") == "its own" and faults.get("wrong_axes") == "batch":
        faults["wrong_axes"] = "layer"  # BatchNorm with its own γ and β is `running_stats`.
    form = faults.get

    batched, dims = rng.random() < 0.75, rng.integers(1, 4)
    n, c = pick([1, 2, 3, 8]) if batched else 1, pick([1, 3, 4, 6, 16])
    if {form("wrong_axes"), form("affine"), form("unwritten")} & {
        "batch",
        "first sample",
        "samples",
    }:
        batched, n = True, max(n, 2)
    if faults.keys() & {"wrong_axes", "channels_last", "memory_order", "unwritten"}:
        c = max(c, 4)
    if form("wrong_axes") == "rows" or form("memory_order") == "transposed":
        dims = max(dims, 2)
    sizes = [[5, 16, 100, 3000], [2, 4, 7, 32], [2, 3, 5, 12]][dims - 1]
    if kind == "correct" and rng.random() < 0.3:
        c, sizes = min(c, 4), [[16_000, 100_000], [64, 128, 224], [16, 32, 40]][dims - 1]
    spatial = [pick(sizes) for _ in range(dims)]
    if faults.keys() & {"tiles", "padding"} or form("wrong_axes") == "rows":
        spatial[-1] = max(spatial[-1], 12)

    while "memory_order" in faults and c in (spatial[-1], np.prod(spatial)):
        c += 1  # Otherwise it gives the very output of `channels_last` or `wrong_axes`.

    scale, dtype = 10 ** rng.uniform(-2.5, 1.5), pick(_DTYPES)
    if backend == "ONNX Runtime":  # It has no kernel for the other two.
        dtype = pick([torch.float32, torch.float32, torch.float16])
    if faults.keys() & ARITHMETIC:
        dtype = torch.float32
    if form("low_precision") and scale >= 10:
        faults["low_precision"] = torch.bfloat16  # float16 would overflow too.
    shared = rng.random() < 0.3  # As with randn, every group has the same mean and spread.
    offset = pick([0, 0, 3, 10]) if shared else 0.0
    if kind == "correct":
        offset = pick([0, 0, 1, 10, 100, 1e4 if dtype.itemsize > 2 else 30])
    if "one_pass_variance" in faults:
        offset = 10 ** rng.uniform(1.3, 4)
    if "folded_mean" in faults:
        offset = 10 ** rng.uniform(3, 4.5)
    if "overflow" in faults:
        scale, dtype, offset = 10 ** rng.uniform(2, 3), torch.float16, 0.0
    groups = (n, c, *[1] * dims)
    x = rng.standard_normal((n, c, *spatial))
    if not shared:
        x = x * 10 ** rng.uniform(-0.5, 0.5, groups) + rng.standard_normal(groups)
    if kind == "correct":  # Also after a ReLU, as 8-bit pixels, and constant.
        x = pick([x, x, x, x.clip(0), (x * 32).round() / 255, np.zeros_like(x) + x.flat[0]])
    x = scale * (x + offset)
    if str(form("padding")).startswith("masked"):
        for sample in x:
            sample[..., rng.integers(4, spatial[-1]) :] = 0

    weight = bias = None
    if form("affine") in SLIPS or rng.random() < 0.3:
        weight, bias = torch.from_numpy(rng.uniform([0.5, -1], [2, 1], (c, 2)).T.copy()).to(dtype)
    precision = torch.promote_types(dtype, pick([torch.float32, torch.float64]))
    norm = Implementation(faults, seed, backend or "", scale, precision)
    return Trial(kind, norm, torch.from_numpy(x).to(dtype), batched, weight, bias)


def _causes(rng: np.random.Generator, names: tuple[str, ...]) -> list[str]:
    count = rng.integers(1, 3)
    while True:
        causes = set(map(str, rng.choice(names, count, replace=False)))
        absorbed = any(causes & _ABSORBS.get(cause, set()) for cause in causes)
        crowded = causes & _SOLITARY and len(causes - {"channels_last", "eps"}) > 1
        if not (absorbed or crowded or any(len(causes & one_of) > 1 for one_of in _EXCLUSIVE)):
            return sorted(causes)
