"""What every figure shares: where it is drawn, and how users' text gets into it."""

from typing import Any

REFERENCE_LINE: dict[str, Any] = {"color": "0.45", "linewidth": 0.9, "linestyle": "--", "zorder": 1}


def axes_or_new(ax: Any) -> Any:
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plain_text(label: object) -> str:
    """Return a label that matplotlib shows as written: not as mathematics, and not hidden from a legend."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
