"""Train the style network, and write its weights beside its module.

This needs `pip install huggingface_hub`, and downloads VGG16 for the losses. It is quick only on a
processor with bfloat16 instructions. The shipped weights are those that this command saved at step
4750, where it was stopped:

    OMP_NUM_THREADS=1 python scripts/train_style.py photos --steps 5000

The folder held 16 photos, and none of the dashboard's samples:

- From nature/ in Debian's mate-backgrounds 1.26.0: Aqua.jpg, Dune.jpg, Garden.jpg, GreenMeadow.jpg,
  LadyBird.jpg, RainDrops.jpg, Storm.jpg, TwoWings.jpg, Wood.jpg and YellowFlower.jpg.
- From scikit-image: camera.png, coins.png, motorcycle_left.png and motorcycle_right.png.
- From scikit-learn: china.jpg and flower.jpg.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from instnorm_core.models.style_network import STYLES, WEIGHTS, StyleNetwork

PAINTINGS = WEIGHTS.parents[1] / "data" / "pictures"
PAINTING_SIDE = 384  # The shorter side, which sets the size of the brush strokes.
# Two styles learn from a part (rows, columns): the wave without its empty sky, and The Scream
# without its dark foreground and the stripe down its edge.
DETAILS = {"great-wave": np.s_[:, 50:, :440], "scream": np.s_[:, :380, :360]}
PHOTO_SIDES = (128, 176, 240, 320)  # Each photo is seen at these shorter sides.
CROP = 120  # The network paints squares of this side.
WINDOW = 104  # The loss sees this much of each, at a random place, so a frame or grid can't pay.

# VGG16's convolutions up to conv4_1, by their index in the checkpoint.
VGG_LAYERS = {"1_1": 0, "1_2": 2, "2_1": 5, "2_2": 7, "3_1": 10, "3_2": 12, "3_3": 14, "4_1": 17}
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)

# Chosen by eye: more weight on style gives bolder strokes, and a fainter subject.
STYLE_WEIGHTS = {"1_1": 0.5, "2_1": 1.2, "3_1": 1.5, "4_1": 1.3}
CONTENT_LAYER = "3_2"
CONTENT_WEIGHT = 0.9
PALETTE_WEIGHT = 1.0
SHADING_WEIGHT = 0.5

# The peak learning rates, which fall to 0 in a straight line.
KERNEL_RATE = 0.015
NORM_RATE = 0.015


class ConditionalNorm(nn.Module):
    """An instance norm that gives sample i of the batch the γ and β of style i."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(len(STYLES), channels))
        self.bias = nn.Parameter(torch.zeros(len(STYLES), channels))

    def forward(self, x: Tensor) -> Tensor:
        # Batch norm on one sample is instance norm, and is much faster on channels-last tensors.
        samples = zip(x.split(1), self.weight, self.bias, strict=True)
        return torch.cat([functional.batch_norm(s, None, None, g, b, True) for s, g, b in samples])


class Vgg:
    """The first layers of VGG16, whose features the losses compare."""

    def __init__(self) -> None:
        weights = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
        self.layers = {
            name: (
                channels_last(weights[f"features.{index}.weight"].bfloat16()),
                weights[f"features.{index}.bias"].bfloat16(),
            )
            for name, index in VGG_LAYERS.items()
        }

    def __call__(self, pictures: Tensor, last: str = "4_1") -> dict[str, Tensor]:
        x = channels_last(((pictures - IMAGENET_MEAN) / IMAGENET_STD).bfloat16())
        features: dict[str, Tensor] = {}
        for name, (kernel, bias) in self.layers.items():
            if features and name.endswith("_1"):
                x = functional.max_pool2d(x, 2)
            x = features[name] = functional.conv2d(x, kernel, bias, padding=1).relu_()
            if name == last:
                break
        return features


class Gaussian:
    """The mean and covariance of a painting's features at one layer."""

    def __init__(self, features: Tensor) -> None:
        rows = as_rows(features).float()
        self.mean = rows.mean(0)
        variances, axes = torch.linalg.eigh(rows.T.cov())
        self.root = axes * variances.clamp(min=0).sqrt()
        self.variance = variances.sum()

    def distance(self, features: Tensor) -> Tensor:
        """The squared Wasserstein distance to `features`, relative to the painting's variance.

        It keeps the contrast and the rare colours that a loss on Gram matrices washes out.
        """
        rows = as_rows(features)
        mean = rows.mean(0)
        rows = rows - mean
        if len(rows) > len(mean):
            covariance = (rows.T @ rows).float() / len(rows)
            variance, product = covariance.trace(), self.root.T @ covariance @ self.root
        else:  # The same eigenvalues, from a smaller matrix.
            rows = rows.float() / len(rows) ** 0.5
            projected = rows @ self.root
            variance, product = rows.square().sum(), projected @ projected.T
        overlap = torch.linalg.eigvalsh(product / self.variance**2).clamp(min=1e-9).sqrt().sum()
        return 1 + ((mean - self.mean).square().sum() + variance) / self.variance - 2 * overlap


class Style:
    """What the losses need to know about one painting."""

    def __init__(self, key: str, vgg: Vgg) -> None:
        self.painting = read(PAINTINGS / f"{key}.jpg", PAINTING_SIDE)[DETAILS.get(key, ...)]
        # Windows like those of training, so that VGG's padding weighs the same on both sides.
        windows = self.painting.unfold(1, WINDOW, WINDOW // 3).unfold(2, WINDOW, WINDOW // 3)
        features = vgg(windows.flatten(1, 2).transpose(0, 1))
        self.gaussians = {layer: Gaussian(features[layer]) for layer in STYLE_WEIGHTS}

    def texture_loss(self, features: dict[str, Tensor]) -> Tensor:
        return sum(w * self.gaussians[n].distance(features[n]) for n, w in STYLE_WEIGHTS.items())

    def palette_loss(self, picture: Tensor, samples: int = 1024, directions: int = 16) -> Tensor:
        """The sliced Wasserstein distance between the picture's colours and the painting's."""
        axes = functional.normalize(torch.randn(directions, 3))
        ours, theirs = (
            (axes @ pixels[:, torch.randint(pixels.shape[1], (samples,))]).sort().values
            for pixels in (picture.flatten(1), self.painting.flatten(1))
        )
        return relative_error(ours, theirs, theirs.var(1).mean())


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def as_rows(features: Tensor) -> Tensor:
    return features.movedim(-3, -1).flatten(0, -2)


def relative_error(ours: Tensor, theirs: Tensor, scale: Tensor) -> Tensor:
    return functional.mse_loss(ours.float(), theirs.float()) / scale


def read(path: Path, side: int) -> Tensor:
    with Image.open(path) as image:
        resized = ImageOps.cover(image.convert("RGB"), (side, side), Image.Resampling.LANCZOS)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1) / 255


def random_square(pictures: Tensor, side: int) -> Tensor:
    top, left = (int(torch.randint(size - side + 1, ())) for size in pictures.shape[-2:])
    return pictures[..., top : top + side, left : left + side]


def random_crop(photos: list[Tensor]) -> Tensor:
    """A square of one photo. Mirroring and swapping colours make a few photos go further."""
    crop = random_square(photos[int(torch.randint(len(photos), ()))], CROP)
    if torch.rand(()) < 0.5:
        crop = crop.flip(-1)
    return crop[torch.randperm(3)] if torch.rand(()) < 0.5 else crop


def shading_loss(painted: Tensor, photos: Tensor) -> Tensor:
    """One minus the correlation of coarse brightness: what is dark in the photo stays dark."""
    ours, theirs = (functional.avg_pool2d(x, 4).mean(1).flatten(1) for x in (painted, photos))
    ours, theirs = (x - x.mean(1, keepdim=True) for x in (ours, theirs))
    return 1 - functional.cosine_similarity(ours, theirs).mean()


def losses(network: nn.Module, crops: Tensor, styles: list[Style], vgg: Vgg) -> dict[str, Tensor]:
    """The weighted losses of painting crop i in style i."""
    with torch.autocast("cpu", torch.bfloat16):
        painted = network(channels_last(crops))
    painted, crops = random_square(torch.stack([painted.float(), crops]), WINDOW)
    crops = crops.detach()
    features = vgg(painted)
    content = vgg(crops, last=CONTENT_LAYER)[CONTENT_LAYER]
    by_style = zip(*(features[layer].split(1) for layer in STYLE_WEIGHTS), strict=True)
    texture = sum(
        style.texture_loss(dict(zip(STYLE_WEIGHTS, own, strict=True)))
        for style, own in zip(styles, by_style, strict=True)
    )
    palette = sum(style.palette_loss(own) for style, own in zip(styles, painted, strict=True))
    return {
        "texture": texture / len(styles),
        "palette": PALETTE_WEIGHT * palette / len(styles),
        "content": CONTENT_WEIGHT * content_loss(features[CONTENT_LAYER], content),
        "shading": SHADING_WEIGHT * shading_loss(painted, crops),
    }


def content_loss(ours: Tensor, theirs: Tensor) -> Tensor:
    """One minus the correlation of features, which ignores the contrast that the norms remove."""
    ours, theirs = (x.float() - x.float().mean((2, 3), keepdim=True) for x in (ours, theirs))
    return 1 - functional.cosine_similarity(ours.flatten(1), theirs.flatten(1)).mean()


def conditional_network() -> StyleNetwork:
    network = StyleNetwork()
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.InstanceNorm2d):
            network.set_submodule(name, ConditionalNorm(module.num_features))
    return network


def train(network: StyleNetwork, photos: list[Tensor], steps: int, out: Path) -> None:
    vgg = Vgg()
    styles = [Style(key, vgg) for key in STYLES]
    named = dict(network.named_parameters())
    kernels = [p for name, p in named.items() if ".conv" in name]
    matrices = [kernel.detach().flatten(1) for kernel in kernels]  # Views: Muon takes only 2D.
    optimizers = [
        torch.optim.Muon(matrices, KERNEL_RATE, weight_decay=0.02, momentum=0.9),
        torch.optim.Adam(
            [
                {"params": [p for name, p in named.items() if ".norm" in name]},
                {"params": network.to_rgb.parameters(), "lr": NORM_RATE / 5},
            ],
            NORM_RATE,
            betas=(0.9, 0.99),
        ),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda step: min((step + 1) / 20, 1 - step / steps))
        for o in optimizers
    ]
    for step in range(1, steps + 1):
        terms = losses(network, torch.stack([random_crop(photos) for _ in styles]), styles, vgg)
        network.zero_grad()
        sum(terms.values()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for matrix, kernel in zip(matrices, kernels, strict=True):
            matrix.grad = kernel.grad.flatten(1)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        if step % 50 == 0 or step == steps:
            print(step, *(f"{name} {term.item():.3f}" for name, term in terms.items()), flush=True)
            save_file(network.state_dict(), out)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the style network.")
    parser.add_argument("photos", type=Path, help="a folder that holds only photos")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    network = conditional_network()
    photos = [read(path, side) for path in sorted(args.photos.iterdir()) for side in PHOTO_SIDES]
    train(network, photos, args.steps, args.out)


if __name__ == "__main__":
    main()
