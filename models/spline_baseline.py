"""A wrong margin can pass for dependence. Does a spline baseline cure that, and keep a true theta?

Durations are log-normal. Each data set is fitted with nm(1,2), under a Weibull and a spline margin.
The spline frees the baseline, but covariates still act on the hazard in proportion. Strong effects
on the time scale, as with a sharply peaked log-logistic, can therefore leave some false dependence.
"""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

import command_line as cli
import numpy as np
import pandas as pd
import simulated_data
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

import bayescop as bc

TRUTHS = {"no dependence": 0.0, "normal mode": simulated_data.THETA}
MARGINS = ["weibull", "spline"]
SIGMA = 1.0
SAMPLER = {"draws": 500, "chains": 2, "cores": 1}


def trial(truth: str, seed: int, cabinets: int) -> pd.DataFrame:
    """θ's posterior under each margin, on one simulated data set."""
    data = simulated_data.coalitions(
        seed, cabinets, TRUTHS[truth], most_parties=4, margin="lognormal", spread={"sigma": SIGMA}
    )
    rows = []
    for margin in MARGINS:
        model = simulated_data.cabinet_model(data, copula="nm(1,2)", margin=margin)
        with warnings.catch_warnings(action="ignore", category=bc.FitWarning):  # counted instead
            fit = model.fit(random_seed=seed, progressbar=False, **SAMPLER)
        theta = fit.summary().loc["theta", ["mean", "lower", "upper"]]
        checks = {"flagged": bool(fit.problems), "r_hat": fit.modes.rhat.max()}
        rows.append({"margin": margin, "truth": TRUTHS[truth], **theta, **checks})
    return pd.DataFrame(rows)


def study(
    samples: int = 40, cabinets: int = 1500, seed: int = 1, executor: Executor | None = None
) -> pd.DataFrame:
    return cli.repeat(partial(trial, cabinets=cabinets), TRUTHS, samples, seed, executor)


def summary(results: pd.DataFrame) -> pd.DataFrame:
    measures = results.assign(
        error=results["mean"] - results.truth,
        covers=results.truth.between(results.lower, results.upper),
        finds=(results.lower > 0) | (results.upper < 0),
        width=results.upper - results.lower,
    )
    return measures.groupby(["scenario", "margin"], sort=False).agg(
        theta=("truth", "first"),
        bias=("error", "mean"),
        bias_se=("error", "sem"),
        coverage=("covers", "mean"),
        excludes_0=("finds", "mean"),
        width=("width", "mean"),
    )


def figure_of(results: pd.DataFrame) -> Figure:
    figure, axes = plt.subplots(2, 2, figsize=(9, 5.5), layout="constrained", sharex=True, sharey=True)
    cells = results.groupby(["scenario", "margin"], sort=False)
    for ax, ((truth, margin), rows) in zip(axes.flat, cells, strict=True):
        rows, places = rows.sort_values("mean"), np.arange(1, len(rows) + 1)
        colours = np.where(rows.truth.between(rows.lower, rows.upper), "C0", "C3").tolist()
        ax.vlines(places, rows.lower, rows.upper, colours, alpha=0.5)
        ax.scatter(places, rows["mean"], 8, colours)
        ax.axhline(TRUTHS[truth], color="k", linewidth=0.8)
        ax.set_title(f"{truth}, {margin} margin")
    figure.supxlabel("data sets, by estimate; red intervals miss the truth", fontsize="medium")
    figure.supylabel("θ, with 95% interval", fontsize="medium")
    return figure


@cli.plain_messages()
def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.parser_for(__doc__)
    parser.add_argument("--samples", type=cli.whole_number, help="data sets for each truth (40)")
    parser.add_argument("--size", type=cli.whole_number, help="cabinets in each data set (1500)")
    options = parser.parse_args(arguments)
    samples = options.samples or (2 if options.quick else 40)
    cabinets = options.size or (300 if options.quick else 1500)
    with cli.executor_for(options.workers) as executor:
        results = study(samples, cabinets, options.seed, executor)
    cli.show(
        f"Posterior means and 95% intervals of theta, over {samples} data sets for each truth",
        summary(results),
        f"{cabinets} cabinets with 7 or 15 alternatives and log-normal durations (sigma = {SIGMA}); "
        f"{SAMPLER['chains']} chains of {SAMPLER['draws']} draws; seed {options.seed}.",
        f"{results.flagged.sum()} of {len(results)} fits failed a check of the sampler, and are "
        f"counted like the rest. The largest R-hat is {results.r_hat.max():.3f}.",
    )
    cli.save(figure_of(results), options.output, "spline_baseline")


if __name__ == "__main__":
    main()
