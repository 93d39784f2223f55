"""Instance Normalization: a fast, exact implementation, and the tools to check others by it."""

from instnorm_core.data.files import load_tensor
from instnorm_core.errors import InstNormError
from instnorm_core.features.diagnose.diagnosis import diagnose
from instnorm_core.features.diagnose.probe import probe
from instnorm_core.features.diagnose.verification import verify
from instnorm_core.features.layers.comparison import compare_runs
from instnorm_core.features.match.agreement import compare_with_torch
from instnorm_core.models.capture import capture, load_capture
from instnorm_core.norm.normalization import Stats, group_stats, instance_norm
from instnorm_core.norm.running import update_running_stats
from instnorm_core.report import plot

__all__ = [
    "InstNormError",
    "Stats",
    "capture",
    "compare_runs",
    "compare_with_torch",
    "diagnose",
    "group_stats",
    "instance_norm",
    "load_capture",
    "load_tensor",
    "plot",
    "probe",
    "update_running_stats",
    "verify",
]
