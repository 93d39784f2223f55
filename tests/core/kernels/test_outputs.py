"""A large result's memory is used again, but never while anything can still read it."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch

from instnorm_core import instance_norm
from instnorm_core.kernels.outputs import allocate
from tests.support import normal

LARGE = (2, 4, 2**20)
BYTE = np.dtype(np.uint8)


def test_a_dropped_array_is_used_again():
    allocate((2**26,), BYTE).fill(7)
    assert (allocate((2**26,), BYTE) == 7).all()


@pytest.mark.parametrize(
    "keep",
    [
        lambda y: y,
        lambda y: y[1, 2:].T,
        lambda y: y.numpy()[1],
        lambda y: memoryview(y.numpy()[1]),
        lambda y: np.from_dlpack(y[1]),
        lambda y: torch.empty(0).set_(y.untyped_storage()),
    ],
    ids=["tensor", "view", "array", "buffer", "dlpack", "storage"],
)
def test_whatever_is_kept_of_a_result_stays(keep):
    x = normal(*LARGE)
    kept = np.asarray(keep(instance_norm(x)))
    before = kept.copy()
    instance_norm(-x)
    assert np.array_equal(kept, before)


def test_a_slice_of_an_array_result_stays():
    x = normal(*LARGE).numpy()
    kept = instance_norm(x)[1, 2:]
    assert np.array_equal(instance_norm(-x)[1, 2:], -kept)


def test_a_result_stays_while_the_interpreter_exits():
    script = f"""
import atexit
atexit.register(lambda: print(bool((instance_norm(-x) == -y).all())))
import torch
from instnorm_core import instance_norm
x = torch.randn{LARGE}
y = instance_norm(x)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "True\n"


@pytest.mark.parametrize(("sizes", "held"), [([2**25, 2**26, 2**24], 2**24), ([2**28 + 1], 0)])
def test_one_block_of_bounded_size_is_held_at_most(sizes, held):
    tracemalloc.start()
    try:
        for size in sizes:
            allocate((size,), BYTE)
        assert tracemalloc.get_traced_memory()[0] == pytest.approx(held, abs=2**20)
    finally:
        tracemalloc.stop()
