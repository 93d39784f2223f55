import io

import numpy as np
import pytest
from PIL import Image, ImageColor

from instnorm_core.plotting.pictures import PICTURE_BYTES, ColourScale
from tests.support import floats, normal

NOISE = floats(normal(400, 400))


def rgb(scale, values):
    return np.array([*map(ImageColor.getrgb, scale.colours(scale.shade(np.ravel(values))))])


def test_negative_values_are_blue_and_positive_ones_red():
    (red, _, blue), (warm, _, cold) = rgb(ColourScale.of([NOISE + 1], [NOISE]), [-0.5, 0.5])
    assert blue > red
    assert warm > cold


@pytest.mark.parametrize("grey", [False, True])
def test_a_picture_of_small_values_shows_beside_one_of_large_values(grey):
    scale = ColourScale.of([NOISE * 2500 + 8000], [NOISE], grey=grey)
    for ends in ([-1, 1], [4000, 12000]):
        assert (
            np.ptp(rgb(scale, ends), axis=0).max() > 64
        )  # A quarter of the range of red, green or blue.


def test_an_image_has_the_colours_of_its_scale():
    scale, values = ColourScale.of([NOISE]), NOISE[:20, :30]
    image = np.array(Image.open(io.BytesIO(scale.png(values))).convert("RGB"))
    np.testing.assert_allclose(image.reshape(-1, 3), rgb(scale, values), atol=4)


def test_noise_keeps_within_the_budget():
    assert PICTURE_BYTES / 2 < len(ColourScale.of([NOISE]).png(NOISE)) <= PICTURE_BYTES
