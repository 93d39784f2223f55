"""Numbers and counts as they appear in sentences."""

import math
from collections.abc import Sequence

NAME_IN_SENTENCE = 100  # A sentence has room for more of a name than a table's cell has.


def number(value: float, digits: int = 3) -> str:
    """A short form: 0.5, 1,230, 2.4e-7."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if 10**digits <= abs(value) + 0.5 < 1e7:
        return f"{value:,.0f}"
    mantissa, _, exponent = f"{value + 0.0:.{digits}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def digits_for(size: float, spread: float, digits: int = 3) -> int:
    """How many digits numbers of some size need for `digits` digits of their spread to show."""
    if not 0 < spread < abs(size) < math.inf:
        return digits
    return min(17, digits + int(math.log10(abs(size)) - math.log10(spread)))


def span(low: float, high: float) -> str:
    """A range, with enough digits to tell its ends apart."""
    digits = digits_for(max(abs(low), abs(high)), float(high) - float(low))
    return f"{number(low, digits)} to {number(high, digits)}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listed(items: Sequence[str], most: int = 12) -> str:
    """Such as "a, b and c" or, past `most` items, "a, b and 5 more"."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else items
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def shortened(name: str, most: int = 48) -> str:
    """A name of up to `most` characters as it is, and a longer one without its middle."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most // 2) :]}"
