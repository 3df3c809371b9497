"""What results need from a model."""

from collections.abc import Mapping
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from bayescop.copulas.base import Copula
from bayescop.ops.formula import Values
from bayescop.parameters.space import Space


class Fittable(Protocol):
    data: pd.DataFrame
    settings: dict[str, Any]
    space: Space
    process: Any
    units: pd.Index
    is_two_step: bool  # whether `trained_on` changes the likelihood

    @property
    def row_dimension(self) -> str: ...

    @property
    def row_labels(self) -> pd.Index: ...

    @property
    def name(self) -> str: ...

    @property
    def copula(self) -> Copula: ...

    @property
    def notes(self) -> list[str]:
        """What a reader of the summary must know."""

    @property
    def outcome_table(self) -> pd.DataFrame:
        """What the likelihood is a density of, by unit. Fits compare only if these agree."""

    def derived(self, named: Mapping[str, Values]) -> dict[str, Values]: ...

    def with_copula(self, copula: str | Copula) -> Self: ...

    def trained_on(self, units: np.ndarray) -> Self: ...
