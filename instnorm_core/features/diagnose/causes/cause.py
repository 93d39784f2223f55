"""What every cause provides."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from instnorm_core.features.diagnose.alignments import Alignment
from instnorm_core.features.diagnose.evidence import Evidence
from instnorm_core.features.diagnose.findings import Code, Finding, Findings
from instnorm_core.features.diagnose.formula import Formula
from instnorm_core.features.diagnose.pair import Imitation, Pair


class Cause:
    """A fault: its name, who is known for it, and the forms that it can take.

    A cause only proposes its forms, each with its words and its fix, through whichever of the four
    methods suit it. The search decides which of them fit.
    """

    name: ClassVar[str]
    known_for: ClassVar[str]

    def alignments(self, x: Tensor, y: Tensor, code: Code) -> Iterator[Alignment]:
        """Other ways to pair the values. x and y are as the user has them, with a batch axis."""
        yield from ()

    def formulas(self, formula: Formula, seen: Evidence) -> Iterator[Formula]:
        """Changes to `formula`, which holds those of the causes before this one."""
        yield from ()

    def imitations(self, pair: Pair) -> Iterator[Imitation]:
        """Whole outputs, where y is no line in x."""
        yield from ()

    def roundings(self, formula: Formula, seen: Evidence) -> Iterator[Findings]:
        """Accounts of what is left between y and a formula that fits it."""
        yield from ()

    def found(self, how: str, fix: str, known_for: str = "") -> Findings:
        return {self.name: Finding(how, known_for or self.known_for, fix)}

    def changed(self, formula: Formula, how: str, fix: str, **changes: Any) -> Formula:
        return replace(formula, findings=formula.findings | self.found(how, fix), **changes)
