"""The regression grammars by name. To add one, list it here and add its node class to `AnyNode`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from skerry.engine.arrays import Floats
from skerry.engine.expressions.expression import Expression
from skerry.engine.regressions import AnyNode
from skerry.engine.regressions.factors import fit_frm
from skerry.engine.regressions.fit_context import FitContext
from skerry.engine.regressions.grid import fit_pgm
from skerry.engine.regressions.linear import fit_mvl, fit_reg
from skerry.engine.regressions.svm import MAX_PRIMAL_TERMS, fit_svm


@dataclass(frozen=True)
class Grammar:
    """One regression statement of the Estimator language."""

    name: str
    """The island kind that evolves this statement."""
    keyword: str
    """The first token of the statement."""
    fit: Callable[[Sequence[Expression], Floats, FitContext], AnyNode]
    """Fits a node, from the terms, their values (terms, rows) and the fit context."""
    is_linear: bool
    """Whether `fit` is least squares on the terms, which guided mutation and constant rounding require."""
    max_terms: int | None = None
    """The maximum term count in a search. A statement that a user writes may have more, unless this is 1."""

    @property
    def is_single_term(self) -> bool:
        """Whether the statement is `keyword term;` rather than `keyword(term, ...);`."""
        return self.max_terms == 1


GRAMMARS = {
    grammar.name: grammar
    for grammar in (
        Grammar("reg", "regress", fit_reg, is_linear=True, max_terms=1),
        Grammar("mvl", "mvlregress", fit_mvl, is_linear=True),
        Grammar("svm", "svmregress", fit_svm, is_linear=False, max_terms=MAX_PRIMAL_TERMS),
        Grammar("pgm", "pgmregress", fit_pgm, is_linear=False, max_terms=12),
        Grammar("frm", "frmregress", fit_frm, is_linear=True),
    )
}
GRAMMARS_BY_KEYWORD = {grammar.keyword: grammar for grammar in GRAMMARS.values()}
