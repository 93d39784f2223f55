"""What is said about a cause, and the pieces of Python from which its fix is written."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from instnorm_core.norm.case import Case


class Finding(NamedTuple):
    """One cause in words. `fix` is Python that takes the place of the faulty step."""

    how: str
    known_for: str
    fix: str


def as_sentence(text: str) -> str:
    """With a full stop, and a capital unless it starts with a symbol such as x or ε."""
    first = text.split()[0]
    is_word = first == "a" or (first.isalpha() and len(first) > 1)
    return f"{text[0].upper() if is_word else text[0]}{text[1:]}."


Findings = dict[str, Finding]  # By the name of the cause.


@dataclass(frozen=True)
class Code:
    """Source text that suits the user's own layout and settings. `arrays` says that y was one."""

    case: Case
    arrays: bool

    @cached_property
    def channel_axes(self) -> tuple[int, int]:
        """Where the user's x has its channels, and where the other convention has them."""
        first = int(self.case.layout.batched)
        return (-1, first) if self.case.channels_last else (first, -1)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """The spatial axes of the user's x."""
        start = self.case.layout.batched + (not self.case.channels_last)
        return tuple(range(start, start + self.case.layout.dims))

    @cached_property
    def statistics(self) -> str:
        return f"var, mean = torch.var_mean(x, {self.axes}, correction=0, keepdim=True)"

    @cached_property
    def affine(self) -> str:
        """What follows a normalized tensor to scale and shift it as intended, if anything."""
        case, ones = self.case, [1] * self.case.layout.dims
        samples = [-1] * case.per_sample
        channels = case.layout.channels
        shape = (*samples, *ones, channels) if case.channels_last else (*samples, channels, *ones)
        names = (" * weight", case.layer.weight), (" + bias", case.layer.bias)
        return "".join(f"{term}.reshape{shape}" for term, values in names if values is not None)

    @cached_property
    def layer(self) -> str:
        """The whole layer as it was intended, in plain torch."""
        x, back = ("x", "") if self.case.layout.batched else ("x[None]", "[0]")
        if self.case.channels_last:
            x, back = f"{x}.movedim(-1, 1)", f".movedim(1, -1){back}"
        running = "running_mean, running_var, use_input_stats=False, " * bool(self.case.running)
        return f"y = F.instance_norm({x}, {running}eps={self.case.eps!r}){back}{self.affine}"

    def moved(self, tensor: str, source: int, destination: int) -> str:
        if self.arrays:
            return f"np.moveaxis({tensor}, {source}, {destination})"
        return f"{tensor}.movedim({source}, {destination})"

    def permuted(self, tensor: str, order: tuple[int, ...]) -> str:
        return f"{tensor}.{'transpose' if self.arrays else 'permute'}{order}"
