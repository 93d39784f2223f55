"""Real Keras and Flax layers give the causes that the manual credits them with.

These run only where those packages are installed. KERAS_BACKEND chooses Keras's backend.
"""

import numpy as np
import pytest

from instnorm_core import diagnose, verify
from tests.support import varied

X = varied(3, 4, 16, 12).movedim(1, -1).contiguous().numpy()


def causes(layer, x, **options):
    result = diagnose(x, layer(x), **options)
    assert result.verdict == "explained", result
    return set(result.causes), result.eps


def test_keras():
    keras = pytest.importorskip("keras")

    def layer(**options):
        return lambda x: keras.ops.convert_to_numpy(
            keras.layers.GroupNormalization(groups=-1, **options)(x)
        )

    assert causes(layer(), X) == ({"channels_last", "eps"}, 1e-3)
    trained = layer(
        epsilon=1e-5, gamma_initializer=keras.initializers.RandomUniform(0.5, 2, seed=0)
    )
    assert causes(trained, X, channels_last=True)[0] == {"affine"}
    one_pass = {"one_pass_variance"} if keras.backend.backend() == "torch" else set()
    far = causes(layer(epsilon=1e-5), X + 100, channels_last=True)[0]
    version = tuple(map(int, keras.__version__.split(".")[:2]))
    if version <= (3, 10):
        assert far - {"low_precision"} == {"folded_mean"} | one_pass
    elif version >= (3, 16):
        assert far == {"low_precision"}


def test_flax():
    linen = pytest.importorskip("flax.linen")

    def layer(**options):
        module = linen.InstanceNorm(use_scale=False, use_bias=False, **options)
        return lambda x: np.asarray(module.apply({}, x))

    assert causes(layer(), X / 10) == ({"channels_last", "eps"}, 1e-6)
    assert causes(layer(epsilon=1e-5), X + 100, channels_last=True)[0] == {"one_pass_variance"}
    options = {"dims": 2, "numpy": True, "channels_last": True, "eps": 1e-6}
    assert verify(layer(), **options).causes == ("one_pass_variance",)
    assert verify(layer(use_fast_variance=False), **options)
