"""`Hash`: values to bucket numbers, with nothing to fit."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.fields import FieldPath, columns_of, match_fields
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.lists import null_like, replace_items, with_items
from recordmill.engine.logical.step import RowStep, step
from recordmill.engine.runtime.task import RowFunction
from recordmill.options import Names


@step
class Hash(RowStep):
    """Replaces each value, or each item of a list, with its key hash modulo `buckets`."""

    _wire_name = "Hash"
    _column_by_column = True

    columns: Names
    """Names, ranges or patterns. Null stays null."""
    buckets: Annotated[int, pydantic.Field(ge=1, le=2**63)]
    """How many buckets there are."""
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**64)] = 0
    """The hash's seed. It does not follow the job's, so that serving can repeat it."""

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(self._paths(schema))

    def _paths(self, schema: pa.Schema) -> list[FieldPath]:
        return match_fields(schema, self.columns, "columns")

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        (schema,) = inputs
        return with_items(schema, self._paths(schema), pa.int64())

    def _encodings(self, schema: pa.Schema, learnt_from: Sequence[str]) -> dict[str, Any]:
        return {name: [self.buckets, self.seed] for name in self._uses(schema)}

    def _type_bound(self, schema: pa.Schema) -> Sequence[str]:
        return self._uses(schema)

    def _function(self, schema: pa.Schema) -> RowFunction:
        bucket = functools.partial(_bucket, self.buckets, self.seed)
        mappers = dict.fromkeys(map(str, self._paths(schema)), bucket)
        return functools.partial(replace_items, mappers, self._schema(schema))


def _bucket(buckets: int, seed: int, values: pa.Array) -> pa.Array:
    hashes = key_hash([values], len(values), seed)
    return null_like((hashes % np.uint64(buckets)).astype(np.int64), values)
