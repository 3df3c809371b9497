"""The result of `model.mle()`."""

from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from bayescop.data.arguments import check_share
from bayescop.errors import InputError
from bayescop.inference.maximum import Maximum, maximise, maximise_in_two_stages
from bayescop.inference.target import Target
from bayescop.results.elpd import unit_terms
from bayescop.results.estimates import Estimates
from bayescop.results.protocol import Fittable
from bayescop.results.reporting import flattened, reported
from bayescop.results.tables import Report, report


def _likelihood(model: Fittable) -> Target:
    return Target(model.space.without_prior_bounds(), model.process.blocks, with_prior=False)


class MaximumLikelihood(Estimates):
    """`params` holds the estimates: numbers, or labelled arrays."""

    def __init__(self, model: Fittable, maximum: Maximum, errors: str) -> None:
        self._maximum, self._errors = maximum, errors
        self._space = model.space.without_prior_bounds()
        self.loglik = maximum.loglik
        self.n_parameters = len(maximum.point)
        self.aic = 2 * self.n_parameters - 2 * self.loglik
        # Far enough out that a parameter on its bound rounds to the bound itself.
        point = np.where(maximum.on_bound, np.copysign(750, maximum.point), maximum.point)
        at_bound, near = self._space.constrain(np.array([point, maximum.point]))
        is_exact = (abs(at_bound - near) < 1e-9) & (not model.copula.open_bounds)
        super().__init__(model, near)
        self.estimates = reported(model, np.where(is_exact, at_bound, near))
        self.on_bound = self._space.point_labels[maximum.on_bound].tolist()
        self.params = {name: x if x.ndim else float(x) for name, x in self.estimates.data_vars.items()}

    @classmethod
    def estimate(cls, model: Fittable, method: str, robust: bool) -> Self:
        if method not in ("joint", "two-stage"):
            raise InputError(f"method is 'joint' or 'two-stage', not {method!r}.")
        if any(parameter.spread for parameter in model.space):
            raise InputError(
                "Partially pooled group effects have no maximum-likelihood estimate here. Use fit()."
            )
        if method == "two-stage" and model.copula.has_parameters:
            margins = _likelihood(model.with_copula("independence"))
            return cls(
                model, maximise_in_two_stages(_likelihood(model), margins), "two-stage, clustered by unit"
            )
        robust = robust or method == "two-stage"
        return cls(
            model, maximise(_likelihood(model), robust), "clustered by unit" if robust else "from the Hessian"
        )

    @property
    def unit_terms(self) -> np.ndarray:
        """Each unit's log-likelihood at the estimate."""
        return np.hstack(list(unit_terms(self.model, self.values)))[0]

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the estimates, by the delta method. It is missing for a parameter on its bound."""
        point = self._maximum.point
        steps = 1e-6 * np.eye(len(point))
        values = self._space.constrain(np.stack([point + steps, point - steps]))
        labels, (ahead, behind) = flattened(
            self.model, reported(self.model, values, ["side", "step"]), ["side", "step"]
        )
        slopes = (ahead - behind) / 2e-6
        covariance = slopes.T @ self._maximum.covariance @ slopes
        known = np.diag(covariance) > 0
        return pd.DataFrame(np.where(np.outer(known, known), covariance, np.nan), labels, labels)

    @property
    def local_maxima(self) -> pd.DataFrame:
        """Every maximum that the starts in θ led to, the best first."""
        peaks = [(self._maximum.point, self.loglik), *self._maximum.others]
        values = self._space.constrain(np.array([point for point, _ in peaks]))
        theta = self._space.split(values).get("theta", np.zeros((len(peaks), 1)))[:, 0]
        return pd.DataFrame({"theta": theta, "loglik": [value for _, value in peaks]})

    def summary(self, prob: float = 0.95) -> Report:
        """Estimates, standard errors and Wald intervals."""
        check_share("prob", prob)
        labels, estimate = flattened(self.model, self.estimates)
        error = np.sqrt(np.diag(self.covariance))
        half = stats.norm.ppf((1 + prob) / 2) * error
        table = {"estimate": estimate, "se": error, "lower": estimate - half, "upper": estimate + half}
        notes = [
            f"Log-likelihood {self.loglik:.3f}, AIC {self.aic:.3f}. "
            f"Standard errors: {self._errors}; {prob:.0%} intervals."
        ]
        if self.on_bound:
            notes.append(
                f"The maximum is on the bound of {', '.join(self.on_bound)}, which therefore has no "
                "standard error. The other errors take it as fixed there, and AIC still counts it."
            )
        notes += [
            f"There is a lower local maximum at theta = {theta:.3g} (log-likelihood {loglik:.2f})."
            for theta, loglik in self.local_maxima.to_numpy()[1:]
        ]
        return report(pd.DataFrame(table, labels), [*notes, *self.model.notes])

    def __repr__(self) -> str:
        return f"Maximum likelihood for {type(self.model).__name__}, {self.model.name}\n{self.summary()!r}"
