"""Why somebody else's output differs from what was intended. docs/diagnose.md has the method."""

from instnorm_core.analysis.diagnosis.probe import probe
from instnorm_core.analysis.diagnosis.report import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose", "probe"]
