"""A small style-transfer network whose styles differ only in the instance norms' γ and β.

This is conditional instance normalization (Dumoulin, Kudlur and Shlens, 2017).
scripts/train_style.py made the weights.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn import functional

from instnorm_core.errors import InstNormError

# Each style's key and the painting's credit. The weights hold γ and β in this order.
STYLES = {
    "starry-night": "Vincent van Gogh, The Starry Night, 1889",
    "great-wave": "Katsushika Hokusai, The Great Wave off Kanagawa, about 1831",
    "scream": "Edvard Munch, The Scream, 1893",
    "composition-vii": "Wassily Kandinsky, Composition VII, 1913",
}
WEIGHTS = Path(__file__).with_suffix(".safetensors")


def _conv(inputs: int, outputs: int, stride: int = 1, *, bias: bool = False) -> nn.Conv2d:
    # Padding with zeros would turn a change of brightness into an edge, which no norm removes.
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, padding_mode="replicate", bias=bias)


class _Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = _conv(inputs, outputs, stride)
        self.norm = nn.InstanceNorm2d(outputs, affine=True)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.norm(self.conv(x)))


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = _conv(channels, channels)
        self.norm1 = nn.InstanceNorm2d(channels, affine=True)
        self.conv2 = _conv(channels, channels)
        self.norm2 = nn.InstanceNorm2d(channels, affine=True)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.norm2(self.conv2(torch.relu(self.norm1(self.conv1(x)))))
        return x + change


class StyleNetwork(nn.Module):
    """The untrained layers. `style_network` gives them their weights."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _Stage(3, 16)
        self.down1 = _Stage(16, 32, stride=2)
        self.down2 = _Stage(32, 64, stride=2)
        self.res1 = _Residual(64)
        self.res2 = _Residual(64)
        self.res3 = _Residual(64)
        self.up1 = _Stage(64, 32)
        self.up2 = _Stage(32, 16)
        self.to_rgb = _conv(16, 3, bias=True)

    def forward(self, photos: Tensor) -> Tensor:
        """Paint photos. The result has their shape, and values from 0 to 1.

        Args:
            photos: RGB values from 0 to 1, of shape (N, 3, H, W).
        """
        x = self.down2(self.down1(self.stem(photos)))
        x = self.res3(self.res2(self.res1(x)))
        x = self.up1(functional.interpolate(x, scale_factor=2.0))
        x = self.up2(functional.interpolate(x, scale_factor=2.0))
        # The strides round each side up to a multiple of four.
        return torch.sigmoid(self.to_rgb(x))[..., : photos.shape[-2], : photos.shape[-1]]


def style_network(mix: Mapping[str, float]) -> StyleNetwork:
    """Build a fresh trained network, in eval mode, whose γ and β are a mix of the styles'.

    Args:
        mix: The amount of each style, by its key in `STYLES`. A missing style counts as 0, and
            the amounts are divided by their sum.
    """
    total = sum(mix.values())
    if mix.keys() - STYLES.keys() or not 0 < total < math.inf or min(mix.values()) < 0:
        raise InstNormError(
            f"A mix needs finite amounts of 0 or more for styles among {', '.join(STYLES)}, but "
            f"got {dict(mix)}. Give at least one of these styles an amount above 0."
        )
    shares = torch.tensor([mix.get(style, 0) / total for style in STYLES], dtype=torch.float32)
    weights = {
        name: shares @ tensor if ".norm" in name else tensor
        for name, tensor in load(WEIGHTS.read_bytes()).items()
    }
    with torch.device("meta"):  # Skips initialization, which draws from the global generator.
        network = StyleNetwork()
    network.load_state_dict(weights, assign=True)
    return network.eval()
