import io

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from PIL import Image
from torch.nn import functional

from instnorm_core import InstNormError
from instnorm_core.data.files import Loaded, TensorFile
from instnorm_core.data.photos import CREDITS, FRAME, as_photo, photo_batch
from instnorm_core.features.photos.edits import (
    Lighting,
    batch_norm,
    colour_transfer,
    relight,
    transfer,
)
from instnorm_core.features.photos.figures import channel_histograms, from_planes, jpeg
from instnorm_core.norm.case import Case


@pytest.fixture(scope="module")
def case():
    return Case.of(photo_batch(list(CREDITS)[:3]))


def torch_batch_norm(x):
    return functional.batch_norm(x.double(), None, None, training=True)


def test_batch_norm_matches_torch(case):
    torch.testing.assert_close(batch_norm(case), torch_batch_norm(case.x).float())


@pytest.mark.parametrize(
    "lighting", [Lighting(brightness=0.5), Lighting(contrast=3), Lighting(tint=-1)]
)
def test_only_batch_norm_passes_an_edit_on_even_where_the_picture_clips(case, lighting):
    relit = relight(case, lighting)
    assert relit.input.clipped > 0.01
    assert relit.instance.moved[0] < 1e-3
    assert not relit.instance.moved[1:].any()
    assert relit.batch.moved.min() > 0.05
    assert "nobody touched" in relit.sentence


def test_the_measured_moves_are_those_of_torch_s_outputs(case):
    edited = case.x.clone()
    edited[0] = ((edited[0] - 0.5) * 0.02 + 0.6) * torch.tensor([1.2, 1, 0.8])[:, None, None]
    norms = torch.clone, functional.instance_norm, torch_batch_norm
    for stage, norm in zip(relight(case, Lighting(0.1, 0.02, 0.4)).stages, norms, strict=True):
        change = norm(edited.double()) - norm(case.x.double())
        expected = change.square().mean((1, 2, 3)).sqrt()
        np.testing.assert_allclose(stage.moved, expected, rtol=1e-3, atol=1e-9)


def test_the_sentence_says_when_eps_takes_over(case):
    assert "Nothing is edited" in relight(case, Lighting()).sentence
    assert "ε starts to show" in relight(case, Lighting(contrast=0.02)).sentence
    faded = relight(case, Lighting(contrast=0.001))
    assert "ε dominates" in faded.sentence
    assert faded.instance.moved[0] > 0.8
    without = relight(Case.of(case.x, eps=0), Lighting(contrast=0.001))
    assert "ε" not in without.sentence
    assert without.instance.moved[0] < 1e-3


def test_histograms_count_every_value_beyond_the_displayable_range(case):
    histograms = relight(case, Lighting(contrast=3)).input.histograms
    edited = (case.x[0].double() - 0.5) * 3 + 0.5
    assert histograms.now.sum(axis=1).tolist() == [FRAME[0] * FRAME[1]] * 3
    expected = [np.histogram(channel, histograms.edges)[0] for channel in edited]
    np.testing.assert_allclose(histograms.now, expected, atol=3)


def test_colour_transfer_blends_the_photo_with_adain(case):
    photo, donor = case.x[:2]
    var, mean = torch.var_mean(donor, (1, 2), correction=0, keepdim=True)
    adain = functional.instance_norm(photo[None])[0] * (var + 1e-5).sqrt() + mean
    for strength in (0.0, 0.3, 1.0):
        result = colour_transfer(photo, donor, strength, 1e-5)
        torch.testing.assert_close(result, photo.lerp(adain, strength))
    _, wanted, got = transfer(case, 1.0).table()
    assert wanted["red"] == got["red"]


@pytest.mark.parametrize("eps", [0, 1e-5, 1e30])
def test_blank_photos_give_finite_numbers_and_valid_figures(eps):
    blank = Case.of(torch.zeros(2, 3, 4, 6), eps=eps)
    relit, result = relight(blank, Lighting(0.2, 0.5, 0.3)), transfer(blank, 1.0)
    assert "NaN" not in relit.sentence + result.sentence
    for record in (*relit.stages, result):
        assert go.Figure(channel_histograms("H", record.histograms)).data


def test_a_picture_shows_the_photo(case):
    picture = relight(case, Lighting()).input.pictures[1]
    shown = np.asarray(Image.open(io.BytesIO(jpeg(from_planes(picture))))) / 255
    assert np.abs(shown - case.x[1].permute(1, 2, 0).numpy()).mean() < 0.02


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (2400, 1800)])
@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("L", 51, [0.2] * 3),
        ("LA", (51, 9), [0.2] * 3),
        ("RGB", (51, 102, 255), [0.2, 0.4, 1]),
        ("RGBA", (51, 102, 255, 9), [0.2, 0.4, 1]),
    ],
)
def test_any_image_joins_the_batch(size, mode, colour, expected):
    Image.new(mode, size, colour).save(file := io.BytesIO(), "PNG", compress_level=1)
    file.seek(0)
    photo = as_photo(TensorFile(file, "mine.png").read())
    batch = photo_batch([photo, "coffee"])
    assert batch.shape[:2] == (2, 3)
    assert batch[0, 0].numel() == pytest.approx(FRAME[0] * FRAME[1], rel=0.02)
    assert batch.shape[3] / batch.shape[2] == pytest.approx(max(size[0] / size[1], 0.4), rel=0.02)
    assert batch[0].mean((1, 2)).tolist() == pytest.approx(expected, abs=1e-5)
    assert ("Transparency is ignored." in photo.notes) == ("A" in mode)
    assert not any("Alpha is kept" in note for note in photo.notes)


def test_a_16_bit_photo_is_scaled_by_its_white():
    Image.fromarray(np.full((40, 60), 0x3333, np.uint16)).save(file := io.BytesIO(), "PNG")
    photo = as_photo(TensorFile(file, "deep.png").read())
    assert photo.tensor.mean() == pytest.approx(0.2)


def test_a_portrait_photo_keeps_its_top_and_bottom():
    portrait = torch.zeros(1, 3, 900, 600)
    portrait[..., :30, :] = portrait[..., -30:, :] = 1
    photo = as_photo(Loaded("portrait.png", portrait))
    batch = photo_batch(["coffee", photo])
    assert batch.shape == (2, 3, 480, 320)
    assert batch[1, :, [0, -1]].min() > 0.99
    assert photo.notes == ("Resized from 600 × 900 pixels.",)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        *((torch.zeros(s), "1 to 4 channels") for s in [(3, 4, 4), (2, 3, 4, 4), (1, 5, 4, 4)]),
        *((torch.full((1, 3, 4, 4), v), "from 0 to 1") for v in (255.0, -0.1, np.nan)),
    ],
)
def test_other_tensors_are_refused(tensor, message):
    with pytest.raises(InstNormError, match=message):
        as_photo(Loaded("x.npy", tensor))
