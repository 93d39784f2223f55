"""A case's tensors and statistics, as files."""

import csv
import io
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from instnorm_core.kernels.formats import Array
from instnorm_core.measure.statistics import table
from instnorm_core.norm.case import Case

TENSORS_FILE = "instnorm-tensors.npz"

if TYPE_CHECKING:
    from pandas import DataFrame


def exportable(tensor: Tensor) -> Array:
    """A tensor as NumPy can hold it: bfloat16 becomes float32, exactly."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def npz_file(arrays: dict[str, Array]) -> io.BytesIO:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file


def tensors_file(case: Case) -> io.BytesIO:
    """The input, our output, each group's statistics, and the layer's settings."""
    mean, var = (part.reshape(case.layout.stats_shape) for part in case.stats)
    tensors = {"x": exportable(case.x), "y": exportable(case.y), "mean": mean, "var": var}
    return npz_file(tensors | {"eps": np.array(case.eps)} | case.parameters)


def statistics_file(case: Case) -> str:
    """A CSV row for every group."""
    return table(case).to_csv(index=False)


def csv_file(rows: "DataFrame") -> str:
    """A table whose text may be a user's, such as layer names, and has to stay text."""

    def inert(cell: object) -> object:
        # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@＝＋－＠"))
        return f"'{cell}" if is_formula else cell

    return rows.map(inert).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, na_rep="nan")
