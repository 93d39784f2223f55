"""How often `diagnose` names the right causes, and how long it takes.

The faulty implementation here shares no code with the diagnosis. A cause counts as present when
leaving it out would move the output by more than rounding does.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.core import onnx_instance_norm
from benchmarks.timing import heading, milliseconds, row
from instnorm_core.features.diagnose.diagnosis import Diagnosis, diagnose
from instnorm_core.measure.tolerance import TOLERANCES

SEEDS = range(2_000_000, 2_005_000)  # Held out. Debug and tune on other seeds, as the tests do.
FORMULA = ("eps", "eps_outside_sqrt", "unbiased_variance", "wrong_axes", "running_stats", "affine")
ARITHMETIC = ("low_precision", "one_pass_variance", "folded_mean", "overflow")
ABOVE_ROUNDING = 4  # Times the tolerances of the format that the output was computed in.
OUTCOMES = ("right", "rightly ambiguous", "needlessly ambiguous", "missed", "wrong")

# Pairs that no input can take apart, since the first gives every output that both would.
ABSORBS = {
    "running_stats": {"eps", "eps_outside_sqrt", "unbiased_variance", "affine", "folded_mean"},
    "affine": {"unbiased_variance"},
    "one_pass_variance": {"folded_mean"},
}
EXCLUSIVE = (set(ARITHMETIC), {"running_stats", "wrong_axes", "one_pass_variance", "overflow"})


@dataclass(frozen=True)
class Trial:
    """x is (N, C, ...) here, even where the diagnosis gets it without its batch axis."""

    x: torch.Tensor
    causes: frozenset[str]
    batched: bool
    eps: float
    axes: str
    narrow: torch.dtype
    parameters: torch.Tensor  # γ, β, running mean and running variance.
    onnx: bool

    def output(self) -> torch.Tensor:
        """The faulty output, in x's own axis order."""
        has, x = self.causes.__contains__, self.x
        eps = self.eps if has("eps") else 1e-5
        if self.onnx:
            return torch.from_numpy(onnx_instance_norm(x.shape[1], eps)(x.numpy()))
        rows = x.flatten(2).to(self.working)
        n, c, _ = rows.shape
        gamma, beta, mean, var = self.parameters[..., None].to(rows)
        if not has("running_stats"):
            axes = self.axes if has("wrong_axes") else "instance"
            pooled = rows.view(n, {"layer": 1, "group": 2}.get(axes, c), -1)
            over = (0, 2) if axes == "batch" else (2,)
            mean = pooled.mean(over, keepdim=True)
            var = ((pooled - mean) ** 2).mean(over, keepdim=True)
            if has("one_pass_variance"):
                var = ((pooled**2).mean(over, keepdim=True) - mean**2).clamp(min=0)
            if has("unbiased_variance"):
                var = var * (1 + 1 / (pooled.numel() // mean.numel() - 1))
            mean, var = (a.repeat_interleave(c // a.shape[1], 1) for a in (mean, var))
        rstd = 1 / (var.sqrt() + eps if has("eps_outside_sqrt") else (var + eps).sqrt())
        if has("folded_mean"):
            y = rows.float() * rstd.float() + (-mean * rstd).float()
        else:
            y = (rows - mean) * rstd
        if has("affine"):
            y = (y * gamma + beta).to(y.dtype)
        return y.to(x.dtype).view(x.shape)

    @property
    def working(self) -> torch.dtype:
        formats = {"low_precision": self.narrow, "overflow": torch.float16}
        formats["one_pass_variance"] = torch.float32
        return next((formats[cause] for cause in self.causes if cause in formats), torch.float64)

    def visible(self) -> set[str]:
        """The causes whose effect exceeds rounding."""
        seen = {"channels_last"} & self.causes
        for cause in self.causes - seen:
            trial, dtype = self, self.x.dtype
            noise = torch.zeros(())
            if cause in FORMULA:  # Measured without the noise, and against it.
                trial = replace(self, causes=self.causes - set(ARITHMETIC), onnx=False)
                noise = (self.output().double() - trial.output()).abs().nan_to_num(np.inf)
                noise = noise.flatten(2).amax(2).view(*self.x.shape[:2], *[1] * (self.x.ndim - 2))
                if self.working.itemsize == 2:
                    dtype = max(dtype, self.working, key=lambda d: torch.finfo(d).eps)
            rest = replace(trial, causes=trial.causes - {cause}, onnx=False)
            y, other = trial.output().double(), rest.output().double()
            rtol, atol = TOLERANCES[dtype]
            rounding = atol + rtol * other.abs().clamp(min=1) + noise
            if not ((y - other).abs() <= ABOVE_ROUNDING * rounding).all():
                seen.add(cause)
        return seen

    def diagnosis(self) -> Diagnosis:
        x, y = self.x, self.output()
        if "channels_last" in self.causes:
            y = y.movedim(1, -1)
        return diagnose(x, y) if self.batched else diagnose(x[0], y[0], batched=False)


def trial(seed: int) -> Trial:
    rng = np.random.default_rng(seed)
    onnx = seed % 10 == 0
    names = (
        ("eps", "folded_mean", "channels_last")
        if onnx
        else (*FORMULA, *ARITHMETIC, "channels_last")
    )
    while True:
        causes = frozenset(map(str, rng.choice(names, rng.integers(1, 3), replace=False)))
        absorbed = any(causes & ABSORBS.get(cause, set()) for cause in causes)
        if not absorbed and all(len(causes & one_of) < 2 for one_of in EXCLUSIVE):
            break
    batched, dims = rng.random() < 0.75, rng.integers(1, 4)
    n, c = rng.choice([1, 2, 3, 8]) if batched else 1, rng.choice([1, 3, 4, 6, 16])
    c = max(c, 3) if causes & {"wrong_axes", "channels_last"} else c
    spatial = rng.choice([[5, 16, 100, 3000], [2, 4, 7, 32], [2, 3, 5, 12]][dims - 1], dims)
    cells = (n, c, *[1] * dims)
    scale = 10 ** rng.uniform(-2.5, 1.5)
    dtype = [torch.float32] * 3 + [torch.float64, torch.float16, torch.bfloat16]
    dtype = torch.float32 if onnx or causes & set(ARITHMETIC) else dtype[rng.integers(6)]
    offset = 0.0
    if "one_pass_variance" in causes:
        offset = 10 ** rng.uniform(1.3, 3)
    if "folded_mean" in causes:
        offset = 10 ** rng.uniform(3, 4.5)
    if "overflow" in causes:
        scale, dtype = 10 ** rng.uniform(2, 3), torch.float16
    spread = 10 ** rng.uniform(-0.5, 0.5, cells)
    x = scale * (rng.standard_normal((n, c, *spatial)) * spread + rng.normal(offset, 1, cells))
    parameters = rng.uniform([0.5, -1, -1, 0.3], [2, 1, 1, 3], (c, 4)).T
    parameters[2:] *= [[scale], [scale**2]]
    # BatchNorm with its own γ and β is a fixed line per channel: the same as running statistics.
    axes = ["layer"] + ["batch"] * int(n > 1 and "affine" not in causes) + ["group"] * int(c > 3)
    return Trial(
        torch.from_numpy(x).to(dtype),
        causes,
        batched,
        float(rng.choice([1e-3, 1e-3, 1e-4, 1e-6, 1e-8, 2.5e-2])),
        str(rng.choice(axes)),
        [torch.float16, torch.bfloat16][rng.integers(2) if scale < 10 else 1],
        torch.from_numpy(parameters),
        onnx,
    )


def outcome(trial: Trial) -> tuple[str, bool]:
    """One of the `OUTCOMES`, and whether any cause exceeds rounding."""
    result, visible = trial.diagnosis(), trial.visible()
    named, present = set(result.causes), set(trial.causes)
    if trial.onnx:
        present.add("folded_mean")
    if trial.x.dtype.itemsize == 2 or "one_pass_variance" in present:  # Both round y or the mean.
        present.add("low_precision")
    wrong_eps = result.eps is not None and "eps" in named and abs(result.eps / trial.eps - 1) > 0.25
    if result.verdict == "explained":
        if not named <= present or wrong_eps:
            return "wrong", bool(visible)
        return "right" if visible <= named else "missed", bool(visible)
    if result.verdict == "ambiguous":
        # With one sample, either gives each group a free line, which hides other causes.
        free = {"affine", "running_stats"}
        if len(trial.x) == 1 and present & free and free <= named <= present | free:
            return "rightly ambiguous", bool(visible)
        if visible <= named:  # Any other doubt counts as a failure.
            return "needlessly ambiguous", bool(visible)
    return "missed", bool(visible)


def accuracy(seeds: range) -> None:
    tally: dict[str, Counter[str]] = {}
    below: Counter[str] = Counter()
    for seed in seeds:
        case = trial(seed)
        result, visible = outcome(case)
        if not visible:
            below[result] += 1
            continue
        kinds = [*sorted(case.causes), *["ONNX Runtime"] * case.onnx, "all"]
        for kind in kinds:
            tally.setdefault(kind, Counter())[result] += 1
    title = f"Diagnosis of {len(seeds):,} seeded cases: those whose effect exceeds rounding"
    heading(title, ["with", "cases", *OUTCOMES, "named rightly"])
    for kind in sorted(tally, key=lambda kind: (kind == "all", kind.lower())):
        counts = tally[kind]
        share = (counts["right"] + counts["rightly ambiguous"]) / counts.total()
        row([kind, counts.total(), *(counts[name] for name in OUTCOMES), f"{share:.1%}"])
    print(f"\nOf the {below.total()} others, {below['wrong']} were explained wrongly.")


def speed(shape: tuple[int, ...]) -> None:
    x = torch.randn(shape) * torch.rand(*shape[:2], 1, 1)
    last = F.instance_norm(x.movedim(-1, 1), eps=1e-3).movedim(1, -1)
    outputs = {
        "matches": F.instance_norm(x),
        "eps": F.instance_norm(x, eps=1e-3),
        "LayerNorm": F.layer_norm(x, shape[1:]),
        "y transposed, eps": F.instance_norm(x, eps=1e-3).movedim(1, -1).contiguous(),
        "last axis as channels, eps": last.contiguous(),
        "bfloat16": F.instance_norm(x.bfloat16()).float(),
        "unrelated": torch.randn(shape),
    }
    for name, y in outputs.items():
        calls = {"ours": lambda y=y: diagnose(x, y), "torch": lambda: F.instance_norm(x)}
        ours, theirs = milliseconds(calls).values()
        row([shape, name, ours, ours / theirs])


def main() -> None:
    accuracy(SEEDS)
    heading("Diagnosis of 16M values", ["shape", "y", "ms", "÷ F.instance_norm"])
    for shape in ((16, 64, 128, 128), (1, 4, 2048, 2048), (64, 1024, 16, 16)):
        speed(shape)
