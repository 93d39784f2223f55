"""The one exception that the core raises for input it cannot use."""

from importlib import import_module
from typing import Any


class InstNormError(ValueError):
    """Bad input. The message gives the rule, what came, and the likely fix."""


def import_extra(name: str) -> Any:
    """Import a module of the optional `onnx` extra, or say how to install it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise InstNormError(
            f"ONNX files need the package {name.partition('.')[0]}, which can't be imported. "
            'In your copy of instnorm, run: pip install ".[onnx]"'
        ) from error
