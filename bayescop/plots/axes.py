"""What all figures share."""

from matplotlib import pyplot as plt
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5.5, 3.8)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def text(label: object) -> str:
    """A user's label, which matplotlib must neither typeset nor hide."""
    shown = f"{label:.4g}" if isinstance(label, float) else str(label).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def legend_beside(ax: Axes, title: str = "") -> None:
    """For axes that have no empty corner."""
    ax.legend(
        title=text(title),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
    )


def finish(ax: Axes, x: str = "", y: str = "", title: str = "", legend: str | None = None) -> Axes:
    ax.set(xlabel=text(x), ylabel=text(y), title=text(title))
    ax.spines[["top", "right"]].set_visible(False)
    if legend is not None and ax.get_legend_handles_labels()[0]:
        ax.legend(title=text(legend), frameon=False, fontsize="small", title_fontsize="small")
    return ax
