"""What the scripts share: options, CSV files, worker processes, tables and figures."""

import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

import bayescop as bc
from bayescop.data.table import listed
from bayescop.results.tables import report
from bayescop.tasks import run_tasks, seed_for

READING_HINT = "Check --sep, --skip-rows (for lines above the header) and --encoding."


def whole_number(text: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def parser_for(description: str | None, workers: bool = True) -> ArgumentParser:
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--output", type=Path, default=Path("output"), help="folder for figures (%(default)s)")
    add("--seed", type=partial(whole_number, least=0), default=1, help="random seed (%(default)s)")
    add("--quick", action="store_true", help="a tiny run that takes seconds")
    if workers:
        add("--workers", type=whole_number, default=1, help="processes to fit in (%(default)s)")
    return parser


def add_criterion(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ic",
        choices=["loo", "waic", "aic"],
        default="loo",
        help="how to compare models (%(default)s); aic fits by maximum likelihood instead of NUTS",
    )


def add_csv_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading CSV files").add_argument
    add("--sep", default=",", help=r"separator, such as ';' or '\t' (a comma)")
    add("--decimal", default=".", help="decimal mark (a point)")
    add("--thousands", help="thousands mark (none)")
    add("--encoding", default="utf-8", help="such as cp1252 or utf-16 (%(default)s)")
    add("--skip-rows", type=partial(whole_number, least=0), default=0, help="lines above the header")
    add("--na-values", nargs="+", help="more marks for a missing value")


def read_csv(path: Path, options: Namespace, needs: Iterable[str]) -> pd.DataFrame:
    """Rows are labelled as a spreadsheet numbers them, so that error messages point at them."""
    try:
        # pandas only warns when it cuts off rows that are longer than the header.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                path,
                sep=options.sep.replace(r"\t", "\t"),
                decimal=options.decimal,
                thousands=options.thousands,
                encoding=options.encoding,
                skiprows=options.skip_rows,
                na_values=options.na_values,
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
            )
    except OSError as error:
        raise bc.InputError(f"Can't open {path}: {error.strerror or error}.") from None
    except (ValueError, LookupError, EOFError, pd.errors.ParserWarning) as error:
        reason = str(error).strip().split(". This leads")[0].rstrip(".")
        raise bc.InputError(f"Can't read {path}: {reason}. {READING_HINT}") from None
    frame.index += options.skip_rows + 2
    frame = frame.rename(columns=str.strip).dropna(how="all")
    if absent := [name for name in needs if name not in frame]:
        raise bc.InputError(
            f"{path} has no column {listed(absent)}; it has {listed(frame.columns, 12)}. If the "
            f"names differ, give yours (see --help). If these are not its columns: {READING_HINT}"
        )
    return frame


@contextmanager
def plain_messages() -> Iterator[None]:
    """Bad input ends in one message and exit status 2. Warnings come without their source line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        try:
            yield
        except (bc.InputError, bc.FitError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            raise SystemExit(2) from None


def executor_for(workers: int) -> AbstractContextManager[Executor | None]:
    """Spawned, because a forked child would inherit the locks of the sampler's threads."""
    return ProcessPoolExecutor(workers, get_context("spawn")) if workers > 1 else nullcontext()


def fit_options(options: Namespace) -> dict[str, Any]:
    """The arguments for `bc.sweep` that follow from --ic, --quick and --workers."""
    if options.ic == "aic":
        return {"method": "mle"}
    sampler = {"draws": 500, "chains": 2} if options.quick else {}
    return sampler | {"cores": 1 if options.workers > 1 else None, "random_seed": options.seed}


def repeat(
    trial: Callable[..., pd.DataFrame],
    scenarios: Iterable[str],
    count: int,
    seed: int,
    executor: Executor | None,
) -> pd.DataFrame:
    """The rows of `trial(scenario, seed)`, `count` times a scenario, the same on any executor."""
    tasks = {
        (scenario, index): partial(trial, scenario, seed_for(seed, scenario, index))
        for scenario in scenarios
        for index in range(count)
    }
    results = dict(run_tasks(tasks, executor, "Simulating"))
    rows = pd.concat({key: results[key] for key in tasks}, names=["scenario", "sample"])
    return rows.reset_index(["scenario", "sample"]).reset_index(drop=True)


def side_by_side(fits: Mapping[str, Any], parameters: list[str] | None = None) -> pd.DataFrame:
    """A column for each fit, of estimates with their standard errors in brackets."""
    table = bc.coefficients(fits, parameters)
    cells = table.estimate.map("{:.3f}".format) + table.se.map(
        lambda se: " (on bound)" if pd.isna(se) else f" ({se:.3f})"
    )
    wide = cells.unstack("model").reindex(table.index.unique("parameter"), columns=list(fits))
    return wide.fillna("").rename_axis(index=None, columns=None)


def show(title: str, table: pd.DataFrame, *notes: str) -> None:
    print(f"\n{title}\n{report(table, [*getattr(table, 'notes', ()), *notes])!r}", flush=True)


def save(figure: Figure, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := folder / f"{name}.png", dpi=130)
    plt.close(figure)
    print(f"Saved {path}")
