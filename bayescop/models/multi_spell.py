"""Several spells a unit, each ended by one of several competing risks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayescop import copulas, margins
from bayescop.copulas.base import Copula
from bayescop.data.covariates import Covariates
from bayescop.data.design import Design
from bayescop.data.formulas import parse
from bayescop.data.outcomes import read_causes, read_censor_times, read_durations
from bayescop.data.sequences import read_follow_up, read_units
from bayescop.data.table import Table, listed
from bayescop.errors import InputError
from bayescop.likelihoods import histories
from bayescop.likelihoods.lifetimes import CompetingRisks, Lifetime
from bayescop.likelihoods.nested import draw_latent_spells
from bayescop.likelihoods.observations import Groups, Outcomes
from bayescop.likelihoods.spells import SpellProcess
from bayescop.margins.base import Law
from bayescop.models.base import Model
from bayescop.models.dependence import Dependence
from bayescop.models.frames import default_times, with_outcomes
from bayescop.models.regressions import Regressions
from bayescop.ops.formula import Values
from bayescop.results.protocol import Scenario


class _History(NamedTuple):
    table: Table
    spells: Outcomes
    matrices: list[sparse.csr_array]


class MultiSpell(Model):
    """Lo, Mammen and Wilke's model: a mother copula joins the survival functions of a unit's spells.

    Parameters
    ----------
    data
        One row for each spell.
    formula, margin
        One for all risks, or a dict with one for each.
    cause, censored
        The column of each spell's cause, and its label for a censored spell (None if none is).
    unit
        The column that identifies each unit.
    copula
        The mother: independence, gumbel, clayton, frank, joe or amh.
    pool
        Risks to fit as one, such as {"other": [3, 4, 5]}.
    dependence
        A formula without a response for covariates on θ, which are constant within a unit.
    order, followup, terminal
        For replicates and next-spell predictions: the column of each spell's place in its unit, the
        column of each unit's whole window of observation, and the causes that end a unit.
    censor_time
        For replicates with a fixed number of spells, the column of each spell's censoring time.
    upper, entry
        Columns for the upper end of an interval-censored time, and for the time of delayed entry.
    """

    row_dimension = "spell"
    risks: pd.Index

    def __init__(
        self,
        data: Any,
        formula: str | Mapping[Any, str],
        *,
        cause: str | None,
        unit: str,
        censored: Any = 0,
        copula: str | Copula = "gumbel",
        margin: str | Mapping[Any, str] = "lognormal",
        pool: Mapping[Any, Sequence] | None = None,
        dependence: str | None = None,
        order: str | None = None,
        followup: str | None = None,
        terminal: Sequence = (),
        censor_time: str | None = None,
        upper: str | None = None,
        entry: str | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(**self._arguments(locals()))

    def _read(self, table: Table) -> None:
        settings = self.settings
        causes, self.risks = read_causes(
            table, settings["cause"], settings["censored"], settings["pool"]
        )
        formulas = [parse(text) for text in self._by_risk("formula")]
        if len({formula.response for formula in formulas}) > 1:
            raise InputError("Every risk's formula must have the same time on its left.")
        self.outcomes = read_durations(
            table, formulas[0].response, causes, settings["upper"], settings["entry"]
        )
        terminal = self._risk_numbers(settings["terminal"], "terminal")
        self.groups = read_units(
            table, settings["unit"], settings["order"], self.outcomes, terminal
        )
        self.units = self.groups.labels.rename("unit")
        self._censor_time = read_censor_times(table, settings["censor_time"], self.outcomes)
        self.follow_up = read_follow_up(table, settings, self.groups, self.outcomes, terminal)
        designs = {formula.text: formula for formula in formulas}
        built = {text: Design(formula, table) for text, formula in designs.items()}
        for design in built.values():
            design.check_identified()
        self._designs = [built[formula.text] for formula in formulas]
        self._theta_design = self._dependence_design(table.take(self.groups.first_rows))
        for name in self._theta_design.columns if self._theta_design else ():
            codes = table.labels(name).codes
            table.refuse(
                name,
                codes != codes[self.groups.first_rows][self.groups.codes],
                "changes within a unit",
                "A unit has one θ, so covariates on the dependence must be constant within it.",
            )

    def _risk_numbers(self, labels: Any, setting: str) -> list[int]:
        labels = labels if isinstance(labels, list | dict) else [] if labels is None else [labels]
        known = [str(risk) for risk in self.risks]
        if unknown := [label for label in labels if str(label) not in known]:
            raise InputError(
                f"{setting}= names the risk {listed(unknown)}, which has no events in column "
                f"{self.settings['cause']!r}. The risks are {listed(self.risks, 20)}."
            )
        return [1 + known.index(str(label)) for label in labels]

    def _by_risk(self, setting: str) -> list[str]:
        given = self.settings[setting]
        if not isinstance(given, dict):
            return [given] * len(self.risks)
        self._risk_numbers(given, setting)
        if absent := [risk for risk in self.risks if str(risk) not in given]:
            raise InputError(f"{setting}= has no entry for the risk {listed(absent)}.")
        return [given[str(risk)] for risk in self.risks]

    def _assemble(self) -> None:
        mother = copulas.mother(self.settings["copula"])
        if mother.has_parameters and self.groups.sizes.max() < 2:
            raise InputError(
                f"No unit in column {self.settings['unit']!r} has two spells, so the data say nothing "
                "about a mother copula. Check the column, or use copula='independence'."
            )
        fitted = [
            margins.margin(name).fitted_to(self.outcomes.typical)
            for name in self._by_risk("margin")
        ]
        self.durations = Regressions(self._designs, fitted, "risk", self.risks)
        self.joining = Dependence(mother, self._priors, self._theta_design, positive=True)
        self._set_space(*self.durations.parameters)
        self.process = SpellProcess(
            self,
            self.space.size,
            mother,
            self.groups,
            self.outcomes,
            self._censor_time,
            self.follow_up,
        )

    def laws(self, values: Values, rows: np.ndarray) -> list[Law]:
        return self.durations.laws(self.space.split(values), rows)

    def dependence(self, values: Values, units: np.ndarray) -> tuple:
        return self.joining.at_rows(self.space.split(values), units)

    def scenario(self, at: Any, average: bool, history: Any = None) -> Scenario:
        past = None if history is None else self._history(history)
        if past is not None and at is None:
            at = past.table.frame[
                list(self.data.columns.intersection(past.table.frame.columns))
            ].iloc[-1]
        covariates = Covariates(at, average, self.data)
        matrices = {design: covariates.matrix(design) for design in self._designs}
        has_theta = self.joining.design is None or all(
            x in covariates for x in self.joining.design.columns
        )
        rows, weights = covariates.distinct(
            *matrices.values(), *([self.joining.matrix_at(covariates)] if has_theta else [])
        )
        chosen = [matrices[design][rows] for design in self._designs]

        def theta(values: np.ndarray) -> np.ndarray:
            (value,) = self.joining.at(
                self.space.split(values), self.joining.matrix_at(covariates)[rows]
            )
            return value + np.zeros((len(values), 1))

        def members(values: np.ndarray) -> Lifetime:
            alone = self._lifetime(values, chosen)
            return (
                alone
                if past is None
                else self._next_spell(alone, values, theta(values), past, len(rows))
            )

        return Scenario(
            members, weights, covariates.labels, default_times(self.outcomes), self.risks, theta
        )

    def _lifetime(self, values: np.ndarray, matrices: Sequence[sparse.csr_array]) -> CompetingRisks:
        named = self.space.split(values)
        return CompetingRisks(
            [self.durations.law(risk, named, x) for risk, x in enumerate(matrices)]
        )

    def _history(self, history: Any) -> _History:
        """From a fitted unit's id, or a frame of one unit's earlier spells."""
        if not hasattr(history, "columns"):
            if np.ndim(history) or isinstance(history, Mapping) or history not in self.units:
                raise InputError(
                    f"history={history!r} is not one of the units {listed(self.units)}."
                )
            history = self.data.iloc[self.groups.rows(np.array([self.units.get_loc(history)]))]
        table, settings = Table(history), self.settings
        if settings["unit"] in table.frame and table.raw(settings["unit"]).nunique() > 1:
            raise InputError(
                f"history= takes one unit's spells, but {settings['unit']!r} has several."
            )
        ended = np.ones(len(table), int)
        if settings["cause"] is not None:
            causes, fitted = (
                table.labels(settings["cause"]),
                Table(self.data).labels(settings["cause"]),
            )
            code_of = dict(
                zip(
                    fitted.categories,
                    self.outcomes.cause[np.unique(fitted.codes, return_index=True)[1]],
                    strict=True,
                )
            )
            ended = np.array([code_of.get(cause, -1) for cause in causes])
            table.refuse(
                settings["cause"], ended < 0, "has an unknown cause", f"Use {listed(code_of, 20)}."
            )
        spells = read_durations(table, self.outcome_names[0], ended, settings["upper"])
        return _History(table, spells, [design.of(table) for design in self._designs])

    def _next_spell(
        self, alone: Lifetime, values: np.ndarray, theta: np.ndarray, past: _History, rows: int
    ) -> Lifetime:
        earlier, unit = self._lifetime(values, past.matrices), Groups.of(np.zeros(len(past.table)))
        mother, own = self.process.mother, theta[:, :1]
        spells = histories.completed(
            earlier, mother, own, unit, past.spells, np.random.default_rng(0)
        )
        log_sum = unit.logsumexp(histories.log_generators(earlier, mother, own, spells.time))
        return histories.NextSpell(
            alone, mother, own, np.tile(log_sum, rows), np.sum(spells.cause > 0)
        )

    def simulated(
        self, values: np.ndarray, rng: np.random.Generator, tau_d: float | None = None
    ) -> pd.DataFrame:
        settings, latent = self.settings, {}
        if tau_d is None:
            _, rows, spells = self.process.replicates(values[None], rng)
        else:
            times, spells = draw_latent_spells(self.process, values, tau_d, rng)
            rows, latent = (
                np.arange(len(self.data)),
                {f"latent_{risk}": x for risk, x in zip(self.risks, times, strict=True)},
            )
        frame = self.data.iloc[rows].reset_index(drop=True)
        frame = with_outcomes(
            frame,
            np.arange(len(rows)),
            spells,
            self.outcome_names[0],
            settings["cause"],
            settings["upper"],
        )
        if settings["cause"] is not None:
            if settings["censored"] is None and not spells.cause.all():
                raise InputError(
                    "Some simulated spells are censored, so the model needs a censored= label."
                )
            pools = {
                str(label): np.ravel(members)[0]
                for label, members in (settings["pool"] or {}).items()
            }
            causes = {
                str(x): x for x in Table(self.data).labels(settings["cause"]).categories
            } | pools
            labels = [settings["censored"], *(causes[str(risk)] for risk in self.risks)]
            frame[settings["cause"]] = [labels[cause] for cause in spells.cause]
        if self.follow_up and tau_d is None and settings["order"] is not None:
            frame[settings["order"]] = frame.groupby(settings["unit"], observed=True).cumcount() + 1
        if settings["entry"] is not None:
            frame[settings["entry"]] = spells.entry
        return frame.assign(**latent)

    @property
    def outcome_names(self) -> list[str]:
        return [self._designs[0].formula.response]

    @property
    def row_labels(self) -> pd.Index:
        return pd.RangeIndex(len(self.data))

    @property
    def outcome_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.outcomes._asdict(), self.units[self.groups.codes])

    @property
    def notes(self) -> list[str]:
        between_spells = (
            "tau is the dependence between a unit's spells. " * self.copula.has_parameters
        )
        between_risks = "The data say nothing about the dependence between risks." * (
            len(self.risks) > 1
        )
        return [(between_spells + between_risks).strip()] if between_spells or between_risks else []

    def _describe(self) -> list[str]:
        counts = np.bincount(self.outcomes.cause)
        risks = [
            f"risk {risk} ({count:,} events): {design.formula} ({margin.name})"
            for risk, count, design, margin in zip(
                self.risks, counts[1:], self._designs, self.durations.margins, strict=True
            )
        ]
        return [
            f"MultiSpell: {len(self.units):,} units, {len(self.data):,} spells (at most "
            f"{self.groups.sizes.max():,} a unit), {counts[0]:,} censored",
            *risks,
            f"copula: {self.name}, joining survival functions",
            "replicates: "
            + ("until follow-up ends" if self.follow_up else "with each unit's number of spells"),
        ]
