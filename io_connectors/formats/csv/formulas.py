"""Text that a spreadsheet would run when it opens a CSV file."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import value_offsets

ADVICE = (
    "would run as a formula in a spreadsheet. Set `escape_formulas: true` to put an apostrophe "
    "before such text, or `escape_formulas: false` to write it as it is."
)
# After a sign or @: a call, a link to a program or a sheet, a cell's address, or arithmetic.
# A number, a telephone number, a bullet and a mention have none of these.
_AFTER_SIGN = (
    r".*[\w.]\(",
    r".*\|.*!",
    r".*[\w'\]]!\$?[A-Za-z]{1,3}\$?\d",
    r"[-+ (]*(\$?[A-Z]{1,3}\$?\d+ *([-+*/^&:=,)]|$)|=)",
    r"[-+ (]*\d[\d.]* *[+*^&] *[-+\d(\"]",
)
_FORMULA = rf"(?s)^[\t\r\n]*(=.|[-+@]({'|'.join(_AFTER_SIGN)}))"
_MAY_START = np.zeros(256, bool)
_MAY_START[list(b"=+-@\t\r\n")] = True


def holds_formula(texts: pa.Array) -> bool:
    """The first bytes rule out nearly every cell, far faster than the pattern would."""
    if not len(texts) or not (data := texts.buffers()[2]):
        return False
    first_bytes = np.frombuffer(data, np.uint8).take(value_offsets(texts)[:-1], mode="clip")
    rows = np.flatnonzero(_MAY_START.take(first_bytes))
    return bool(len(rows) and pc.match_substring_regex(texts.take(rows), _FORMULA).true_count)
