"""The textbook formula in float64 NumPy. It shares no code with the kernels that it checks."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def reference(
    x: ArrayLike,
    *,
    batched: bool = True,
    eps: float = 1e-5,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """y = weight * (x - mean) / sqrt(var + eps) + bias, over each channel of each sample."""
    x = np.asarray(x, dtype=np.float64)
    groups = x.reshape(*x.shape[: 2 if batched else 1], -1)
    with np.errstate(invalid="ignore"):  # A NaN or an infinity makes its whole group NaN.
        centred = groups - groups.mean(axis=-1, keepdims=True)
        centred -= centred.mean(axis=-1, keepdims=True)  # Removes the first mean's rounding error.
        var = (centred**2).mean(axis=-1, keepdims=True)
        y = np.where(var + eps == 0, 0.0, centred / np.sqrt(var + eps))
    if weight is not None:
        y *= np.asarray(weight, dtype=np.float64)[..., None]
    if bias is not None:
        y += np.asarray(bias, dtype=np.float64)[..., None]
    return y.reshape(x.shape)
