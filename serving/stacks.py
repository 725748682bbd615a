"""Steps applied to stacks of like columns. See `Stackable`."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

import pyarrow as pa

from recordmill.engine.compute.stacking import Stackable
from recordmill.errors import DataError

FAILURES = (DataError, pa.ArrowInvalid, pa.ArrowCapacityError)
"""Of a bad value, or of columns that do not fit one array."""
MOST_ROWS = 4000
"""With more, copying the columns into stacks costs more than it saves."""


class Stacks:
    """The columns of `schema`, sorted into stacks that each of the steps treats alike."""

    def __init__(
        self, schema: pa.Schema, steps: Sequence[Stackable], only: Collection[str] | None = None
    ) -> None:
        alike: dict[Hashable, list[str]] = {}
        for field in schema:
            if only is None or field.name in only:
                key = [(field.name in s.treatments, s.treatments.get(field.name)) for s in steps]
                # Some nested types cannot be hashed or joined.
                kind = field.name if field.type.num_fields else (str(field.type),)
                alike.setdefault((kind, *key), []).append(field.name)
        self.names = list(alike.values())
        self.types = [schema.field(names[0]).type for names in self.names]
        self._functions = [
            (number, step.for_stack(names))
            for step in steps
            for number, names in enumerate(self.names)
            if names[0] in step.treatments
        ]
        self.calls = len(self._functions)

    def stacked(self, batch: pa.RecordBatch) -> list[pa.Array]:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        return [pa.concat_arrays([columns[name] for name in names]) for names in self.names]

    def applied(self, stacks: list[pa.Array]) -> list[pa.Array]:
        stacks = stacks.copy()
        for number, function in self._functions:
            stacks[number] = function(stacks[number])
        return stacks

    def columns(self, stacks: Sequence[pa.Array], rows: int) -> dict[str, pa.Array]:
        return {
            name: stack.slice(number * rows, rows)
            for names, stack in zip(self.names, stacks, strict=True)
            for number, name in enumerate(names)
        }
