"""Lo, Mammen and Wilke's (2020) simulation study, Tables 1-3, by maximum likelihood.

The truth is given by its cause-specific hazards and its mother copula. These fix the law of the
observed spells, so the daughter's tau_D changes only the latent curves that are to be recovered,
and one data set serves all nine models. --nested draws latent times from the nested copula instead,
once for each true tau_D: the same law, at three times the cost.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cache, partial
from typing import NamedTuple

import command_line as cli
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from published_tables import PUBLISHED, PUBLISHED_SAMPLES
from simulated_data import empty_spells

import bayescop as bc
from bayescop.results.estimates import Estimates

HAZARDS = {"beta": [[0.5], [2.0]], "sigma": [2.0, 1.5]}  # log-normal, for two risks
GRID_POINTS, GRID_QUANTILE = 100, 0.99
QUANTITIES = ["tau_M", "S_1", "S_2"]


class Case(NamedTuple):
    """The true τ_D, and what the analyst assumes."""

    true_tau_d: float
    tau_d: float | str
    mother: str = "gumbel"
    daughter: str = "gumbel"
    margin: str = "lognormal"


class Design(NamedTuple):
    table: int
    units: tuple[int, ...]  # with one, two and three spells
    tau_m: float
    cases: dict[str, Case]


NINE_MODELS = {
    "1 correct": Case(0.3, 0.3),
    "2 correct": Case(0.7, 0.7),
    "3 tau_D = tau_M": Case(0.7, "mother"),
    "4 tau_D = 0.3": Case(0.7, 0.3),
    "5 tau_D = 0": Case(0.7, 0.0),
    "6 Frank": Case(0.3, 0.3, "frank", "frank"),
    "7 Clayton": Case(0.3, 0.3, "clayton", "clayton"),
    "8 Gompertz": Case(0.3, 0.3, margin="gompertz"),
    "9 Frank, log-logistic": Case(0.3, 0.3, "frank", "frank", "loglogistic"),
}
TWO_MODELS = {"multiple spells": Case(0.7, 0.7), "single spells": Case(0.7, 0.7, "independence")}
DESIGNS = {
    "Table 1": Design(1, (100, 50, 50), 0.3, NINE_MODELS),
    "Table 2": Design(2, (0, 100), 0.3, NINE_MODELS),
    "Table 3, 119 units": Design(3, (3, 1, 115), 0.7, TWO_MODELS),
    "Table 3, 330 units": Design(3, (317, 6, 7), 0.7, TWO_MODELS),
}


@cache
def truth(name: str) -> Estimates:
    """A design's model at its true parameters."""
    parameters = HAZARDS | {"tau": DESIGNS[name].tau_m}
    spells = empty_spells(DESIGNS[name].units)
    data = bc.simulate_spells(spells, "time ~ 1", parameters, unit="unit", risks=[1, 2], random_seed=0)
    model = bc.MultiSpell(data, "time ~ 1", cause="cause", unit="unit", censored=None)
    return model.at_parameters(parameters)


@cache
def time_grid() -> np.ndarray:
    end = truth("Table 1").predict("quantile", probs=GRID_QUANTILE).item()
    return np.linspace(0, end, GRID_POINTS + 1)[1:]


def latent_curves(source: Estimates, tau_d: Sequence[float | str], daughter: str) -> np.ndarray:
    curves = source.latent_survival(time_grid(), list(tau_d), daughter)
    return curves.transpose("tau_d", "risk", "time").to_numpy()


@cache
def true_curves(name: str, tau_d: float) -> np.ndarray:
    return latent_curves(truth(name), [tau_d], "gumbel")[0]


def errors(name: str, model: bc.MultiSpell, labels: Sequence[str]) -> list[dict]:
    """A row for each quantity in each of these cases, which share one fit."""
    design = DESIGNS[name]
    cases = [design.cases[label] for label in labels]
    try:
        fit = model.replace(copula=cases[0].mother, margin=cases[0].margin).mle()
    except bc.FitError as error:
        # A Gompertz margin can tend to a shifted exponential, as its odds and slope grow without end.
        return [{"model": label, "failure": str(error)} for label in labels]
    curves = latent_curves(fit, [case.tau_d for case in cases], cases[0].daughter)
    rows = []
    for label, case, estimates in zip(labels, cases, curves, strict=True):
        targets = true_curves(name, case.true_tau_d)
        pairs = [(fit.params.get("tau"), design.tau_m), *zip(estimates, targets, strict=True)]
        rows += [
            {
                "model": label,
                "quantity": quantity,
                "error": np.mean(estimate - target),
                "squared": np.mean((estimate - target) ** 2),
                "target": np.mean(target),
                "on_bound": ", ".join(fit.on_bound) or None,
            }
            for quantity, (estimate, target) in zip(QUANTITIES, pairs, strict=True)
            if estimate is not None
        ]
    return rows


def trial(name: str, seed: int, nested: bool) -> pd.DataFrame:
    """One sample of a design. Each distinct pair of data and model is fitted once."""
    plan: dict[float | None, dict[tuple, list[str]]] = {}
    for label, case in DESIGNS[name].cases.items():
        fits = plan.setdefault(case.true_tau_d if nested else None, {})
        fits.setdefault((case.mother, case.daughter, case.margin), []).append(label)
    rng, rows = np.random.default_rng(seed), []
    for tau_d, fits in plan.items():
        model = truth(name).model.replace(truth(name).simulate(rng, tau_d=tau_d))
        rows += [row for labels in fits.values() for row in errors(name, model, labels)]
    columns = ["model", "quantity", "error", "squared", "target", "on_bound", "failure"]
    return pd.DataFrame(rows, columns=columns)


def study(
    tables: Sequence[int] = (1, 2, 3),
    samples: int = PUBLISHED_SAMPLES,
    seed: int = 1,
    executor: Executor | None = None,
    nested: bool = False,
) -> pd.DataFrame:
    """The errors of every model in every sample. `summary` turns one scenario's into its table."""
    names = [name for name, design in DESIGNS.items() if design.table in tables]
    return cli.repeat(partial(trial, nested=nested), names, samples, seed, executor)


def summary(results: pd.DataFrame, name: str) -> pd.DataFrame:
    """Our measures beside the paper's, and for τ_M the standard errors of their differences."""
    cells = results[results.scenario == name].groupby(["model", "quantity"])
    order = pd.MultiIndex.from_product([DESIGNS[name].cases, QUANTITIES], names=cells.keys)
    order = order[[cell != ("single spells", "tau_M") for cell in order]]
    paper = pd.DataFrame(PUBLISHED[name], order, ["AB", "AMSE", "RAMSE"])
    bias, mse, count = cells.error.mean(), cells.squared.mean(), cells.size()
    bias_se = np.sqrt(cells.error.var() / count + (paper.AMSE - paper.AB**2) / PUBLISHED_SAMPLES)
    # The paper gives no spread for its squared errors, so ours stands for both.
    mse_se = cells.squared.std() * np.sqrt(1 / count + 1 / PUBLISHED_SAMPLES)
    columns = {
        "AB": bias,
        "AB paper": paper.AB,
        "AB se": bias_se,
        "AMSE": mse,
        "AMSE paper": paper.AMSE,
        "AMSE se": mse_se,
        "RAMSE %": 100 * mse / cells.target.mean(),
        "RAMSE % paper": paper.RAMSE,
    }
    table = pd.DataFrame(columns).reindex(order)
    is_tau = order.get_level_values(1) == "tau_M"
    table.loc[is_tau, "RAMSE %"] = table.loc[~is_tau, ["AB se", "AMSE se"]] = np.nan
    return table


def distances(table: pd.DataFrame) -> pd.DataFrame:
    """How far each model's τ_M row is from the paper's, in standard errors of the difference."""
    tau = table.xs("tau_M", level=1)
    return pd.DataFrame({x: (tau[x] - tau[f"{x} paper"]) / tau[f"{x} se"] for x in ("AB", "AMSE")})


def notes(results: pd.DataFrame, table: pd.DataFrame) -> list[str]:
    # The paper defines the margins of models 8 and 9 only in its supplement.
    largest = distances(table).head(7).abs().max()
    lines = [
        f"tau_M{' in models 1-7' * (len(table) > 21)} is within {largest.AB:.1f} standard errors of "
        f"the paper in bias, and {largest.AMSE:.1f} in MSE."
    ]
    fits = results.drop_duplicates(["sample", "model"])
    for (model, bound), count in fits.groupby(["model", "on_bound"]).size().items():
        lines.append(f"Model {model}: {count} maxima on the bound of {bound}, which are included.")
    for (model, failure), count in fits.groupby(["model", "failure"]).size().items():
        lines.append(f"Model {model}: {count} samples have no estimate and are left out. {failure}")
    return lines if fits.failure.any() else [*lines, "Every fit succeeded."]


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    def text(column: pd.Series) -> pd.Series:
        digits = 2 if "%" in str(column.name) else 5
        return column.map(lambda value: "" if np.isnan(value) else f"{value:.{digits}f}")

    return table.apply(text)


def figure_of(table: pd.DataFrame, name: str) -> Figure:
    models = table.index.unique(0)
    size = (11, 1.5 + 0.25 * len(models))
    figure, axes = plt.subplots(1, 3, figsize=size, layout="constrained", sharey=True)
    for ax, quantity in zip(axes, QUANTITIES, strict=True):
        rows = table.xs(quantity, level=1).reindex(models)
        ax.axvline(0, color="0.7", linewidth=0.8)
        ax.plot(rows.AB, range(len(models)), "o", label="bayescop")
        ends = (rows.AB + side * rows["AB se"] for side in (-3, 3))
        ax.hlines(range(len(models)), *ends, label="± 3 se of the difference")
        ax.plot(rows["AB paper"], range(len(models)), "kx", label="published")
        ax.locator_params("x", nbins=4)
        ax.set(xlabel=f"bias of {quantity}", ylim=(len(models) - 0.5, -0.5))
    axes[0].set_yticks(range(len(models)), models)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.suptitle(name)
    return figure


@cli.plain_messages()
def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.parser_for(__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", type=int, choices=[1, 2, 3], default=[1, 2, 3], help="(all three)")
    add("--samples", type=cli.whole_number, help=f"for each design ({PUBLISHED_SAMPLES})")
    add("--nested", action="store_true", help="draw latent times from the nested copula")
    options = parser.parse_args(arguments)
    samples = options.samples or (5 if options.quick else PUBLISHED_SAMPLES)
    with cli.executor_for(options.workers) as executor:
        results = study(options.tables, samples, options.seed, executor, options.nested)
    print(
        f"{samples} samples, seed {options.seed}. 'paper' is Lo, Mammen and Wilke (2020), and 'se' "
        f"the standard error of\nthe difference. Our grid is {GRID_POINTS} equal steps up to "
        f"t = {time_grid()[-1]:.1f}, the {GRID_QUANTILE:.0%} quantile of a spell.\nThe paper does not "
        "give its grid, so the S rows can't be matched. RAMSE is AMSE over the mean of S."
    )
    for name, rows in results.groupby("scenario", sort=False):
        design, table = DESIGNS[name], summary(results, name)
        title = f"{name}: {'/'.join(map(str, design.units))} units by number of spells"
        cli.show(f"{title}, tau_M = {design.tau_m}", formatted(table), *notes(rows, table))
        stem = name.lower().replace(",", "").replace(" ", "_")
        cli.save(figure_of(table, name), options.output, f"spell_simulation_{stem}")


if __name__ == "__main__":
    main()
