"""The guided tour, as data. tests/core/test_tour.py checks each step's claim."""

from dataclasses import dataclass, field

from instnorm_core.data.settings import Source


@dataclass(frozen=True)
class Step:
    """`page` is a URL path. `source` is a generated tensor, and `controls` are further URL keys."""

    title: str
    point: str
    suggestion: str
    page: str
    source: Source | None = None
    controls: dict[str, object] = field(default_factory=dict)


_BUILT_IN: dict[str, object] = {"capture": "built-in"}
_TILES: dict[str, object] = {"part": "tiles", "photo": "rocket"}

STEPS = (
    Step(
        "One network, four painters",
        "Only the γ and β of its instance norms differ between the styles.",
        "click another painting, then mix two with the sliders.",
        "style",
    ),
    Step(
        "The formula on four numbers",
        "Subtract the mean and divide by the standard deviation. The numbers end with mean 0 and "
        "variance 1.",
        "click another point, and see its numbers in the formula.",
        "",
        Source(shape=(1, 1, 4)),
    ),
    Step(
        "A real layer of that network",
        "Each of these 32 channels is a group, with a mean and a variance of its own.",
        "click a picture, or choose another layer in the sidebar.",
        "",
        controls={"data": "picked layer", "layer": "down1.norm", **_BUILT_IN},
    ),
    Step(
        "Before and after",
        "Each group is only moved and stretched, so skewed data stays just as skewed.",
        "press Play.",
        "distributions",
        Source("skewed", (2, 3, 64, 64)),
    ),
    Step(
        "What ε does",
        "ε keeps a constant group at 0, instead of 0 / 0. It also leaves a group whose variance is "
        "near ε narrower than the rest.",
        "open ε in the sidebar, and set it to 1e-12.",
        "distributions",
        Source("constant channels", (2, 3, 32, 32)),
        {"stage": "scaled"},
    ),
    Step(
        "The other norms",
        "All four norms use one formula. They differ only in which values share a mean and a "
        "variance.",
        "hover over a value, and see what lights up in each picture.",
        "compare",
        Source(shape=(4, 6, 4, 4)),
        {"G": 3},
    ),
    Step(
        "Why style transfer uses it",
        "The first instance norm undoes a change of brightness and contrast, so the painting holds "
        "still.",
        "lower the contrast further.",
        "style",
        controls={"part": "relight"},
    ),
    Step(
        "Tiles leave seams",
        "A large image is often run in tiles. Each tile then has statistics of its own.",
        "add overlap, and see that the seams stay.",
        "style",
        controls=_TILES,
    ),
    Step(
        "Removing the seams",
        "With the whole photo's statistics and enough overlap, the tiles join up.",
        "take the overlap away again.",
        "style",
        controls=_TILES | {"statistics": "whole", "overlap": 32},
    ),
    Step(
        "Where torch itself goes wrong",
        "Around a mean of 10,000, torch's float32 arithmetic cancels digits. Our kernel stays "
        "within one rounding of float64.",
        "choose float16 in the sidebar.",
        "match",
        Source("large offset", (2, 3, 16, 16)),
    ),
    Step(
        "Finding a porting bug",
        "One layer of this port has another ε. Comparing the two runs names that layer and the "
        "cause.",
        "click the layer, and open it on Diagnose.",
        "layers",
        controls={"capture": "wrong ε"},
    ),
    Step(
        "Look inside",
        "Any of the network's 11 instance norms can be opened on every page, and so can those of "
        "your own model.",
        "click one.",
        "style",
        controls={"part": "network"},
    ),
)
