"""Calling somebody's function on designed inputs, and checking all that comes back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.designs import CONSTANT, DESIGNS, PROBE, Design
from instnorm_core.features.diagnose.diagnosis import Diagnosis, diagnosis
from instnorm_core.features.diagnose.gradients import cotangent, gradient_fault
from instnorm_core.features.diagnose.rounding import within_rounding
from instnorm_core.markup import code_block
from instnorm_core.norm.case import Case
from instnorm_core.norm.inputs import DTYPES, channels_first, checked_eps, dtype_name, float_tensor
from instnorm_core.norm.layer import Options
from instnorm_core.plotting.document import Document, Drawn
from instnorm_core.wording import count

Check = Literal["call", "input", "shape", "dtype", "values", "independence", "gradient"]
_MOST_CHANNELS = 4096
_MOST_PROBES = 8  # Inputs that are diagnosed before an open question is left open.


@dataclass(frozen=True)
class Failure:
    """The first check that one case failed. `function(*arguments)` reproduces it."""

    case: str
    check: Check
    message: str
    arguments: tuple[Any, ...] = field(repr=False)


@dataclass(frozen=True, repr=False)
class Verification(Drawn):
    """What `verify` found. It is true only if every case passed.

    `failures` go from the smallest input to the largest, with wrong gradients last. `diagnosis`
    says why the values are wrong. It is of the case in `diagnosed`, which may be a larger one.
    """

    cases: int
    gradients: int  # The cases whose gradients were checked.
    failures: tuple[Failure, ...]
    diagnosis: Diagnosis | None = None
    diagnosed: str = ""

    def __bool__(self) -> bool:
        return not self.failures

    @property
    def causes(self) -> tuple[str, ...]:
        return () if self.diagnosis is None else self.diagnosis.causes

    @property
    def summary(self) -> str:
        if not self.failures:
            gradients = f"Gradients were checked in {self.gradients}."
            unchecked = "No gradient was checked, since y has none."
            return f"All {self.cases} cases passed. {gradients if self.gradients else unchecked}"
        first = self.failures[0]
        lines = [f"{len(self.failures)} of {count(self.cases, 'case')} failed."]
        lines += [f"The smallest: {first.case}.", first.message]
        if self.diagnosed not in ("", first.case):
            lines.append(f"The cause shows best in another case: {self.diagnosed}.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary if self.diagnosis is None else f"{self.summary}\n{self.diagnosis!r}"

    def document(self) -> Document:
        details = [] if self.diagnosis is None else self.diagnosis.document()
        return Document([code_block(self.summary), *details])


def verify(
    function: Callable[..., Any],
    *,
    dims: int | Iterable[int] = (1, 2, 3),
    dtypes: Any = torch.float32,
    device: str | torch.device = "cpu",
    eps: float = 1e-5,
    channels_last: bool = False,
    numpy: bool = False,
    channels: int | None = None,
    affine: bool = False,
) -> Verification:
    """Check that `function` is an instance norm, on inputs designed to provoke the usual faults.

    Args:
        function: Called as `function(x)` with a batched x, and returns y.
        dims: The numbers of spatial axes that it supports, from 1, 2 and 3.
        dtypes: The dtypes that it supports: torch's, NumPy's or their names. One will do.
        device: Where its inputs should be.
        eps: The ε that it is meant to use.
        channels_last: Whether it takes x as (N, ..., C), and not as (N, C, ...).
        numpy: Whether it takes NumPy arrays in place of tensors.
        channels: The number of channels, if it supports only one.
        affine: Whether to call it as `function(x, weight, bias)`, with a γ and β for each channel.
    """
    axes, formats = _several(dims), [_dtype(dtype) for dtype in _several(dtypes)]
    _require(callable(function), "function must be callable", function)
    _require(axes and all(n in (1, 2, 3) for n in axes), "dims can hold 1, 2 and 3", dims)
    _require(formats, "dtypes needs at least one", dtypes)
    known = channels is None or channels in range(1, _MOST_CHANNELS + 1)
    _require(known, f"channels must be None, or from 1 to {_MOST_CHANNELS:,}", channels)
    as_arrays = torch.bfloat16 not in formats and str(device) == "cpu"
    _require(as_arrays or not numpy, "NumPy has no GPU and no bfloat16", (device, dtypes))
    options = Options(eps=checked_eps(eps), channels_last=channels_last)
    subject = _Subject(function, _device(device), options, numpy, channels, affine)
    designs = [design for design in DESIGNS if eps or design is not CONSTANT]
    runs = [_Run(subject, *case) for case in product(designs, axes, formats)]
    runs.sort(key=lambda run: prod(run.shape))
    failed = {run: failure for run in runs if (failure := run.failure())}
    # Wrong values make wrong gradients too, so those come last.
    failed = dict(sorted(failed.items(), key=lambda item: item[1].check == "gradient"))
    result = Verification(len(runs), sum(run.had_gradient for run in runs), (*failed.values(),))
    wrong = [run for run, failure in failed.items() if failure.check in ("shape", "values")]
    if not wrong or wrong[0] is not next(iter(failed)):
        return result
    # One sample or a few values may fit several causes, so a probe and larger inputs follow.
    larger = sorted(wrong[1:], key=lambda run: run.design is not PROBE)
    return _diagnosed(result, [wrong[0], *larger])


def _diagnosed(result: Verification, runs: list["_Run"]) -> Verification:
    """With the diagnosis of the first run that is explained, unless a probe shows other causes."""
    settled = False
    for run in runs[:_MOST_PROBES]:
        if settled and run.design is not PROBE:
            break
        with suppress(InstNormError):  # y's shape may be one that no order of axes gives.
            found = diagnosis(run.case, run.y, arrays=run.subject.numpy)
            explained = found.verdict == "explained"
            if settled:  # On a few values, one fault can give exactly what another would.
                better = explained and not set(found.causes) <= set(result.causes)
            else:
                better = explained or result.diagnosis is None or run.design is PROBE
            if better:
                result = replace(result, diagnosis=found, diagnosed=run.name)
            settled |= explained
    return result


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _require(holds: object, rule: str, got: object) -> None:
    if not holds:
        raise InstNormError(f"{rule}, but got {got!r}. Change that argument of verify.")


def _dtype(dtype: Any) -> torch.dtype:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    _require(name in DTYPES, f"dtypes can hold {', '.join(DTYPES)}", dtype)
    return DTYPES[name]


def _device(device: str | torch.device) -> torch.device:
    try:
        zero = torch.zeros(1, device=device)
        zero.item()  # The meta device makes tensors too, but has no values to check.
        return zero.device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InstNormError(
            f"device must be one that torch can use here, but got {device!r}: {error}"
        ) from None


@dataclass(frozen=True)
class _Subject:
    """The function, and what it is said to support."""

    function: Callable[..., Any]
    device: torch.device
    options: Options
    numpy: bool
    channels: int | None
    affine: bool


class _Run:
    """One case: a design with some spatial axes and a dtype. `x` is always channels-first."""

    def __init__(self, subject: _Subject, design: Design, dims: int, dtype: torch.dtype) -> None:
        self.subject, self.design = subject, design
        self.options, channels = subject.options.copy(), subject.channels or design.channels
        self.last, self.shape = self.options["channels_last"], design.shape(dims, channels)
        self.x = design.input(self.shape, self.options["eps"], dtype).to(subject.device)
        self.parameters: list[Tensor] = []
        if subject.affine:
            values = np.random.default_rng(0).uniform((0.5, -1), (2, 1), (channels, 2)).T.copy()
            values[0, 1::3] *= -1
            weight, bias = self.parameters = [*torch.from_numpy(values).to(self.x)]
            self.options |= Options(weight=weight, bias=bias)
        self.name = f"{design.name}, {dtype_name(dtype)} {tuple(self.given(self.x).shape)}"
        self.y = self.x  # Until the function has been called.
        self.had_gradient = False

    @property
    def case(self) -> Case:
        return Case.of(self.given(self.x), **self.options)

    def given(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1) if self.last else x

    def arguments(self, x: Tensor) -> tuple[Any, ...]:
        """Fresh copies, since the function may write to them."""
        tensors = (
            self.design.stored(x, self.last),
            *map(torch.clone, self.parameters),
        )
        return tuple(tensor.numpy() for tensor in tensors) if self.subject.numpy else tensors

    def failure(self) -> Failure | None:
        try:
            check, message = next(self._faults(), (None, ""))
        except _Raised as raised:
            check, message = "call", str(raised)
        return check and Failure(self.name, check, message, self.arguments(self.x))

    def _faults(self) -> Iterator[tuple[Check, str]]:
        x, arguments = self.given(self.x), self.arguments(self.x)
        self.y = y = _call(self.subject.function, arguments).detach().clone()
        names = ("x", "weight", "bias")
        for name, after, before in zip(names, arguments, (x, *self.parameters), strict=False):
            if not float_tensor(after).equal(before):
                yield "input", f"The function changed {name}. Work on a copy, not in place."
        if y.shape != x.shape:
            yield "shape", f"y has shape {tuple(y.shape)}, and should have x's."
        if not within_rounding(x, y, **self.options):
            yield "values", "y is further from the right values than rounding explains."
        if y.dtype != x.dtype:
            yield "dtype", f"y is {dtype_name(y.dtype)}, and should have x's dtype. Cast it back."
        if len(x) > 1 and self.design is PROBE:
            others = torch.cat([self.x[:1], 50 * self.x[1:].flip(-1) + 100])
            first = _call(self.subject.function, self.arguments(others))[:1]
            if not within_rounding(x[:1], first, **self.options):
                yield "independence", "Sample 0's output changed when the other samples did."
        if self.design.gradient and not self.subject.numpy and (fault := self._gradient_fault()):
            yield "gradient", fault

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _gradient_fault(self) -> str:
        leaves = [tensor.detach().requires_grad_() for tensor in self.arguments(self.x)]
        try:
            y = _call(self.subject.function, leaves)
        except _Raised:
            return ""  # It took the same values just now, so it only refuses to be differentiated.
        if not y.requires_grad:
            return ""
        self.had_gradient, case = True, self.case
        upstream = cotangent(case)
        try:
            found = torch.autograd.grad(y, leaves, self.given(upstream), allow_unused=True)
        except Exception as error:
            return f"The backward pass raised {type(error).__name__}: {error}"
        of_x = found[0]
        if of_x is not None and self.last:
            of_x = channels_first(of_x, batched=True)
        return gradient_fault(case, upstream, [of_x, *found[1:]])


class _Raised(Exception):
    """The user's function raised, or returned something other than a tensor of floats."""


def _call(function: Callable[..., Any], arguments: Iterable[Any]) -> Tensor:
    """What the function returns, as a tensor."""
    try:
        y = function(*arguments)
    except Exception as error:
        raise _Raised(f"The function raised {type(error).__name__}: {error}") from error
    try:
        return float_tensor(y)
    except InstNormError:
        kind = getattr(y, "dtype", type(y).__name__)
        raise _Raised(
            f"The function returned {kind}, not an array or a tensor of floats."
        ) from None
