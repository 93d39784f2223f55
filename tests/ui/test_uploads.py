import gzip
import io

import numpy as np
import pytest

from instnorm_core import load_tensor
from instnorm_ui.uploads import TensorUpload
from tests.core.data.test_files import SAMPLES, nii

# A small file is read whole with its header, so only a large one shows a moved position.
LARGE = gzip.compress(nii(np.random.default_rng(0).random((40, 40, 40))), mtime=0)
FILES = SAMPLES | {"large.nii.gz": LARGE}


@pytest.mark.parametrize("name", FILES)
def test_an_upload_gives_what_its_path_does(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    upload = TensorUpload(io.BytesIO(FILES[name]), name)
    assert upload.read(upload.first).tensor.equal(load_tensor(tmp_path / name))
