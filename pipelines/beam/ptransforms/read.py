"""`Read`: the one transform behind every source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from recordmill.contracts import Source
from recordmill.pipelines.beam.lowering import Collection
from recordmill.pipelines.beam.ptransforms.building import builder_of


class Read(beam.PTransform):
    """Reads a source, or only the given `columns` of it.

    Your own pipeline cannot start again with a wider type, as `recordmill.run` does, so a source
    that infers its types is first read once in this process. Declare the types to avoid that.
    """

    def __init__(self, source: Source, columns: Sequence[str] | None = None) -> None:
        super().__init__()
        self._source = source
        self._columns = columns

    def expand(self, begin: Any) -> Collection:
        builder = builder_of(begin.pipeline)
        (port,) = builder.add(self.label, self._source, (), self._columns).outputs
        return builder.collection(begin.pipeline, port)
