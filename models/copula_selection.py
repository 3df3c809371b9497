"""How often does LOO find a normal mode copula that is there, and dependence that is not?

A model wins if it leads every other by more than 4 in elpd and by more than two standard errors of
the difference. It beats independence if it leads that one model by as much.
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
from bayescop.workflow.comparing import LEAST_LEAD, WINS

CANDIDATES = ["independence", "gaussian", "clayton", "frank", "nm(1,2)", "nm(2,1)"]
TRUTHS = {"nm(1,2)": simulated_data.THETA, "independence": 0.0}
SAMPLER = {"draws": 500, "chains": 2, "cores": 1}


def trial(truth: str, seed: int, cabinets: int) -> pd.DataFrame:
    """A row for each candidate, on one simulated data set."""
    data = simulated_data.coalitions(seed, cabinets, TRUTHS[truth], most_parties=4)
    model = simulated_data.cabinet_model(data)
    with warnings.catch_warnings(action="ignore", category=bc.FitWarning):  # counted instead
        fits = bc.sweep(model, CANDIDATES, random_seed=seed, progressbar=False, **SAMPLER)
    if fits.missing:
        raise bc.FitError(f"With the seed {seed}: {fits!r}")
    table, rows = bc.compare(fits), []
    for name, fit in fits.items():
        pair = bc.compare({name: fit, "independence": fits["independence"]})
        rows.append(
            {
                "copula": name,
                "lead": table.elpd[name] - table.elpd["independence"],
                "ranks first": table.index[0] == name,
                "wins": table.verdict[name] == WINS,
                "beats independence": name != "independence" and pair.verdict[name] == WINS,
                "flagged": bool(fit.problems or table.unreliable[name]),
                "r_hat": fit.modes.rhat.max(),
            }
        )
    return pd.DataFrame(rows)


def study(
    samples: int = 50, cabinets: int = 432, seed: int = 1, executor: Executor | None = None
) -> pd.DataFrame:
    return cli.repeat(partial(trial, cabinets=cabinets), TRUTHS, samples, seed, executor)


def counts(results: pd.DataFrame) -> pd.DataFrame:
    """The number of data sets with each outcome, for each candidate and for any of them."""
    outcomes = ["ranks first", "wins", "beats independence"]
    table = results.groupby("copula", sort=False)[outcomes].sum()
    table.loc["any"] = results.groupby("sample")[outcomes].any().sum()
    return table


def figure_of(results: pd.DataFrame) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained", sharey=True)
    for ax, (truth, rows) in zip(axes, results.groupby("scenario", sort=False), strict=True):
        leads = rows.pivot(index="sample", columns="copula", values="lead")[CANDIDATES[1:]]
        jitter = np.linspace(-0.25, 0.25, len(leads))[:, None]
        ax.plot(leads.to_numpy(), np.arange(leads.shape[1]) + jitter, "C0.", alpha=0.6)
        ax.axvline(0, color="0.7", linewidth=0.8)
        ax.axvline(LEAST_LEAD, color="k", linestyle=":", label="least lead for a win")
        ax.set_yticks(range(leads.shape[1]), leads.columns)
        ax.set(title=f"truth: {truth}", xlabel="elpd less that of independence")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", frameon=False)
    return figure


@cli.plain_messages()
def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.parser_for(__doc__)
    parser.add_argument("--samples", type=cli.whole_number, help="data sets for each truth (50)")
    parser.add_argument("--size", type=cli.whole_number, help="cabinets in each data set (432)")
    options = parser.parse_args(arguments)
    samples = options.samples or (1 if options.quick else 50)
    cabinets = options.size or (150 if options.quick else 432)
    with cli.executor_for(options.workers) as executor:
        results = study(samples, cabinets, options.seed, executor)
    print(
        f"{cabinets} cabinets with 7 or 15 alternatives and Weibull durations; "
        f"{SAMPLER['chains']} chains of {SAMPLER['draws']} draws; LOO; seed {options.seed}."
    )
    for truth, rows in results.groupby("scenario", sort=False):
        cli.show(
            f"Truth {truth} (theta = {TRUTHS[truth]}): counts among {samples} data sets",
            counts(rows),
            f"{rows.flagged.sum()} of {len(rows)} fits failed a check of the sampler or of LOO, and "
            f"are counted like the rest. The largest R-hat is {rows.r_hat.max():.3f}.",
        )
    cli.save(figure_of(results), options.output, "copula_selection")


if __name__ == "__main__":
    main()
