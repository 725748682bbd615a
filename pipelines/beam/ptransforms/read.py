"""`Read`: the one transform behind every source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from recordmill.contracts import Source
from recordmill.pipelines.beam.lowering import Collection
from recordmill.pipelines.beam.ptransforms.builder import builder_of


class Read(beam.PTransform):
    """Reads a source, or only the given `columns` of it."""

    def __init__(self, source: Source, columns: Sequence[str] | None = None) -> None:
        super().__init__()
        self._source = source
        self._columns = columns

    def expand(self, begin: Any) -> Collection:
        builder = builder_of(begin.pipeline)
        # A row is bad by the columns that are read, and the user chose those.
        parses_all = bool(self._source.reject_budget)
        node = builder.add(
            self.label, self._source, chosen_columns=self._columns, parses_all=parses_all
        )
        (port,) = node.outputs
        return builder.collection(begin.pipeline, port)
