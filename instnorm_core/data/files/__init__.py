"""Tensors from users' files. A format's library is imported when the first such file comes."""

from instnorm_core.data.files.entry import Geometry
from instnorm_core.data.files.formats import SUPPORTED
from instnorm_core.data.files.loader import Loaded, TensorFile, load_tensor, open_path

__all__ = ["SUPPORTED", "Geometry", "Loaded", "TensorFile", "load_tensor", "open_path"]
