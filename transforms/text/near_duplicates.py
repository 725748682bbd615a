"""`DeduplicateNear`: MinHash in bands."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import (
    Batch,
)
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.options import Location
from recordmill.randomness import Hashes
from recordmill.transforms.duplicates.step import (
    DuplicatesStep,
    IdColumn,
    Index,
    IndexAs,
    RowHasher,
)
from recordmill.transforms.text.columns import DocumentField, shingles_of

_REASON = "near_duplicate"
# At first operators were ignored, and so were some Unicode forms.
_REVISION = 2
_USUAL_DOCUMENT_BYTES = 2000


@step
class DeduplicateNear(DuplicatesStep):
    """Of documents that share most of their wording, keeps the first."""

    _wire_name = "DeduplicateNear"

    text: str = "text"
    """The column of documents or conversations. By default `text`, or else `messages`. One with
    fewer than `ngram` words always stays."""
    ngram: Annotated[int, pydantic.Field(ge=1, le=128)] = 5
    """How many words in a row are compared."""
    bands: Annotated[int, pydantic.Field(ge=1, le=1024)] = 14
    """Documents of similarity s match with the chance 1 - (1 - s^rows)^bands."""
    rows: Annotated[int, pydantic.Field(ge=1, le=128)] = 8
    """How many hashes make a band."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""
    index: Index = None
    index_as: IndexAs = None
    id: IdColumn = None

    @property
    def _rows(self) -> RowFacts:
        return replace(KEEPS_SOME, depends_on="all", unshared_inputs=(0,), sees_all_parts=True)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        path, id_field = DocumentField.of(inputs[0], self.text), self._id_field(inputs[0])
        sizes = {"ngram": self.ngram, "bands": self.bands, "rows": self.rows}
        hasher = RowHasher(
            functools.partial(_bands, path, self.ngram, self.bands, self.rows),
            self.bands,
            _USUAL_DOCUMENT_BYTES,
            {"step": "deduplicate_near", "revision": _REVISION, **sizes},
            unhashed="rows_too_short",
        )
        return BoundStep(
            schema=self._schemas(inputs[0]),
            reads=[reading([path.column, *([id_field.column] if id_field else ())])],
            revision=_REVISION,
            drop_reason=_REASON,
            likeness=hasher.likeness,
            build=functools.partial(self._without_duplicates, _REASON, hasher, id_field),
        )


def _bands(
    path: DocumentField, ngram: int, bands: int, size: int, rows: Batch
) -> tuple[Any, Hashes, Hashes]:
    numbers, (keys, checks) = shingles_of(path.values(rows.data), ngram).bands(bands, size)
    return np.repeat(numbers, bands), keys, checks
