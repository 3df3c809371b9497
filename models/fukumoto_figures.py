"""Fukumoto's (2024) Figures 2-5: copula densities at a Kendall's tau of about 0.1."""

from collections.abc import Sequence

import command_line as cli
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from scipy import stats

import bayescop as bc
from bayescop.tasks import run_tasks

TAU = 0.1
type Panels = Sequence[tuple[str, float]]  # a copula and its θ for each


def theta_of(name: str) -> float:
    return float(bc.copula(name).theta_from_tau(TAU))


def panels_by_figure() -> dict[int, Panels]:
    amplitude = theta_of("nm(1,1)")  # an even mode number makes τ zero, so those borrow this θ
    return {
        2: [("gaussian", theta_of("gaussian"))],
        3: [(name, theta_of(name)) for name in ("fgm", "amh", "clayton", "frank")],
        4: [(f"clayton{angle}", theta_of("clayton")) for angle in ("", 90, 270, 180)],
        5: [("nm(1,1)", amplitude), ("nm(1,1)", -amplitude)]
        + [(name, amplitude) for name in ("nm(2,1)", "nm(2,2)")],
    }


def decomposition(panels: Panels) -> Figure:
    """A joint density with normal margins, and the three factors it is the product of."""
    ((name, theta),) = panels
    copula, x = bc.copula(name), np.linspace(-3, 3, 121)
    u, margin = stats.norm.cdf(x), stats.norm.pdf(x)
    figure, axes = plt.subplots(2, 2, figsize=(7, 7), layout="constrained")
    joint, second, first, dependence = axes.flat
    bc.plots.contours(x, copula.pdf(u, u[:, None], theta) * margin * margin[:, None], joint)
    joint.set(title="joint density", xlabel="x₁", ylabel="x₂")
    second.plot(margin, x)
    second.set(title="margin of x₂", xlabel="density", ylabel="x₂", ylim=(-3, 3))
    first.plot(x, margin)
    first.set(title="margin of x₁", xlabel="x₁", ylabel="density", xlim=(-3, 3))
    copula.plot(theta, dependence).set_title(f"{name} copula, θ = {theta:.3f}")
    for ax in axes.flat:
        ax.set_box_aspect(1)
    return figure


def gallery(panels: Panels) -> Figure:
    figure, axes = plt.subplots(2, 2, figsize=(7, 7), layout="constrained")
    for ax, (name, theta) in zip(axes.flat, panels, strict=True):
        bc.copula(name).plot(theta, ax).set_title(f"{name}, θ = {theta:.3f}")
    return figure


@cli.plain_messages()
def main(arguments: Sequence[str] | None = None) -> None:
    options = cli.parser_for(__doc__, workers=False).parse_args(arguments)
    figures = {n: x for n, x in panels_by_figure().items() if not options.quick or n in (2, 5)}
    rows = [
        (number, name, theta, float(bc.copula(name).tau(theta)), float(bc.copula(name).rho(theta)))
        for number, panels in figures.items()
        for name, theta in panels
    ]
    table = pd.DataFrame(rows, columns=["figure", "copula", "theta", "tau", "rho"])
    cli.show("The copulas drawn", table.set_index(["figure", "copula"]))
    tasks = {
        number: lambda panels=panels: (gallery if len(panels) > 1 else decomposition)(panels)
        for number, panels in figures.items()
    }
    for number, figure in list(run_tasks(tasks, description="Drawing")):
        cli.save(figure, options.output, f"fukumoto_figure_{number}")


if __name__ == "__main__":
    main()
