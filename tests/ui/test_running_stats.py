import numpy as np
import pytest

from instnorm_core import Stats
from instnorm_core.data.files import Loaded
from instnorm_core.norm.layer import Layer
from instnorm_ui.uploads import Upload
from tests.support import normal


def open_on_layer(open_page, x, *, training):
    running = Stats(np.array([7.0, 8.0]), np.array([3.0, 4.0]))
    layer = Layer(batched=True, eps=1e-3, running=running, training=training)
    test = open_page("running_stats", momentum=None, channel=1)
    test.session_state.tab.browser.uploads["upload"].append(
        Upload("x", Loaded("x", x, layer=layer))
    )
    test.selectbox(key="data").select("your file")
    assert not test.run().exception
    return test


@pytest.mark.parametrize("training", [True, False])
def test_a_captured_layer_s_buffers_are_the_start(open_page, training):
    test = open_on_layer(open_page, normal(3, 2, 5), training=training)
    shown = " ".join(caption.value for caption in test.caption)
    assert "a running mean of 8 and a running variance of 4; torch has 8 and 4." in shown


def test_a_layer_on_single_values_says_why_it_can_t_train(open_page):
    test = open_on_layer(open_page, normal(3, 2, 1), training=False)
    assert "only eval mode can run" in test.error[0].value
