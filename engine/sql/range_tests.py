"""Whether a condition can hold of any value between a least and a greatest one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill.engine.sql import duck, syntax
from recordmill.engine.sql.expressions import Expressions
from recordmill.errors import ConfigError, DataError

_SIGNS = {
    "COMPARE_LESSTHAN": ["<"],
    "COMPARE_LESSTHANOREQUALTO": ["<="],
    "COMPARE_GREATERTHAN": [">"],
    "COMPARE_GREATERTHANOREQUALTO": [">="],
    "COMPARE_EQUAL": ["<=", ">="],
}
_TURNED = str.maketrans("<>", "><")


@dataclass(frozen=True)
class RangeTest:
    """The terms of a condition that compare an integer, a date or a time with a constant.

    Floats are left out, since their stored bounds ignore NaN, which SQL takes for the greatest.
    """

    terms: tuple[tuple[Expressions, bool], ...]
    """Each with whether it is the greatest value that must pass it, and not the least."""

    @classmethod
    def of(cls, condition: str, schema: pa.Schema) -> RangeTest:
        types, terms = pa.types, []
        tests = (types.is_signed_integer, types.is_date32, types.is_timestamp)
        ordered = pa.schema(field for field in schema if any(test(field.type) for test in tests))
        for term in syntax.conjuncts(condition):
            for column, sign, constant in _comparisons(syntax.parse(term)):
                text = f"{duck.quoted(column)} {sign} ({syntax.unparse(constant)})"
                with contextlib.suppress(ConfigError):
                    terms.append((Expressions.conditions({"": (text, ())}, ordered), ">" in sign))
        return cls(tuple(terms))

    @property
    def columns(self) -> set[str]:
        return {name for term, _ in self.terms for name in term.uses}

    def rules_out(self, least: pa.RecordBatch, greatest: pa.RecordBatch) -> bool:
        """Whether no value passes in any of these ranges. A null is an unknown bound."""
        may_pass = np.ones(least.num_rows, bool)
        for term, is_of_greatest in self.terms:
            # A term that fails is left for the rows.
            with contextlib.suppress(DataError):
                (value,) = term.evaluate([greatest if is_of_greatest else least], "")
                may_pass &= value.fill_null(True).to_numpy(zero_copy_only=False)
        return not may_pass.any()


def _comparisons(term: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    if term["class"] == "BETWEEN":
        found = [(term["input"], ">=", term["lower"]), (term["input"], "<=", term["upper"])]
    else:
        signs = _SIGNS.get(term["type"], [])
        found = [(term["left"], sign, term["right"]) for sign in signs]
        found += [(term["right"], sign.translate(_TURNED), term["left"]) for sign in signs]
    for column, sign, constant in found:
        is_constant = not any("column_names" in node for node in syntax.nodes(constant))
        if is_constant and len(column.get("column_names", ())) == 1:
            yield column["column_names"][0], sign, constant
