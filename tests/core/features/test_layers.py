import copy
import json
from dataclasses import replace

import plotly.graph_objects as go
import pytest
import torch
from torch import nn

from instnorm_core import InstNormError, capture, compare_runs
from instnorm_core.features.layers.examples import EXAMPLES
from instnorm_core.features.layers.figures import comparison_charts
from instnorm_core.models.builtin import builtin_capture
from instnorm_core.plotting.style import to_json
from tests.core.models.networks import ByHand, Model, convolutional, exported, grouped, tracked
from tests.support import normal

X = normal(2, 4, 12, 10)


def network():
    """Its norms are named 2, 5, 8 and 11."""
    affine = tracked(2, 4)
    affine.track_running_stats = False
    return convolutional(nn.InstanceNorm2d(4), affine, grouped(2, 4), ByHand(4))


def run(model, x=X, **options):
    norms = [ByHand] * any(isinstance(module, ByHand) for module in model.modules())
    return capture(model, x, norms=norms, **options)


def answer(result):
    for figure in comparison_charts(result.layers):
        assert go.Figure(figure).data
        json.loads(to_json(figure), parse_constant=pytest.fail)
    assert result.sentence.startswith(repr(result).splitlines()[0])
    return bool(result), result.first, result.where, result.causes


AGREES = True, None, None, ()
FAULTS = {
    "ε": (lambda m: setattr(m[5], "eps", 1e-2), "5", "inside", ("eps",)),
    "γ": (lambda m: m[5].weight.data.mul_(1.01), "5", "inside", ("affine",)),
    "group norm's ε": (lambda m: setattr(m[8], "eps", 1e-2), "8", "inside", ("eps",)),
    "group norm's β": (lambda m: m[8].bias.data[1].add_(0.1), "8", "inside", ("affine",)),
    "groups": (lambda m: setattr(m[8], "num_groups", 1), "8", "inside", ("wrong_axes",)),
    "unbiased": (lambda m: setattr(m[11], "correction", 1), "11", "inside", ("unbiased_variance",)),
    "weights": (lambda m: m[7].weight.data[0, 0].add_(0.01), "8", "before", ()),
    "first weights": (lambda m: m[1].weight.data[0, 0].add_(0.01), "2", "before", ()),
    "last weights": (lambda m: m[12].weight.data.mul_(1.01), None, "after", ()),
}


@pytest.mark.parametrize("in_onnx", [False, True])
@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_planted_fault_is_named_and_a_clean_port_agrees(tmp_path, fault, in_onnx):
    port = network()
    port[5].running_mean = port[5].running_var = None
    if fault:
        FAULTS[fault][0](port)
    got = capture(exported(port, (X,), tmp_path), X) if in_onnx else run(nn.Sequential(port))
    result = compare_runs(run(network()), got)
    assert answer(result) == ((False, *FAULTS[fault][1:]) if fault else AGREES)
    assert not result.unpaired_expected + result.unpaired_got


def test_a_layers_own_error_is_told_from_what_it_inherited():
    port = network()
    port[2].eps = port[8].eps = 1e-2
    expected, got = run(network()), run(port)
    table = compare_runs(expected, got).table().set_index("layer")
    assert table["fault"].tolist() == ["inside", "", "inside", ""]
    assert table["own error"]["5"] < 1e-6 < 1e-3 < table["inherited error"]["5"]
    a, b = expected["5"].input.double(), got["5"].input.double()
    assert table["inherited error"]["5"] == pytest.approx(((a - b).norm() / a.norm()).item())
    exact = network()[8].double()(got["8"].input.double())
    own = (got["8"].output - exact).norm() / expected["8"].output.norm()
    assert table["own error"]["8"] == pytest.approx(own.item(), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_drift_is_no_fault_and_the_layer_that_amplifies_it_is_named(dtype):
    model = convolutional(nn.InstanceNorm2d(4), nn.InstanceNorm2d(4), grouped(2, 4))
    model[4].bias.data += 3
    result = compare_runs(run(model), run(copy.deepcopy(model).to(dtype), X.to(dtype)))
    assert answer(result) == AGREES
    assert "amplified at 5 (×" in result.reason


def test_rounding_that_takes_over_a_layer_is_no_agreement():
    norm, x = nn.InstanceNorm2d(4), 30 + 0.01 * X
    assert answer(compare_runs(run(norm, x), run(norm, x.half())))[::2] == (False, "inside")


def test_an_overflow_in_half_precision_is_a_fault():
    def forward(_, x):
        d = x - x.mean((2, 3), keepdim=True)
        return d / ((d * d).sum((2, 3), keepdim=True) / 120 + 1e-5).sqrt()

    expected, got = (capture(Model(forward), x, norms=Model) for x in (X * 40, X.half() * 40))
    assert answer(compare_runs(expected, got)) == (False, "Model", "inside", ("overflow",))


def test_a_formula_that_both_runs_share_is_no_fault(tmp_path):
    model = convolutional(ByHand(4, correction=1), ByHand(4, correction=1))
    expected = run(model)
    assert answer(compare_runs(expected, capture(exported(model, (X,), tmp_path), X))) == AGREES
    model[5].correction = 0
    result = compare_runs(expected, run(model))
    assert answer(result) == (False, "5", "inside", ("unbiased_variance",))
    assert result.reason.startswith("In the expected run")


def test_noise_that_barely_passes_rounding_in_one_run_alone_is_no_fault():
    captured = run(nn.InstanceNorm2d(4))

    def off_by(error):
        output = captured.calls[0].output + error * X.sign()
        return replace(captured, calls=(replace(captured.calls[0], output=output),))

    assert compare_runs(off_by(8e-6), off_by(2e-5))
    assert compare_runs(off_by(0), off_by(2e-5)).where == "inside"


def test_a_style_applied_inside_one_runs_layer_and_after_the_others(tmp_path):
    def by_hand(x):
        d = x - x.mean((2, 3), keepdim=True)
        return d / ((d * d).mean((2, 3), keepdim=True) + 1e-5).sqrt()

    def adain(norm):
        return Model(lambda m, x, style: norm(x) * style + style)

    style = normal(2, 4, 1, 1)
    path = exported(adain(by_hand), (X, style), tmp_path)
    got = capture(path, (X, style))
    assert compare_runs(capture(adain(nn.functional.instance_norm), (X, style)), got)
    assert compare_runs(capture(adain(by_hand), (X, style), norms=Model), got)
    assert compare_runs(got, capture(path, (X, style * 1.01))).where == "before"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_expected_run_may_be_the_coarser_one(dtype):
    model = convolutional(tracked(2, 4), grouped(2, 4), ByHand(4))
    expected = run(copy.deepcopy(model).to(dtype), X.to(dtype))
    assert answer(compare_runs(expected, run(model))) == AGREES
    model[5].weight.data[3] = 9
    result = compare_runs(expected, run(model))
    assert answer(result) == (False, "5", "inside", ("affine",))
    assert result.reason.startswith("γ differs most in channel 3, where it is 9, not ")


def test_a_half_precision_port_that_drops_the_expected_formula_is_a_fault():
    x = X[..., :6, :6]  # The unbiased variance changes these by 1.4%, less than drift may.
    expected = run(ByHand(4, correction=1), x)
    assert compare_runs(expected, run(ByHand(4, correction=1).half(), x.half()))
    result = compare_runs(expected, run(ByHand(4).half(), x.half()))
    assert answer(result) == (False, "ByHand", "inside", ("unbiased_variance",))


def test_a_module_may_hold_steps_that_the_other_run_takes_after_its_norm():
    def stage(activation):
        return Model(lambda m, x: activation(m.norm(x)), norm=nn.InstanceNorm2d(4))

    model = convolutional(stage(torch.tanh), stage(torch.tanh))
    expected = capture(model, X, norms=Model)
    result = compare_runs(expected, run(model))
    assert answer(result) == AGREES
    assert "end at different steps, so outputs aren't compared in 2 and 5." in result.sentence
    assert not compare_runs(expected, replace(run(model), model_outputs=()))
    port = convolutional(stage(torch.tanh), stage(torch.clone))
    assert answer(compare_runs(expected, run(port)))[:3] == (False, "5", "inside")
    model[4].weight.data[0] *= -1
    assert "anywhere up to the next layer" in compare_runs(expected, run(model)).reason


def test_another_branch_does_not_excuse_a_changed_formula():
    def branches(correction):
        norms = {"a": ByHand(4, correction=correction), "b": ByHand(4)}
        return run(Model(lambda m, x: m.a(x) + m.b(x.exp()), **norms))

    assert answer(compare_runs(branches(1), branches(0)))[:3] == (False, "a", "inside")


def test_a_difference_that_the_layer_removes_is_called_that():
    norm = nn.InstanceNorm2d(4)
    assert "removes that difference" in compare_runs(run(norm), run(norm, X + 1)).reason
    assert "removes that difference" not in compare_runs(run(norm), run(norm, -X)).reason


def test_masked_scores_hide_no_difference_in_the_others():
    def scores(sign):
        def forward(m, x):
            return (sign * m.norm(x)).masked_fill(x > 1, -1e9)

        return run(Model(forward, norm=nn.InstanceNorm2d(4)))

    assert compare_runs(scores(1), scores(1 + 1e-6))
    assert compare_runs(scores(1), scores(-1)).output_error == pytest.approx(2)


def test_a_tracking_layers_export_pairs_at_any_batch_size(tmp_path):
    model = convolutional(tracked(2, 4))
    got = capture(exported(model, (X,), tmp_path), X, norms="BatchNormalization")
    assert answer(compare_runs(run(model), got)) == AGREES
    assert got.calls[0].layer.running.var.tolist() == model[2].running_var.tolist()


def test_layers_pair_across_a_change_of_order_and_of_names():
    norms = {"a": nn.InstanceNorm2d(4), "b": nn.InstanceNorm2d(4)}
    expected = run(Model(lambda m, x: m.a(x) + m.b(x.exp()), **norms))
    result = compare_runs(expected, run(Model(lambda m, x: m.a(x.exp()) + m.b(x), **norms)))
    assert result
    assert result.table()["partner"].tolist() == ["b", "a"]


def test_a_missing_layer_is_listed_and_nothing_is_paired_by_guess():
    model = convolutional(*(nn.InstanceNorm2d(4) for _ in range(4)))
    expected = run(model)
    model[5] = nn.Identity()
    result = compare_runs(expected, run(nn.Sequential(model)))
    assert (bool(result), result.unpaired_expected) == (False, ("5", "8", "11"))
    assert "The expected run alone has 5, 8 and 11." in result.sentence
    assert result.table()["paired by"].tolist() == ["input", *["unpaired"] * 5]


def test_only_the_models_outputs_vouch_for_an_unpaired_layer(tmp_path):
    model = convolutional(nn.InstanceNorm2d(4), tracked(2, 4))
    expected, got = run(model), capture(exported(model, (X,), tmp_path), X)
    result = compare_runs(expected, got)
    assert (bool(result), result.unpaired_expected) == (True, ("5",))
    assert not compare_runs(expected, replace(got, model_outputs=()))


def test_an_output_may_be_missing_but_may_not_change_its_shape():
    def returning(outputs):
        return run(Model(lambda m, x: outputs(m.norm(x)), norm=nn.InstanceNorm2d(4)))

    expected = returning(lambda y: (y, y[..., ::2]))
    result = compare_runs(expected, returning(lambda y: y[..., ::2]))
    assert (bool(result), result.caveats) == (True, ["One model returns 1 more output."])
    result = compare_runs(expected, returning(lambda y: (y, y[..., ::3])))
    assert (result.where, result.reason[:21]) == ("after", "They differ in shape.")


def test_a_pair_that_rests_on_order_alone_says_so():
    expected = run(convolutional(nn.InstanceNorm2d(4)))
    result = compare_runs(expected, run(nn.Sequential(convolutional(nn.InstanceNorm2d(4))), -X))
    assert (result.where, result.caveats) == ("before", ["Only their order and shape pair 2."])


def test_where_sizes_differ_the_statistics_are_compared():
    norm, x = nn.InstanceNorm1d(1, eps=0), torch.tensor([[[1.0, 3.0]]])
    result = compare_runs(run(norm, x), run(norm, nn.functional.pad(x, (0, 2))))
    assert answer(result) == (False, "InstanceNorm1d", "before", ())
    assert result.table()[["mean shift", "std ratio"]].values.tolist() == [[1, 1.5**0.5]]
    assert answer(compare_runs(run(norm, x), run(norm, x.repeat(3, 1, 2)))) == AGREES


def test_captures_without_outputs_are_compared_by_their_settings():
    def without_outputs(captured):
        calls = tuple(replace(call, output=None) for call in captured.calls)
        return replace(captured, calls=calls, model_outputs=())

    port = network()
    result = compare_runs(run(network()), without_outputs(run(port)))
    assert answer(result) == AGREES
    assert "holds no output" in result.sentence
    assert result.layers[0].judged.output is None  # Or Diagnose would take it for a recorded one.
    port[5].eps = 1e-2
    result = compare_runs(without_outputs(run(network())), run(port))
    assert answer(result) == (False, "5", "inside", ("eps",))


def test_values_that_are_not_finite_are_named():
    x = X.clone()
    x[0, 0, 0, 0] = torch.nan
    norm = nn.InstanceNorm2d(4)
    both = compare_runs(*[run(norm, x)] * 2)
    assert "NaN or infinite values in InstanceNorm2d and the models' outputs" in repr(both)
    assert answer(compare_runs(run(norm), run(norm, x)))[::2] == (False, "before")


def test_runs_that_cannot_be_compared_are_refused():
    with pytest.raises(InstNormError, match=r"none can be paired.*\(1, 4, 12, 10\)"):
        compare_runs(run(network()), run(network(), X[:1]))
    with pytest.raises(InstNormError, match="got must be a capture, but is a str"):
        compare_runs(run(network()), "got.safetensors")
    with pytest.raises(InstNormError, match="progress must be a function, but is a bool"):
        compare_runs(run(network()), run(network()), progress=True)


def test_progress_is_reported_and_a_notebook_draws_the_result(notebook):
    steps = []
    result = compare_runs(run(network()), run(network()), progress=lambda *step: steps.append(step))
    assert steps == [(done, 4) for done in range(5)]
    outputs = notebook(result)
    assert "The runs agree in 4 layers" in outputs[0]["text/html"]
    assert "application/vnd.plotly.v1+json" in outputs[1]


def test_the_examples_show_what_they_say():
    expected = builtin_capture()
    assert {name: answer(compare_runs(expected, e.capture())) for name, e in EXAMPLES.items()} == {
        "wrong ε": (False, "res2.norm1", "inside", ("eps",)),
        "half precision": AGREES,
        "one tile": (False, "stem.norm", "before", ()),
    }
