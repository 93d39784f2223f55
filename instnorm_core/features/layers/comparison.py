"""The first layer at which two runs of a model part, and why."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from instnorm_core.errors import InstNormError
from instnorm_core.features.layers.errors import relative_error
from instnorm_core.features.layers.judging import MOST_GROWTH, Drift, judge
from instnorm_core.features.layers.pairing import Pair, pair_layers
from instnorm_core.features.layers.result import RunComparison
from instnorm_core.models.run import Run
from instnorm_core.norm.inputs import coarsest
from instnorm_core.wording import count

Progress = Callable[[int, int], object]

_QUIET_SECONDS = 1  # A comparison that is done by then prints no progress.


def compare_runs(expected: Run, got: Run, *, progress: Progress | None = None) -> RunComparison:
    """Find the first norm layer at which two runs of a model part, and the cause.

    Args:
        expected: A capture of the run that is right.
        got: A capture of the run in question, on the same input, or on a part of it or a padded
            one. Its layers may have other names.
        progress: Called with the number of layers done and their total. By default, a comparison
            that takes over a second shows its progress on stderr.
    """
    for name, given in ("expected", expected), ("got", got):
        if not isinstance(given, Run):
            raise InstNormError(
                f"{name} must be a capture, but is a {type(given).__name__}. Pass the result of "
                "capture(model, x) or load_capture(path)."
            )
    if not (progress is None or callable(progress)):
        raise InstNormError(
            f"progress must be a function, but is a {type(progress).__name__}. Pass one that takes "
            "the number of layers done and their total, or leave it out."
        )
    if not (pairs := pair_layers(expected.calls, got.calls)):
        raise InstNormError(
            "A comparison needs layers that both runs have, but none can be paired. The expected "
            f"run has {_summary(expected)}, and the other has {_summary(got)}. Capture the same "
            "layers of the same model, with the same batch size."
        )
    dtypes = (call.input.dtype for call in (*expected.calls, *got.calls))
    drift = Drift(coarsest(expected.precision, got.precision, *dtypes))
    output_error, unpaired_outputs = None, 0
    if expected.model_outputs and got.model_outputs and all(pair.same_size for pair in pairs):
        output_error, unpaired_outputs = _output_error(expected.model_outputs, got.model_outputs)
    progress, layers, parted = progress or _printed_progress(), [], False
    for done, pair in enumerate(pairs):
        progress(done, len(pairs))
        layer = judge(pair, None if parted else drift, drift.precision)
        # A module may hold steps that the other run takes after its norm, such as AdaIN's style.
        # Then the difference is gone by the next layer.
        if layer.where == "inside" and layer.may_do_more:
            remaining = _input_error(pairs[done + 1]) if done + 1 < len(pairs) else output_error
            if remaining is not None and remaining < min(drift.allowed, layer.own / MOST_GROWTH):
                layer = replace(layer, where=None, causes=(), own=math.nan, output=math.nan)
        layers.append(layer)
        parted |= layer.where is not None
        passed_on = layer.inherited if math.isnan(layer.output) else layer.output
        if layer.same_size:
            drift = Drift(drift.precision, max(drift.largest, passed_on))
    progress(len(pairs), len(pairs))
    ours, theirs = {pair.expected for pair in pairs}, {pair.got for pair in pairs}
    return RunComparison(
        tuple(layers),
        tuple(call.name for call in expected.calls if call not in ours),
        tuple(call.name for call in got.calls if call not in theirs),
        output_error,
        unpaired_outputs,
        not all(y.isfinite().all() for y in (*expected.model_outputs, *got.model_outputs)),
        drift,
    )


def _input_error(pair: Pair) -> float | None:
    inputs = (call.channels_first(call.input) for call in (pair.expected, pair.got))
    return relative_error(*inputs) if pair.same_size else None


def _output_error(expected: tuple[Tensor, ...], got: tuple[Tensor, ...]) -> tuple[float, int]:
    """The largest error among the models' outputs, and how many have no partner.

    Outputs pair by order and shape, since an export may return only some of them.
    """
    left, found = list(got), []
    for output in expected:
        shapes = [other.squeeze().shape for other in left]
        if output.squeeze().shape in shapes:
            found.append(relative_error(output, left.pop(shapes.index(output.squeeze().shape))))
    missing = len(expected) - len(found)
    return math.inf if left and missing else max(found), len(left) + missing


def _printed_progress() -> Progress:
    start, shown = time.monotonic(), False

    def show(done: int, total: int) -> None:
        nonlocal shown
        shown |= done < total and time.monotonic() - start > _QUIET_SECONDS
        if shown:
            end = "\n" * (done == total)
            print(f"\rCompared {done:,} of {total:,} layers", end=end, file=sys.stderr, flush=True)

    return show


def _summary(run: Run) -> str:
    return f"{count(len(run.calls), 'layer')}, the first on {run.calls[0].layout}"
