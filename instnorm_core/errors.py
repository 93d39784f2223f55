"""The one exception that the core raises for input it cannot use."""


class InstNormError(ValueError):
    """Bad input. The message gives the rule, what came, and the likely fix."""
