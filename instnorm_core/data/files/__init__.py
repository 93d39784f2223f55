"""Tensors from users' files. A format's library is imported when the first such file comes."""

from instnorm_core.data.files.entry import Geometry
from instnorm_core.data.files.formats import EXTENSIONS
from instnorm_core.data.files.loader import Loaded, TensorFile, load_tensor, open_path

__all__ = ["EXTENSIONS", "Geometry", "Loaded", "TensorFile", "load_tensor", "open_path"]
