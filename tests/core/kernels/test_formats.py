import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch

from instnorm_core.kernels.formats import as_tensor, narrow, stored, widen


@numba.njit
def scale(source, factor):
    target = np.empty_like(source)
    for i in range(len(source)):
        target[i] = narrow(widen(source[i]) * factor, target)
    return target


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("factor", [1.0, 1.5, 0.375])
def test_every_16_bit_value_converts_as_in_torch(dtype, factor):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    result = as_tensor(scale(stored(x), factor), dtype)
    torch.testing.assert_close(
        result, (x.double() * factor).to(dtype), rtol=0, atol=0, equal_nan=True
    )


def test_a_processor_without_half_precision_instructions():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "every_16_bit"]
    run = subprocess.run(
        command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True
    )
    assert run.returncode == 0, run.stdout
