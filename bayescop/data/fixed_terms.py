"""Evaluate a formula's fixed terms with formulaic, once it is known that the result will fit."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval
from scipy import sparse

from bayescop.data.expressions import Ingredient
from bayescop.data.formulas import ParsedFormula
from bayescop.data.limits import LARGEST_NUMBER, check_size
from bayescop.data.table import Table, listed
from bayescop.errors import InputError

type Columns = Mapping[str, np.ndarray | pd.Categorical]


class FixedTerms:
    """`fit` fixes the `names`, and the levels and transformations that `of` applies to new rows."""

    def __init__(self, formula: ParsedFormula) -> None:
        self._formula, self._rewriter = formula, formula.rewriter

    def fit(self, table: Table) -> sparse.csc_array:
        factors = {factor for term in self._formula.terms for factor in term}
        categories = {x.category for x in factors}
        computed_with = {name for x in factors if not x.is_lookup for name in x.columns}
        columns = {}
        for name, stand_in in self._rewriter.columns.items():
            values = table.covariate(name, stand_in in categories)
            if isinstance(values, np.ndarray) and name not in computed_with:
                flags = values == 1  # dummies stay small
                values = flags.view(np.int8) if (flags == values).all() else values
            columns[name] = values
        self._levels = {k: x.categories for k, x in columns.items() if isinstance(x, pd.Categorical)}
        self._check_size(columns, len(table))
        matrix = self._evaluate(self._formula.fixed, columns, table)
        self._spec, self.names = matrix.model_spec, self._names(matrix)
        return sparse.csc_array(matrix.__wrapped__, dtype=float)

    def of(self, table: Table) -> sparse.csc_array:
        columns = {
            name: in_levels(table, name, table.labels(name), self._levels[name])
            if name in self._levels
            else table.numbers(name)
            for name in self._rewriter.columns
        }
        return sparse.csc_array(self._evaluate(self._spec, columns, table).__wrapped__, dtype=float)

    def _check_size(self, columns: Columns, rows: int) -> None:
        """Before building anything, since an id used as a covariate would exhaust memory."""
        for name, levels in self._levels.items():
            remedy = f"If it is an id, leave it out or write (1|{name})."
            check_size(len(levels) - 1, "design columns", f"Column {name!r}, as a category,", remedy)
            if len(levels) == 1:
                raise InputError(
                    f"Column {name!r} is always {listed(levels)}, so its effect can't be estimated. "
                    "Drop it from the formula."
                )
        terms, where = self._formula.terms, f"The formula {self._formula}"
        factors = {factor for term in terms for factor in term}
        levels_of = {x: self._count_levels(x, columns, rows) for x in factors}
        width = sum(prod(x.width * levels_of[x] for x in term) for term in terms)
        check_size(width - 1, "design columns", where, "Use fewer terms or levels.")
        nonzero = {
            x: np.count_nonzero(columns[x.columns[0]]) if x.is_lookup and levels_of[x] == 1 else rows
            for x in factors
        }
        cells = sum(min(nonzero[x] for x in term) * prod(x.width for x in term) for term in terms)
        check_size(int(cells), "nonzero design cells", where, "Use fewer terms or rows.")

    def _count_levels(self, factor: Ingredient, columns: Columns, rows: int) -> int:
        if not factor.category or factor.category in self._rewriter.columns.values():
            return prod(len(self._levels[name]) for name in factor.columns if name in self._levels)
        names = {**TRANSFORMS, **self._rewriter.constants, **self._frame(columns, rows)}
        with self._explained():
            return len(pd.unique(np.ravel(stateful_eval(factor.category, names, None, None, None))))

    def _evaluate(self, spec: object, columns: Columns, table: Table) -> formulaic.ModelMatrix:
        frame, context = self._frame(columns, len(table)), self._rewriter.constants
        with self._explained():
            matrix = formulaic.model_matrix(spec, frame, context=context, output="sparse", na_action="ignore")
        if not (abs(matrix.data) < LARGEST_NUMBER).all():
            cells = matrix.tocoo()
            column = cells.col[~(abs(cells.data) < LARGEST_NUMBER)][0]
            table.refuse(
                self._names(matrix)[column],
                ~(abs(matrix[:, [column]].toarray()[:, 0]) < LARGEST_NUMBER),
                f"is not finite, or beyond {LARGEST_NUMBER:g},",
                "Change the transformation or those rows.",
            )
        return matrix

    def _frame(self, columns: Columns, rows: int) -> pd.DataFrame:
        renamed = {self._rewriter.columns[name]: values for name, values in columns.items()}
        return pd.DataFrame(renamed, index=pd.RangeIndex(rows), copy=False)

    def _names(self, matrix: formulaic.ModelMatrix) -> list[str]:
        return [self._rewriter.restored(name) for name in matrix.model_spec.column_names]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                yield
        except (FormulaicError, DataMismatchWarning, ArithmeticError, TypeError, ValueError) as error:
            reason = self._rewriter.restored(str(error))
            raise InputError(f"Can't evaluate the formula {self._formula}: {reason}") from None


def in_levels(table: Table, name: str, labels: pd.Categorical, levels: pd.Index) -> pd.Categorical:
    codes = levels.get_indexer(labels.categories)[labels.codes]
    table.refuse(
        name,
        codes < 0,
        f"has the level {listed(labels[codes < 0].unique())}, which the fit never saw,",
        f"Its levels are {listed(levels, 10)}.",
    )
    return pd.Categorical.from_codes(codes, levels)
