"""The γ and β of a mix of styles: all that differs between styles."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from instnorm_core.features.style.painter import Mix, norm_layers
from instnorm_core.kernels.formats import Array, as_floats
from instnorm_core.models.style_network import style_network


@dataclass(frozen=True)
class Parameters:
    """`weight` and `bias` have a row for each norm layer. NaN fills the rows of narrow layers."""

    layers: list[str]
    weight: Array
    bias: Array
    total: int  # Of the whole network.

    @property
    def sentence(self) -> str:
        own = 2 * np.count_nonzero(~np.isnan(self.weight))
        return (
            f"A style is only the **γ and β** of {len(self.layers)} instance norms: **{own:,}** "
            f"numbers, or **{own / self.total:.2%}** of the network's {self.total:,}."
        )


def parameters(mix: Mix) -> Parameters:
    """What the network's norm layers hold when it paints in `mix`."""
    network = style_network(mix)
    norms = norm_layers(network)
    widest = max(norm.num_features for norm in norms.values())

    def row(values: Tensor) -> Array:
        return np.pad(as_floats(values), (0, widest - len(values)), constant_values=np.nan)

    weight, bias = np.stack([[row(norm.weight), row(norm.bias)] for norm in norms.values()], 1)
    return Parameters(list(norms), weight, bias, sum(p.numel() for p in network.parameters()))
