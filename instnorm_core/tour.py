"""The guided tour, as data. tests/core/test_tour.py checks each step's claim."""

from dataclasses import dataclass, field

from instnorm_core.data.settings import Source


@dataclass(frozen=True)
class Step:
    """`page` is a URL path, and `controls` are that page's URL parameters."""

    title: str
    point: str
    suggestion: str
    page: str
    source: Source | None
    controls: dict[str, object] = field(default_factory=dict)


STEPS = (
    Step(
        "The formula on four numbers",
        "Subtract the mean and divide by the standard deviation: the numbers end with mean 0 and "
        "variance 1.",
        "click another point, and watch the formula take its number.",
        "",
        Source(shape=(1, 1, 4)),
    ),
    Step(
        "N × C groups",
        "Every channel of every sample has its own mean and variance: 2 samples × 3 channels make"
        " 6 groups.",
        "hover over a frame, then raise C.",
        "",
        Source(shape=(2, 3, 4, 4)),
    ),
    Step(
        "1d, 2d, 3d and the batch axis",
        "More spatial axes make a group larger, not the groups more. Unbatched input is simply N "
        "= 1.",
        "switch between 1d, 2d and 3d, then turn Batched off.",
        "",
        Source(shape=(2, 3, 2, 2, 4)),
    ),
    Step(
        "Before and after",
        "Each group is only moved and stretched, so skewed data stays just as skewed.",
        "press Play.",
        "distributions",
        Source("skewed", (2, 3, 64, 64)),
        {"stage": "affine"},
    ),
    Step(
        "What ε does",
        "ε keeps a constant group at 0 instead of 0 / 0. The price: a group whose variance is "
        "near ε ends narrower than the rest.",
        "set ε to 1e-12 in the sidebar's folded section.",
        "distributions",
        Source("constant channels", (2, 3, 32, 32)),
        {"stage": "scaled"},
    ),
    Step(
        "Against other norms",
        "All four norms use one formula. They differ only in which values share a mean and a "
        "variance.",
        "hover over a value, and see what lights up in each picture.",
        "compare",
        Source(shape=(4, 6, 4, 4)),
    ),
    Step(
        "Photos",
        "Halve one photo's contrast, and instance norm's output barely moves. Batch norm's moves "
        "for every photo.",
        "drag the contrast down until ε takes over.",
        "photos",
        None,
        {"contrast": 0.5, "brightness": 0.0, "tint": 0.0},
    ),
    Step(
        "Where torch itself goes wrong",
        "Around a mean of 10,000, torch's float32 arithmetic cancels digits. Our kernel stays "
        "within one rounding of float64.",
        "open the sweep at the bottom, or choose float16.",
        "match",
        Source("large offset", (2, 3, 16, 16)),
    ),
)
