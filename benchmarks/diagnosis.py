"""How often `diagnose` names the right causes and `verify` catches them, and how long they take.

docs/diagnose.md explains the scoring.
"""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.faults import ARITHMETIC, Implementation, Trial, trial
from benchmarks.timing import heading, milliseconds, row
from instnorm_core import diagnose, verify
from instnorm_core.measure.tolerance import TOLERANCES

if TYPE_CHECKING:
    from instnorm_core.features.diagnose.diagnosis import Diagnosis

SEEDS = range(38_000_000, 38_010_000)  # Held out. Debug and tune on seeds under 100,000.
ABOVE_ROUNDING = 4  # Times the rounding of the format that the output was computed in.
OUTCOMES = ("right", "rightly ambiguous", "needlessly ambiguous", "missed", "wrong")
ROUNDING = {"low_precision", "folded_mean"}


def diagnosis(case: Trial) -> "Diagnosis":
    x, y = case.x, case.norm(case.x, case.weight, case.bias)
    x, y = (x, y) if case.batched else (x[0], y[0])
    return diagnose(x, y, batched=case.batched, weight=case.weight, bias=case.bias)


def visible(case: Trial) -> set[str]:
    """The faults whose effect exceeds rounding."""
    norm, x = case.norm, case.x
    exact = replace(norm.without(*ARITHMETIC), precision=torch.float64)
    seen = {"channels_last"} & norm.faults.keys()
    for cause in norm.faults.keys() - seen:
        if cause in ARITHMETIC:
            rest = replace(norm.without(cause), precision=torch.float64)
            shows = _differs(case, norm, rest, x.dtype, 0, ABOVE_ROUNDING)
        else:  # Measured without the arithmetic's noise, and against it and a rounded mean.
            dtype = max(x.dtype, norm.working, key=lambda d: torch.finfo(d).eps)
            noise = (_rows(case, norm) - _rows(case, exact)).abs().nan_to_num(np.inf)
            var, mean = torch.var_mean(x.flatten(2).double(), 2, correction=0, keepdim=True)
            gain = 1 if case.weight is None else case.weight.double()[:, None]
            rounded_mean = torch.finfo(dtype).eps * gain * mean.abs() / (var + 1e-5).sqrt()
            noise = noise.amax(2, keepdim=True) + rounded_mean
            shows = _differs(case, exact, exact.without(cause), dtype, noise, ABOVE_ROUNDING)
        seen |= {cause} if shows else set()
    return seen


def _rows(case: Trial, norm: Implementation) -> Tensor:
    return norm.channels_first(case.x, case.weight, case.bias).flatten(2).double()


def _differs(case, norm, other, dtype: torch.dtype, noise: Tensor | float, times: float) -> bool:
    y, expected = _rows(case, norm), _rows(case, other)
    rtol, atol = TOLERANCES[dtype]
    allowed = times * (atol + rtol * expected.abs().clamp(min=1) + noise)
    return not ((y - expected).abs() <= allowed).all()


def _twins(case: Trial) -> set[str]:
    """Causes that give this very output, so that no method could tell which was at work."""
    norm = case.norm
    # With one sample, either gives each group a line of its own.
    if len(case.x) == 1 and (
        norm.faults.get("affine") == "its own" or "running_stats" in norm.faults
    ):
        return {"affine", "running_stats"}
    # ε as a floor under the variance does nothing to groups above it, and nor does a tiny ε.
    if "eps" in norm.faults or norm.faults.get("formula") == "floor":
        rest = norm.without("eps", "formula")
        twins = (replace(rest, faults=rest.faults | f) for f in ({"eps": 0}, {"formula": "floor"}))
        if not any(_differs(case, norm, twin, case.x.dtype, 0, 1) for twin in twins):
            return {"eps", "formula"}
    return set()


def outcome(case: Trial) -> tuple[str, bool]:
    """One of the `OUTCOMES`, and whether any fault exceeds rounding."""
    result, shown, faults = diagnosis(case), visible(case), case.norm.faults
    named = set(result.causes)
    if case.kind == "correct":  # Even as one of several rivals, a structural cause is wrong.
        quiet = "missed" if result.verdict == "unexplained" else "right"
        return quiet if named <= ROUNDING else "wrong", False
    # Every implementation rounds, and ONNX Runtime folds the mean.
    present = {*faults, "low_precision", *(ROUNDING if case.norm.backend or not shown else ())}
    if result.verdict == "explained":
        wrong_eps = "eps" in named & present and result.eps is not None
        wrong_eps = wrong_eps and abs(result.eps / faults["eps"] - 1) > 0.25
        only_rounding = shown - ARITHMETIC and not named & faults.keys()
        if not named <= present or wrong_eps or only_rounding:
            return "wrong", bool(shown)
        return "right" if shown <= named else "missed", bool(shown)
    if case.kind == "unlisted":
        return "right", bool(shown)
    if result.verdict == "ambiguous":
        if (twins := _twins(case)) and twins <= named <= present | twins:
            return "rightly ambiguous", bool(shown)
        if shown <= named:  # Any other doubt counts as a failure.
            return "needlessly ambiguous", bool(shown)
    return "missed", bool(shown)


def accuracy(seeds: range) -> None:
    tally: dict[str, Counter[str]] = {}
    wrong = []
    for seed in seeds:
        case = trial(seed)
        result, shows = outcome(case)
        wrong += [seed] * (result == "wrong")
        if case.kind == "correct":
            kinds = [f"~correct: {case.norm.backend}"]
        elif not shows:
            kinds = ["~faults within rounding"]
        elif case.kind == "unlisted":
            kinds = ["~unlisted faults"]
        else:
            kinds = [*case.norm.faults, "~all listed faults"]
        for kind in kinds:
            tally.setdefault(kind, Counter())[result] += 1
    heading(
        f"Diagnosis of {len(seeds):,} seeded cases", ["with", "cases", *OUTCOMES, "share right"]
    )
    for kind, counts in sorted(tally.items()):
        share = (counts["right"] + counts["rightly ambiguous"]) / counts.total()
        row([kind.lstrip("~"), counts.total(), *(counts[o] for o in OUTCOMES), f"{share:.1%}"])
    print(f"\nWrong confident causes in all: {len(wrong)}, at seeds {wrong}.")


def verification(seeds: range) -> None:
    """`verify` on each case's implementation, with that case's dtype and number of axes."""
    tally: dict[str, Counter[bool]] = {}
    for seed in seeds:
        case = trial(seed)
        faults = visible(case)
        if case.kind != "correct" and not faults:
            continue
        options = {"dims": case.x.ndim - 2, "dtypes": case.x.dtype, "channels": case.x.shape[1]}
        affine = case.weight is not None
        norm = case.norm if affine else lambda x, norm=case.norm: norm(x, None, None)
        passed = bool(verify(norm, affine=affine, **options))
        # A folded mean is what torch itself does, so it counts as rounding here.
        kind = "folded_mean alone" if faults == {"folded_mean"} else case.kind
        tally.setdefault(kind, Counter())[passed] += 1
    heading(f"verify on {len(seeds):,} seeded cases", ["implementation", "fails", "passes"])
    for kind, counts in sorted(tally.items()):
        row([kind, counts[False], counts[True]])
    print(
        f"\nOn torch: {milliseconds({'verify': lambda: verify(F.instance_norm)})['verify']:.0f} ms"
    )


def speed(shape: tuple[int, ...]) -> None:
    x = torch.randn(shape) * torch.rand(*shape[:2], 1, 1)
    last = F.instance_norm(x.movedim(-1, 1), eps=1e-3).movedim(1, -1)
    outputs = {
        "matches": lambda: F.instance_norm(x),
        "eps": lambda: F.instance_norm(x, eps=1e-3),
        "LayerNorm": lambda: F.layer_norm(x, shape[1:]),
        "y transposed, eps": lambda: F.instance_norm(x, eps=1e-3).movedim(1, -1).contiguous(),
        "last axis as channels, eps": last.contiguous,
        "bfloat16": lambda: F.instance_norm(x.bfloat16()).float(),
        "unrelated": lambda: torch.randn(shape),
    }
    for cause, form in (
        *(("affine", "its own"), ("padding", "padded"), ("tiles", "halves")),
        *(("unwritten", "values"), ("memory_order", "read"), ("memory_order", "transposed")),
        *(("activation", "gelu"), ("quantized", "output")),
    ):
        norm = Implementation({cause: form}, precision=torch.float32)
        outputs[f"{cause}: {form}"] = lambda norm=norm: norm(x)
    for name, output in outputs.items():
        y = output()
        calls = {"ours": lambda y=y: diagnose(x, y), "torch": lambda: F.instance_norm(x)}
        ours, theirs = milliseconds(calls).values()
        row([shape, name, ours, ours / theirs])


def main() -> None:
    accuracy(SEEDS)
    verification(SEEDS[:1000])
    heading("Diagnosis of 16M values", ["shape", "y", "ms", "÷ F.instance_norm"])
    for shape in ((16, 64, 128, 128), (1, 4, 2048, 2048), (64, 1024, 16, 16)):
        speed(shape)
