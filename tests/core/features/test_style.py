import io
import json

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from PIL import Image

from instnorm_core import capture
from instnorm_core.data.photos import fit, sample_photo
from instnorm_core.features.photos.edits import Lighting
from instnorm_core.features.style import figures
from instnorm_core.features.style.experiments import (
    REACH,
    Change,
    Tiling,
    paint_in_tiles,
    relight,
)
from instnorm_core.features.style.painter import painter
from instnorm_core.features.style.parameters import parameters
from instnorm_core.models.style_network import STYLES, style_network
from instnorm_core.plotting.style import to_json

MIX = {"starry-night": 70, "scream": 30}


@pytest.fixture(scope="module")
def whole():
    return painter(MIX)(fit(sample_photo("coffee"), 132, 172))


def decoded(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg)), float)


def test_a_painting_is_the_network_s_output_and_notes_its_statistics(whole):
    network = style_network(MIX)
    torch.testing.assert_close(whole.pixels, network(whole.photo[None])[0], atol=1e-3, rtol=0)
    calls = capture(network, whole.photo[None]).calls
    assert [call.name for call in calls] == list(whole.statistics)
    for call in calls:
        var, mean = torch.var_mean(call.input[0], (1, 2), correction=0)
        torch.testing.assert_close(whole.statistics[call.name], (mean, var), atol=1e-4, rtol=1e-4)


def test_brightness_and_contrast_move_only_the_painting_with_frozen_statistics(whole):
    relit = relight(whole, Lighting(-0.2, 0.4))
    change = 255 * ((whole.photo - 0.5) * 0.4 + 0.3 - whole.photo).abs().amax(0).mean().item()
    assert relit.photo.mean == pytest.approx(change, rel=1e-4)
    assert relit.painting.mean < 0.5
    assert relit.frozen.mean > 20
    assert f"moves by **{change:.0f}** of 255" in relit.sentence
    assert not relit.remainder


@pytest.mark.parametrize(
    ("lighting", "cause"), [(Lighting(0.5), "clipped"), (Lighting(0, 0.5, 0.8), "tint")]
)
def test_what_the_norm_cannot_undo_is_named(whole, lighting, cause):
    relit = relight(whole, lighting)
    assert relit.painting.mean > 1
    assert cause in relit.remainder


def test_no_edit_moves_nothing(whole):
    relit = relight(whole, Lighting())
    assert "Nothing is edited" in relit.sentence
    assert relit.frozen.largest < 0.05


@pytest.mark.parametrize("per_axis", [2, 3])
def test_seams_go_only_with_both_the_whole_statistics_and_overlap(whole, per_axis):
    neither, overlap, statistics, both = (
        paint_in_tiles(whole, Tiling(per_axis, overlap, shared))
        for shared in (False, True)
        for overlap in (0, REACH)
    )
    assert [seams.gone for seams in (neither, overlap, statistics, both)] == [False] * 3 + [True]
    assert min(neither.change.mean, overlap.change.mean) > 2
    assert "its own statistics" in overlap.sentence
    assert "Near the cuts" in statistics.sentence
    assert statistics.change.levels[:8, :8].max() < 0.05
    assert both.change.largest < 0.05


def test_the_share_of_the_parameters_is_what_differs_between_styles():
    first, second = (style_network({style: 1}).state_dict() for style in list(STYLES)[:2])
    differing = sum(int((first[name] != second[name]).sum()) for name in first)
    total = sum(tensor.numel() for tensor in first.values())
    found = parameters(MIX)
    assert f"**{differing:,}** numbers, or **{differing / total:.2%}**" in found.sentence
    assert found.bias[1, :32] == pytest.approx(style_network(MIX).down1.norm.bias.tolist())
    figure = figures.parameter_map(found)
    json.loads(to_json(figure), parse_constant=pytest.fail)
    (trace,) = go.Figure(figure).data
    np.testing.assert_allclose(
        trace.z[trace.y.index("γ − 1 of res1.norm2")], found.weight[4] - 1, atol=1e-6
    )


def test_pictures_show_their_values(whole):
    assert (
        abs(
            decoded(figures.picture(whole.photo)) - 255 * whole.photo.permute(1, 2, 0).numpy()
        ).mean()
        < 5
    )
    changed = whole.photo.clone()
    changed[0, :64] += 0.5
    shown = decoded(figures.change_picture(Change.between(whole.photo, changed))).mean(2)
    assert shown[80:].max() < 30 < 200 < shown[:48].min()
    assert all(decoded(figures.swatch(style)).std() > 10 for style in STYLES)


def test_a_blank_photo_gives_a_finite_painting():
    blank = painter(MIX)(torch.zeros(3, 40, 60))
    assert blank.pixels.isfinite().all()
    assert "NaN" not in relight(blank, Lighting(0.2)).sentence
    assert decoded(figures.activation_picture(torch.zeros(1, 4, 8, 8)))[..., 0].std() == 0
