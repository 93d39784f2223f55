"""A small untrained network, with the faults that real ones have built in on purpose."""

from functools import cache

import torch
from torch import Tensor, nn

from instnorm_core.data.photos import CREDITS, fit, sample_photo
from instnorm_core.models.capture import capture
from instnorm_core.models.capture_file import Capture

_PHOTO, _SIDE = "astronaut", 128
DEMO_CREDIT = f"The photo is the {_PHOTO} ({CREDITS[_PHOTO]})."


class _Block(nn.Module):
    """A convolution with random weights, InstanceNorm and ReLU."""

    def __init__(
        self,
        generator: torch.Generator,
        channels: tuple[int, int],
        *,
        stride: int = 1,
        gain: float = 1.0,
        tracked: bool = False,
    ) -> None:
        super().__init__()
        inputs, outputs = channels
        self.stride = stride
        weight = torch.randn(outputs, inputs, 3, 3, generator=generator)
        self.weight = nn.Parameter(weight * gain / (9 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.norm = nn.InstanceNorm2d(outputs, affine=True, track_running_stats=tracked)
        with torch.no_grad():
            self.norm.weight.uniform_(0.7, 1.3, generator=generator)
            self.norm.bias.uniform_(-0.2, 0.2, generator=generator)

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.pad(x, (1, 1, 1, 1), mode="reflect")
        return torch.relu(self.norm(nn.functional.conv2d(x, self.weight, self.bias, self.stride)))


def demo_network() -> nn.Module:
    """An encoder for photos in 0 to 255, in eval mode."""
    generator = torch.Generator().manual_seed(0)
    blocks = {
        "stem": _Block(generator, (3, 8)),  # Pixels this large overflow float16 when squared.
        "down": _Block(generator, (8, 16), stride=2),
        "pruned": _Block(generator, (16, 16)),
        "shared": (shared := _Block(generator, (16, 16))),
        "shared_again": shared,
        "faint": _Block(generator, (16, 24), stride=2, gain=0.006),
        "biased": _Block(generator, (24, 24)),
        "tracked": _Block(generator, (24, 12), tracked=True),
    }
    with torch.no_grad():
        blocks["pruned"].weight[1::4] = 0
        blocks["biased"].bias[:] = 200
        blocks["tracked"].get_buffer("norm.running_mean").uniform_(-0.5, 0.5, generator=generator)
        blocks["tracked"].get_buffer("norm.running_var").uniform_(0.2, 0.6, generator=generator)
    network = nn.Sequential()
    for name, block in blocks.items():
        network.add_module(name, block)
    return network.eval()


@cache
def demo_capture() -> Capture:
    """The network's layers on a sample photo. It is shared: don't write to it."""
    return capture(demo_network(), fit(sample_photo(_PHOTO), _SIDE, _SIDE)[None] * 255)
