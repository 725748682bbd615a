"""The types that a sheet's columns have by how their cells are stored, whatever they spell."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.io_connectors.codecs import cell_kinds as kinds
from recordmill.io_connectors.codecs._cells import Kind, classify
from recordmill.io_connectors.codecs.cell_conversion import trimmed
from recordmill.io_connectors.formats.excel._texts import Stored

# With more digits, a float would not give them back.
_SHORTEST = r"^-?(0|[1-9][0-9]{0,17}|(0|[1-9][0-9]{0,6})\.[0-9]{0,7}[1-9])$"


@dataclass
class StoredColumn:
    types: set[int] = field(default_factory=set)
    """The `Stored` of its values."""
    spelt: set[int] = field(default_factory=set)
    """The `Kind` of each value that is stored as text."""
    has_odd_numbers: bool = False
    """Whether such a text is a number in another form than its shortest, as `1.10` is."""

    def observe(self, cells: pa.Array, types: NDArray[np.uint8]) -> None:
        cell_kinds = classify(cells)
        is_value = cell_kinds > Kind.MARKER
        is_text = is_value & (types == Stored.TEXT)
        self.types |= set(np.unique(types[is_value]).tolist())
        self.spelt |= set(np.unique(cell_kinds[is_text]).tolist())
        numbers = trimmed(cells.filter(is_text & kinds.among(cell_kinds, kinds.NUMBERS)))
        self.has_odd_numbers |= bool(pc.match_substring_regex(numbers, _SHORTEST).false_count)

    def stored_type(self, reads_numbers: bool, reads_dates: bool) -> pa.DataType | None:
        """None where the rules for CSV decide, as they do for text that the options ask to read."""
        if self.types == {Stored.TIME}:
            return pa.time64("us")
        if self.types and self.types <= {Stored.TIME, Stored.DURATION}:
            return pa.duration("us")
        if (reads_numbers and self.spelt & kinds.NUMBERS) or (
            reads_dates and self.spelt & kinds.MOMENTS
        ):
            return None
        return pa.string() if self.types == {Stored.TEXT} or self.has_odd_numbers else None

    @property
    def looks_typed(self) -> bool:
        """Whether its texts all spell numbers, dates or flags."""
        return bool(self.spelt) and min(self.spelt) > Kind.DIGITS
