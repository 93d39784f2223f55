import pytest
import torch

from instnorm_core.kernels import cpu, portable

GPU = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and GPU is None:
        pytest.skip("no CUDA or Apple GPU on this machine")


@pytest.fixture(params=["cpu", pytest.param(GPU or "gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(
    params=[
        pytest.param((cpu, "cpu", 1), id="numba"),
        pytest.param((portable, "cpu", 4), id="portable"),
        pytest.param((portable, "cpu", 4), id="portable-without-float64"),
        pytest.param((portable, GPU, 4), id="gpu", marks=pytest.mark.gpu),
    ]
)
def backend(request, monkeypatch):
    """A kernel, the device it runs on, and its error bound in rounding units."""
    if "without-float64" in request.node.name:  # As on an Apple GPU.
        monkeypatch.setattr(
            portable, "widest", lambda x: torch.promote_types(x.dtype, torch.float32)
        )
    return request.param


@pytest.fixture
def notebook(monkeypatch):
    """Gives the outputs, each by MIME type, of a notebook cell that ends with some value."""
    import plotly.io
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.display import display
    from IPython.utils.capture import capture_output

    def outputs(value):
        with capture_output() as captured:
            display(value)
        return [output.data for output in captured.outputs]

    monkeypatch.setattr(plotly.io.renderers, "default", "plotly_mimetype")
    InteractiveShell.instance()
    yield outputs
    InteractiveShell.clear_instance()
