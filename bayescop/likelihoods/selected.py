"""What processes share whose duration is seen only after a choice or a selection."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayescop.likelihoods import residuals
from bayescop.likelihoods.censoring import censor, censoring_times
from bayescop.likelihoods.lifetimes import Selected
from bayescop.likelihoods.observations import Outcomes, Sample
from bayescop.likelihoods.process import Process, Scatter


class SelectedProcess(Process):
    outcomes: Outcomes
    censor_time: np.ndarray | None

    def lifetime(self, values: np.ndarray) -> Selected:
        """Each observed duration, given what was chosen or selected in the data."""
        raise NotImplementedError

    def chances(self, values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Each kind of alternative's mean probability and its count; then the kinds that were
        chosen in the data, and in each replicate."""
        raise NotImplementedError

    def censored(self, time: np.ndarray, rng: np.random.Generator) -> Outcomes:
        limit = censoring_times(self.outcomes, self.censor_time, len(time), rng)
        return censor(time, np.ones(time.shape, int), limit, self.outcomes.entry)

    def draw_durations(self, values: np.ndarray, rng: np.random.Generator) -> Outcomes:
        lifetime = self.lifetime(values)
        at_entry = residuals.level_at_entry(lifetime, self.outcomes)
        return self.censored(lifetime.time_at(at_entry - rng.standard_exponential(at_entry.shape)), rng)

    def samples(self, values: np.ndarray, rng: np.random.Generator, replicated: bool) -> list[Sample]:
        if replicated:
            return [Sample.of(self.draw_durations(values, rng), len(values))]
        return [Sample.of(residuals.completed(self.lifetime(values), self.outcomes, rng), len(values))]

    def residuals(self, values: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        return [residuals.pit(self.lifetime(values), self.outcomes, rng)]

    def uniforms(self, values: np.ndarray, samples: Sequence[Sample]) -> list[np.ndarray]:
        lifetime = self.lifetime(values)
        u = special.expit(lifetime.logit).ravel()
        far_end = np.full_like(u, lifetime.side < 0)
        return [np.sort([far_end, u], axis=0), residuals.cdf_bounds(lifetime.law, samples[0])]

    def scatter(self, values: np.ndarray, rng: np.random.Generator) -> Scatter:
        """As in Fukumoto's Figure 6, each point is at the edge of what is known."""
        u, v = self.uniforms(values, self.samples(values, rng, False))
        is_below = self.lifetime(values).side > 0
        label = "probability of being chosen" if is_below else "probability of not being selected"
        return u[int(is_below)], v[0], self.outcomes.cause == 0, (label, "F(time)")
