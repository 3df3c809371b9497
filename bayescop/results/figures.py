"""`bc.plot` and `bc.bands`: a figure or a table of credible bands for any result."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from scipy import stats

from bayescop import plots
from bayescop.data.arguments import check_share
from bayescop.errors import InputError
from bayescop.plots.axes import legend_beside
from bayescop.plots.curves import Band
from bayescop.results.tables import TextFrame

PANELS_A_ROW = 3


def _band(result: xr.DataArray, prob: float) -> xr.DataArray:
    """The median and the two ends, along a first dimension `part`."""
    check_share("prob", prob)
    samples = [dim for dim in ("chain", "draw") if dim in result.dims]
    levels = [0.5, (1 - prob) / 2, (1 + prob) / 2]
    if not samples:
        return result.expand_dims(part=3)
    return (
        result.quantile(levels, samples, method="nearest", skipna=False)
        .rename(quantile="part")
        .drop_vars("part")
    )


def bands(result: xr.DataArray, prob: float = 0.9) -> pd.DataFrame:
    """The median and an equal-tailed credible band of a prediction."""
    if not isinstance(result, xr.DataArray):
        raise InputError(f"bc.bands takes a prediction, not {type(result).__name__}.")
    band = _band(result, prob).assign_coords(part=["median", "lower", "upper"])
    table = band.to_dataset("part")
    table = table if table.dims else table.expand_dims(result=[result.name])
    return TextFrame(table.to_dataframe())


def plot(result: Any, ax: Any = None, prob: float = 0.9, **selection: Any) -> Any:
    """Draw a prediction, a check or a table. `selection` picks labels, such as `risk=1`.

    A result with two dimensions beside time gets a panel for each label of the first, and then
    takes and returns an array of axes.
    """
    if isinstance(result, xr.DataArray | xr.Dataset):
        try:
            result = result.sel(selection)
        except KeyError:
            labels = {k: x[:8].tolist() for k, x in result.indexes.items() if k not in ("chain", "draw")}
            raise InputError(f"Can't select {selection}. The result has {labels}.") from None
    kind = "prediction" if isinstance(result, xr.DataArray) else getattr(result, "attrs", {}).get("plot")
    if kind not in FIGURES:
        raise InputError(
            f"bc.plot draws bayescop's predictions, checks and tables, not {type(result).__name__}."
        )
    return FIGURES[kind](result, ax, prob)


def _panels(labels: Sequence, ax: Any) -> np.ndarray:
    if ax is None:
        rows, columns = -(-len(labels) // PANELS_A_ROW), min(len(labels), PANELS_A_ROW)
        figure = plt.figure(figsize=(1.2 + 3.7 * columns, 3.3 * rows), layout="constrained")
        return np.array([figure.add_subplot(rows, columns, 1 + index) for index in range(len(labels))])
    if np.size(ax) != len(labels):
        raise InputError(f"This result needs {len(labels)} axes. Pass as many, or select one, as in risk=1.")
    return np.ravel(ax)


def _name(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _prediction(result: xr.DataArray, ax: Any, prob: float) -> Any:
    return _curves(_band(result, prob), str(result.name).replace("_", " "), ax)


def _curves(band: xr.DataArray, label: str, ax: Any, legend: bool = True) -> Any:
    has_time = band.sizes.get("time", 0) > 1
    others = [str(dim) for dim in band.dims[1:] if dim != "time" or not has_time]
    fixed = [name for name, x in band.coords.items() if x.ndim == 0]
    title = ", ".join(f"{name}: {_name(band[name].item())}" for name in fixed)
    if has_time and len(others) > 1:
        axes = _panels(band[others[0]].to_numpy().tolist(), ax)
        for index, panel in enumerate(axes):
            _curves(band.isel({others[0]: index}), label, panel, legend=False)
        legend_beside(axes[:PANELS_A_ROW][-1], others[-1])
        return axes
    names = [
        ", ".join(map(_name, cell)) for cell in product(*(band[dim].to_numpy().tolist() for dim in others))
    ]
    values = band.to_numpy().reshape(3, len(names), -1)
    if not has_time:
        ax = plots.intervals(names, {"": Band(*values[..., 0])}, label, ax)
        ax.set_ylabel(", ".join(others))
        return ax
    curves = {name: Band(*values[:, index]) for index, name in enumerate(names)}
    ordered = [name for name in names if others == ["tau_d"] and not name[0].isalpha()]
    ax = plots.bands(band.time.to_numpy(), curves, ("time", label, title), "".join(others), ax, ordered)
    if not legend and ax.get_legend():
        ax.get_legend().remove()
    return ax


def _partial_effect(result: xr.Dataset, ax: Any, prob: float) -> Any:
    axes = _curves(_band(result.effect, prob), "effect on latent survival", ax, legend=False)
    worst = _band(result.worst_case, prob)[0].transpose(..., "bound", "time").to_numpy()
    for panel, bounds in zip(np.ravel(axes), worst.reshape(np.size(axes), -1, worst.shape[-1]), strict=True):
        panel.axhline(0, color="0.6", linewidth=0.8, zorder=0)
        # The worst case is often ten times the effect, and would flatten it.
        panel.set_ylim(*1.3 * np.array(panel.get_ylim()))
        panel.plot(result.time, bounds.T, "k:", linewidth=1)[0].set_label("worst case")
    legend_beside(np.ravel(axes)[:PANELS_A_ROW][-1], "tau_d")
    return axes


def _title(check: xr.Dataset) -> str:
    return f"predictive p = {float(check.p_value):.2g}"


def _overlay(check: xr.Dataset, ax: Axes | None, prob: float) -> Axes:
    names = (
        [f"replicates, risk {x}" for x in np.ravel(check.risk)] if "risk" in check.coords else ["replicates"]
    )
    replicated = _band(check.replicated, prob).to_numpy().reshape(3, len(names), -1)
    curves = {name: Band(*replicated[:, index]) for index, name in enumerate(names)}
    observed = dict(zip(names, check.observed.to_numpy().reshape(len(names), -1), strict=True))
    labels = (check.attrs["outcome"], check.attrs["curve"], _title(check))
    return plots.bands(check.time.to_numpy(), curves, labels, ax=ax, observed=observed)


def _pit(check: xr.Dataset, ax: Axes | None, prob: float) -> Axes:
    grid, count = np.linspace(0, 1, 101), check.sizes["row"]
    gaps = [np.searchsorted(np.sort(x), grid, "right") / count - grid for x in check.pit.to_numpy()]
    band = Band(*_band(xr.DataArray(gaps, dims=["draw", "pit"]), prob).to_numpy())
    ax = plots.uniform_quantiles(grid, band, stats.kstwo.ppf(prob, count), ax)
    ax.set_title(_title(check))
    return ax


def _dependence(check: xr.Dataset, ax: Axes | None, prob: float) -> Axes:
    observed, replicated = (np.sqrt(check[name].to_numpy()) for name in ("observed", "replicated"))
    label = "distance from the fitted copula"
    return plots.replicated_statistic(observed, replicated, label, _title(check), ax)


def _choice(check: xr.Dataset, ax: Axes | None, prob: float) -> Axes:
    band = Band(*_band(check.replicated, prob).to_numpy())
    ax = plots.reliability(check.predicted.to_numpy(), check.observed.to_numpy(), band, ax)
    ax.set_title(_title(check))
    return ax


def _intervals(table: pd.DataFrame, ax: Axes | None, prob: float) -> Axes:
    return plots.intervals(list(table.index), {"": _columns(table)}, ax=ax)


def _columns(table: pd.DataFrame) -> Band:
    return Band(table.iloc[:, 0].to_numpy(), table["lower"].to_numpy(), table["upper"].to_numpy())


def _coefficients(table: pd.DataFrame, ax: Axes | None, prob: float) -> Axes:
    rows = table.index.unique("parameter")
    series = {
        name: _columns(table.xs(name, level="model").reindex(rows)) for name in table.index.unique("model")
    }
    return plots.intervals(list(rows), series, "estimate", ax)


def _comparison(table: pd.DataFrame, ax: Axes | None, prob: float) -> Axes:
    column, margin = ("aic_diff", 8) if "aic" in table else ("elpd_diff", -4)
    label = f"{'AIC' if 'aic' in table else 'elpd'} less the best model's, ± 2 standard errors"
    label += "\n(grey: too near the best to lose)"
    return plots.comparison(
        list(table.index), table[column].to_numpy(), table.dse.to_numpy(), margin, label, ax
    )


def _kappas(table: pd.DataFrame, ax: Axes | None, prob: float) -> Axes:
    return plots.heat_map(
        list(table.index),
        list(table.columns),
        table.to_numpy(),
        ("κ₂", "κ₁", "elpd less the best model's"),
        ax,
        span=(-8, 0),
    )


def _sensitivity(table: pd.DataFrame, ax: Axes | None, prob: float) -> Axes:
    series = {name: Band(x := table[name].to_numpy(), 0 * x, x) for name in ("prior", "likelihood")}
    return plots.intervals(list(table.index), series, "sensitivity to power scaling", ax)


FIGURES = {
    figure.__name__.lstrip("_"): figure
    for figure in (
        *(_prediction, _partial_effect, _overlay, _pit, _dependence, _choice),
        *(_intervals, _coefficients, _comparison, _kappas, _sensitivity),
    )
}
