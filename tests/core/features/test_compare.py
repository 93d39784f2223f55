"""Every norm and every experiment, against torch's modules run on the really changed tensor."""

import itertools
import json

import numpy as np
import plotly.graph_objects as go
import pytest
import torch
from torch import nn

from instnorm_core.errors import InstNormError
from instnorm_core.features.compare import experiments, figures, tiling
from instnorm_core.features.compare.equivalences import Equivalences, equivalences
from instnorm_core.features.compare.norms import (
    compare,
    default_groups,
    divisors,
    four_norms,
    norm_output,
)
from instnorm_core.measure.thumbnails import window_thumbnails
from instnorm_core.measure.window import Pick, Window
from instnorm_core.norm.case import Case
from instnorm_core.norm.normalization import Stats
from instnorm_core.plotting.style import to_json
from tests.support import LAYOUTS, NARROW, floats, normal

SHAPES = [(5, 6, 9), (5, 6, 5, 8), (5, 6, 2, 7, 4)]
GROUPS = 3


def varied(shape, batched=True, dtype=torch.float64, device="cpu"):
    """A case in which every instance has its own mean and spread, with γ, β and a large ε."""
    leading = shape[: 1 + batched]
    per_group = (*leading, *[1] * (len(shape) - len(leading)))
    x = normal(*shape) * normal(*per_group, seed=1).exp() + 2 * normal(*per_group, seed=2)
    weight, bias = normal(2, leading[-1], seed=3)
    return Case.of(x.to(dtype).to(device), batched=batched, eps=0.01, weight=weight, bias=bias)


def in_torch(name, case, x=None, groups=GROUPS):
    """torch's module on batched `x`, in float64."""
    layout = case.layout
    x = case.x.reshape(-1, layout.channels, *layout.spatial) if x is None else x
    channels, dims = layout.channels, layout.dims
    module = {
        "instance": lambda: getattr(nn, f"InstanceNorm{dims}d")(channels, case.eps, affine=True),
        "batch": lambda: getattr(nn, f"BatchNorm{dims}d")(channels, case.eps),
        "layer": lambda: nn.LayerNorm(x.shape[1:], case.eps),
        "group": lambda: nn.GroupNorm(groups, channels, case.eps),
    }[name]().double()
    with torch.no_grad():
        for parameter, values in ((module.weight, case.weight), (module.bias, case.bias)):
            parameter.copy_(torch.tensor(values).reshape(-1, *[1] * (parameter.ndim - 1)))
        return module(x.cpu().double()).numpy()


def rms(values, axis=None):
    return np.sqrt(np.mean(values**2, axis=axis))


def drawn(case, pick=None, budget=24):
    return window_thumbnails(case, Window.around(case.layout, pick or Pick(), budget), 10_000)


@pytest.mark.parametrize(("shape", "batched"), [*LAYOUTS, ((3, 12, 5), True), ((1, 1, 2), True)])
@pytest.mark.parametrize("dtype", [torch.float64, *NARROW])
def test_each_norm_is_torchs_module(shape, batched, dtype, device):
    if (device, dtype) == ("mps", torch.float64):
        pytest.skip("Apple GPUs have no float64")
    case = varied(shape, batched, dtype, device)
    tolerance = max(1e-12, torch.finfo(dtype).eps * (1 if device == "cpu" else 8))
    for groups in divisors(case.layout.channels):
        for norm in four_norms(case.layout, groups):
            ours = norm_output(case, norm)
            assert (ours.shape, ours.dtype, ours.device) == (shape, dtype, case.x.device)
            theirs = in_torch(norm.name, case, groups=groups).reshape(shape)
            np.testing.assert_allclose(floats(ours), theirs, rtol=tolerance, atol=tolerance)


def test_counts_and_axes():
    layout = Case.of(normal(4, 6, 5, 7)).layout
    assert [
        (norm.name, norm.axes(layout), norm.statistics(layout), norm.values_each(layout))
        for norm in four_norms(layout, 2)
    ] == [
        ("instance", "H, W", 24, 35),
        ("batch", "N, H, W", 6, 140),
        ("layer", "C, H, W", 4, 210),
        ("group", "3 of C, H, W", 8, 105),
    ]


def test_the_number_of_groups_divides_the_channels():
    assert [default_groups(c) for c in (1, 3, 6, 32, 48, 512)] == [1, 3, 3, 16, 24, 32]
    with pytest.raises(InstNormError, match=r"divides C = 6, but got 4\. Use one of 1, 2, 3, 6"):
        four_norms(Case.of(normal(2, 6, 4)).layout, 4)


def test_merging_loses_nothing_to_an_offset_or_a_constant():
    far = Case.of(normal(4, 6, 50) + 1e6)
    constant = Case.of(torch.full((3, 6, 5), 0.1, dtype=torch.float64), eps=0)
    for norm in four_norms(far.layout, GROUPS):
        theirs = in_torch(norm.name, far, far.x.double() - 1e6)
        np.testing.assert_allclose(norm_output(far, norm), theirs, atol=3e-7)
    for norm in four_norms(constant.layout):
        assert not norm_output(constant, norm).any()


def test_running_statistics_play_no_part():
    x, running = normal(2, 6, 5), Stats(np.full(6, 9.0), np.full(6, 4.0))
    case = Case.of(x, running=running)
    instance = four_norms(case.layout)[0]
    torch.testing.assert_close(norm_output(case, instance), Case.of(x).y)
    with pytest.raises(InstNormError, match="at least 2 values"):
        four_norms(Case.of(x[..., :1], running=running).layout)


def test_the_comparison_draws_and_counts_the_real_outputs():
    case = varied((9, 15, 4, 5))
    shown = drawn(case, Pick(6, 8))
    where = np.ix_(shown.window.samples, shown.window.channels)
    for outcome in compare(case, four_norms(case.layout, GROUPS), shown).outcomes:
        theirs, counted = in_torch(outcome.norm.name, case), outcome.histogram
        np.testing.assert_allclose(outcome.drawn, theirs[where].reshape(-1, 4, 5), atol=1e-12)
        assert counted.counts.tolist() == np.histogram(theirs, counted.edges)[0].tolist()
        assert counted.counts.sum() + counted.below + counted.above == theirs.size
        assert outcome.from_instance == pytest.approx(rms(theirs - in_torch("instance", case)))


@pytest.mark.parametrize(
    ("shape", "groups", "said"),
    [
        ((2, 6, 4), 2, ""),
        ((2, 6, 4), 6, "With G = C, group norm is instance norm."),
        ((2, 6, 4), 1, "With G = 1, group norm is layer norm."),
        ((1, 6, 4), 2, "With one sample, batch norm is instance norm."),
        ((2, 1, 4), 1, "With one channel, layer and group norm are instance norm."),
    ],
)
def test_norms_that_coincide_are_named(shape, groups, said):
    case = varied(shape)
    assert compare(case, four_norms(case.layout, groups), drawn(case)).coincidences == said


def test_the_equivalences_hold_and_a_crop_is_labelled():
    small, large = equivalences(varied((3, 6, 5, 4)), 2), equivalences(varied((1, 4, 20_000)), 0)
    assert all(gap < 1e-11 for found in (small, large) for gap in found.differences.values())
    assert "all 120 values of sample 2" in small.sample
    assert "the first 16,384 values of each of 4 channels" in large.sample


def assert_ripples(disturbance, case, changed):
    stays = (changed == case.x).numpy()
    window = Window(case.layout, range(case.layout.samples), range(case.layout.channels))
    for ripple in disturbance.ripples:
        name = ripple.norm.name
        change = (in_torch(name, case, changed) - in_torch(name, case)) * stays
        moved = abs(change) > 1e-12
        assert ripple.moved == moved.sum()
        assert ripple.rms == pytest.approx(rms(change[moved]) if moved.any() else 0)
        squares, kept = (part.reshape(*stays.shape[:2], -1).sum(2) for part in (change**2, stays))
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(ripple.within(window), np.sqrt(squares / kept), atol=1e-12)


@pytest.mark.parametrize("shape", [*SHAPES, (5, 6, 2)])
def test_changing_a_value(shape):
    case, pick = varied(shape), Pick(3, 3, 1)
    changed = case.x.clone()
    changed[pick.index(case.layout)] += 10 * case.x[3, 3].std(correction=0)
    disturbance = experiments.change_value(case, four_norms(case.layout, GROUPS), pick, 10)
    assert_ripples(disturbance, case, changed)
    size = case.layout.group_size
    assert [ripple.moved + 1 for ripple in disturbance.ripples] == [size * k for k in (1, 5, 6, 2)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("sample", "mate"), [(0, 1), (4, 3)])
@pytest.mark.parametrize("replacement", experiments.REPLACEMENTS)
def test_swapping_a_batch_mate(shape, sample, mate, replacement):
    case = varied(shape)
    changed = case.x.clone()
    others = {"zeros": 0, "itself × 3": 3 * case.x[mate], "the picked sample": case.x[sample]}
    changed[mate] = others[replacement]
    disturbance = experiments.swap_mate(case, four_norms(case.layout, GROUPS), sample, replacement)
    assert_ripples(disturbance, case, changed)
    assert disturbance.sentence.endswith("but none under instance, layer and group norm.")


def test_swapping_out_a_nan_moves_what_it_spoiled():
    x = normal(3, 2, 4)
    x[1, 0, 0] = np.nan
    case = Case.of(x)
    norms = four_norms(case.layout)
    ripples = experiments.swap_mate(case, norms, 0, "zeros").ripples
    assert [(ripple.moved, ripple.rms) for ripple in ripples[:2]] == [(0, 0), (16, np.inf)]
    assert "4 for instance norm, 12 for batch norm" in compare(case, norms, drawn(case)).omission
    with pytest.raises(experiments.NotApplicable, match="Pick another"):
        experiments.change_value(case, norms, Pick(1, 0, 2), 1)


@pytest.mark.parametrize("shape", SHAPES)
def test_shrinking_the_batch(shape):
    case = varied(shape)
    shrinking = experiments.shrink_batch(case, four_norms(case.layout, GROUPS), 2)
    assert shrinking.sizes == [1, 2, 3, 4, 5]
    assert len({frozenset(batch) for batch in shrinking.batches[2]}) > 1
    assert all(sorted(batch) == [0, 1, 2, 3, 4] for batch in shrinking.batches[-1])
    for name, distances in shrinking.distances.items():
        full = in_torch(name, case)[2]
        theirs = [
            [rms(in_torch(name, case, case.x[batch])[0] - full) for batch in batches[:4]]
            for batches in shrinking.batches
        ]
        np.testing.assert_allclose(distances[:, :4], theirs, atol=1e-12)
    assert "Under instance, layer and group norm the batch makes no" in shrinking.sentence


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("pieces", [2, 3])
def test_tiling(shape, pieces, device, monkeypatch):
    monkeypatch.setattr(tiling, "_COPIED_VALUES", 50)
    case = varied(shape, dtype=torch.float32, device=device)
    norms = four_norms(case.layout, GROUPS)
    seams = tiling.seams(case, norms, drawn(case, Pick(3, 4), budget=1), pieces)
    for name, distance in seams.distances.items():
        whole, tiled = in_torch(name, case), np.full(shape, np.nan)
        for tile in itertools.product(*seams.cuts):
            tiled[..., *tile] = in_torch(name, case, case.x[..., *tile])
        assert distance == pytest.approx(rms(tiled - whole), rel=1e-5)
        if name == "instance":
            places = seams.thumbnails.places
            np.testing.assert_allclose(seams.tiled, tiled[3, 4].ravel()[places], atol=1e-5)
            np.testing.assert_allclose(seams.whole, whole[3, 4].ravel()[places], atol=1e-5)


def test_fewer_tiles_than_asked_for_are_explained():
    case = varied((2, 6, 4, 4))
    two, four = (
        tiling.seams(case, four_norms(case.layout), drawn(case, budget=1), n) for n in (2, 4)
    )
    assert not two.shortfall
    assert "2 × 2 tiles" in four.sentence
    assert "4 tiles along an axis take a length of 8" in four.shortfall


def test_every_sentence_names_nan():
    x = normal(3, 2, 4)
    x[1, :, 0] = np.nan
    case = Case.of(x)
    norms = four_norms(case.layout)
    assert "batch norm, some become NaN" in experiments.swap_mate(case, norms, 0, "zeros").sentence
    assert "batch norm its outputs in the" in experiments.shrink_batch(case, norms, 0).sentence
    assert "The input has 2 NaN values" in experiments.left_out(case)
    assert "include 2 NaN values" in equivalences(case, 1).sample
    assert "one side only" in Equivalences({"claim": np.inf}, "").sentences["claim"]


def test_each_sample_can_have_its_own_parameters():
    x, (weight, bias) = varied((4, 6, 8)).x, normal(2, 4, 6, dtype=torch.float64)
    case, plain = Case.of(x, weight=weight, bias=bias), Case.of(x)
    norms = four_norms(case.layout)
    for outcome in compare(case, norms, drawn(case)).outcomes:
        expected = norm_output(plain, outcome.norm) * weight[..., None] + bias[..., None]
        torch.testing.assert_close(norm_output(case, outcome.norm), expected)
        np.testing.assert_allclose(outcome.drawn.reshape(x.shape), expected, atol=1e-12)
    own = Case.of(x, weight=weight[2], bias=bias[2])
    ours, expected = (experiments.shrink_batch(c, norms, 2).distances["batch"] for c in (case, own))
    np.testing.assert_allclose(ours, expected)
    assert max(equivalences(case, 2).differences.values()) < 1e-11


def test_experiments_that_do_not_apply_say_why():
    case = Case.of(normal(1, 2, 3, 3))
    norms = four_norms(case.layout)
    with pytest.raises(experiments.NotApplicable, match="no batch-mate"):
        experiments.swap_mate(case, norms, 0, "zeros")
    with pytest.raises(experiments.NotApplicable, match="no smaller batch"):
        experiments.shrink_batch(case, norms, 0)
    with pytest.raises(experiments.NotApplicable, match="the longest here is 3"):
        tiling.seams(case, norms, drawn(case, budget=1), 2)


def test_a_region_keeps_whole_blocks_when_the_window_cuts_them():
    case = Case.of(normal(9, 15, 4))
    comparison = compare(case, four_norms(case.layout, 3), drawn(case, Pick(6, 8)))
    regions = [spec["layout"]["meta"]["regions"][0] for spec in figures.norm_pictures(comparison)]
    assert [(r["samples"], r["channels"], r["block"]) for r in regions] == [
        ([4, 8], [6, 12], (1, 1)),
        ([0, 9], [6, 12], (9, 1)),
        ([4, 8], [0, 15], (1, 15)),
        ([4, 8], [5, 15], (1, 5)),
    ]


@pytest.mark.parametrize("shape", [(2, 1, 4), (9, 70, 3, 5, 6)])
@pytest.mark.parametrize(
    "data",
    [
        lambda x: x,
        torch.zeros_like,
        lambda x: x * np.nan,
        lambda x: x.where(x < 2, np.inf),
        lambda x: x.double() * 4e307,
        lambda x: x.double() * 1e-320,
    ],
    ids=["ordinary", "zeros", "NaN", "infinite", "huge", "tiny"],
)
def test_every_figure_is_valid_plotly_and_strict_json(shape, data):
    case = Case.of(data(normal(*shape)), eps=0)
    norms, shown = four_norms(case.layout), drawn(case)
    comparison = compare(case, norms, shown)
    swapped = experiments.swap_mate(case, norms, 0, "itself × 3")
    shrinking = experiments.shrink_batch(case, norms, 0)
    seams = tiling.seams(case, norms, drawn(case, budget=1), 2)
    assert all(record.sentence for record in (swapped, shrinking, seams))
    for spec in (
        *figures.norm_pictures(comparison),
        *figures.ripple_maps(swapped, shown.window),
        figures.shrinking_chart(shrinking),
        *figures.seam_figures(seams),
    ):
        assert go.Figure(spec).data
        json.loads(to_json(spec), parse_constant=pytest.fail)
