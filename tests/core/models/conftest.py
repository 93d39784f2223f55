import pytest

from instnorm_core import load_capture


@pytest.fixture
def reopened(tmp_path):
    def save_and_load(captured):
        captured.save(tmp_path / "model.safetensors")
        return load_capture(tmp_path / "model.safetensors")

    return save_and_load
