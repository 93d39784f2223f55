"""Captures: making one from a torch model or an ONNX file, looking at it, and opening one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import TextIOBase
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from torch import nn

from instnorm_core.errors import InstNormError
from instnorm_core.markup import markdown_table, plain
from instnorm_core.models import capture_file, survey
from instnorm_core.models.figures import float16_chart, spread_chart
from instnorm_core.models.onnx_run import run_onnx
from instnorm_core.models.run import Call, Run
from instnorm_core.models.torch_run import NormChoice, run_torch
from instnorm_core.plotting.document import Document, Drawn
from instnorm_core.wording import count, listed

if TYPE_CHECKING:
    from pandas import DataFrame


class Capture(Run, Drawn):
    """The norm layers of one forward pass. `capture[name]` is one layer's `Call`."""

    def __getitem__(self, name: str) -> Call:
        for call in self.calls:
            if call.name == name:
                return call
        names = listed([call.name for call in self.calls])
        reason = self.left_out.get(name, f"Choose among {names}.")
        raise InstNormError(f"This capture has no layer {name!r}. {reason}")

    def __contains__(self, name: object) -> bool:
        return any(call.name == name for call in self.calls)

    def __iter__(self) -> Iterator[str]:
        return (call.name for call in self.calls)

    def __len__(self) -> int:
        return len(self.calls)

    def table(self) -> "DataFrame":
        """The Layers page's table, with a row for each call. docs/layers.md has its columns."""
        return survey.table([*map(survey.layer_row, self.calls)])

    def document(self) -> Document:
        """What a notebook draws."""
        rows = [*map(survey.layer_row, self.calls)]
        return Document(
            [
                f"**{survey.verdict(rows)}** {survey.float16_sentence(rows)}",
                [spread_chart(rows), float16_chart(rows)],
                markdown_table(survey.text_rows(rows)),
                plain(survey.left_out_sentence(self)),
            ]
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a safetensors file, unless `load_capture` would refuse to open it.

        Outputs that don't fit in the file's 2 GiB are left out, with a warning.

        Args:
            path: Where to write the file.
        """
        capture_file.write(self, path)

    def __repr__(self) -> str:
        held = [t for call in self.calls for t in (call.input, call.output) if t is not None]
        megabytes = sum(tensor.nbytes for tensor in (*held, *self.model_outputs)) / 2**20
        lines = [f"{count(len(self.calls), 'layer')}, {megabytes:,.1f} MiB"]
        lines += [f"  {call.name}: {call.layout}" for call in self.calls]
        return "\n".join(filter(None, [*lines, survey.left_out_sentence(self)]))


def capture(
    model: nn.Module | str | PathLike[str],
    example_input: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    layers: str | Iterable[str] | None = None,
    norms: NormChoice | Iterable[NormChoice] = (),
    providers: Sequence[Any] | None = None,
) -> Capture:
    """Run `model` once, and record the input, output and settings of each norm layer.

    A torch model runs in the mode that it is in. It and torch's random state are left as they were.

    Args:
        model: A module on any device, or the path of an ONNX file.
        example_input: The model's input. As in torch.export, a tuple is several inputs. An ONNX
            file also takes a dictionary of inputs by name.
        kwargs: The model's keyword inputs.
        layers: The layers to record, each by its name, a parent module's name, or a pattern
            such as "encoder.*.norm1". The default is all of them.
        norms: Hand-written norm modules to record beside InstanceNorm and GroupNorm, each by its
            class or as in `layers`. For an ONNX file, "BatchNormalization" adds those nodes.
        providers: ONNX Runtime's execution providers, for an ONNX file. The default is the CPU.
    """
    layers, norms = _as_list("*" if layers is None else layers), _as_list(norms)
    if not layers or not all(isinstance(pattern, str) for pattern in layers):
        raise InstNormError(
            f"layers takes one or more names, but got {repr(layers)[:80]}. "
            "Use names from model.named_modules(), or leave it out to capture every layer."
        )
    if wrong := [norm for norm in norms if not isinstance(norm, str | type)]:
        raise InstNormError(
            f"norms takes classes and names of modules, but got a {type(wrong[0]).__name__}. "
            "Pass the class itself, as in norms=[MyNorm]."
        )
    if isinstance(model, str | PathLike):
        chosen = _as_list(providers or ())
        run = run_onnx(Path(model), example_input, kwargs or {}, layers, norms, chosen)
    elif not isinstance(model, nn.Module):
        raise InstNormError(
            f"capture takes a torch.nn.Module or the path of an ONNX file, but got a "
            f"{type(model).__name__}. Build the model, load its weights into it, and pass that."
        )
    elif providers:
        raise InstNormError(
            "providers is for ONNX files, but the model is a torch module. Use model.to(device)."
        )
    else:
        inputs = example_input if type(example_input) is tuple else (example_input,)
        run = run_torch(model, inputs, kwargs or {}, layers, norms)
    if not run.calls:
        why = survey.left_out_sentence(run) or (
            "TorchScript and torch.export graphs have no layers: pass the original model."
        )
        raise InstNormError(
            f"A capture needs an instance norm or a group norm, but none ran. {why}"
        )
    return Capture(**vars(run))


def load_capture(file: str | PathLike[str] | BinaryIO) -> Capture:
    """Read a capture. Its header is checked before any tensor is read.

    Args:
        file: A path, or a binary file that is open for reading.
    """
    if not isinstance(file, str | PathLike):
        if isinstance(file, TextIOBase) or not hasattr(file, "seek"):
            raise InstNormError(
                f"load_capture takes a path or a binary file, but got a {type(file).__name__}. "
                "Pass the path that the capture was saved to."
            )
        return Capture(**vars(capture_file.read(file)))
    with capture_file.as_message(f"{file} can't be opened."):
        opened = Path(file).open("rb")  # noqa: SIM115
    with opened:
        return load_capture(opened)


def _as_list(given: Any) -> list[Any]:
    single = isinstance(given, str | nn.Module) or not isinstance(given, Iterable)
    return [given] if single else [*given]
