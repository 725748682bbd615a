"""`Hash`: values to bucket numbers, with nothing to fit."""

from __future__ import annotations

import functools
from typing import Annotated

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.engine.compute.fields import columns_of, match_fields
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.compute.lists import null_like, replace_items, with_items
from recordmill.engine.logical.bound_step import BoundStep, Use, reading
from recordmill.engine.logical.step import step
from recordmill.options import Names
from recordmill.transforms.rows.row_step import RowStep, bound_map, in_place


@step
class Hash(RowStep):
    """Replaces each value, or each item of a list, with its key hash modulo `buckets`."""

    _wire_name = "Hash"

    columns: Names
    """Names, ranges or patterns. Null stays null."""
    buckets: Annotated[int, pydantic.Field(ge=1, le=2**63)]
    """How many buckets there are."""
    seed: Annotated[int, pydantic.Field(ge=0, lt=2**64)] = 0
    """The hash's seed. It does not follow the job's, so that serving can repeat it."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (schema,) = inputs
        paths = match_fields(schema, self.columns, "columns")
        names, bucket = columns_of(paths), functools.partial(_bucket, self.buckets, self.seed)
        mappers = dict.fromkeys(map(str, paths), bucket)
        return bound_map(
            lambda result: functools.partial(replace_items, mappers, result),
            with_items(schema, paths, pa.int64()),
            width=len(names),
            reads=[reading(names, Use.TYPED)],
            columns=in_place(names, encoding=[self.buckets, self.seed]),
        )


def _bucket(buckets: int, seed: int, values: pa.Array) -> pa.Array:
    hashes = key_hash([values], len(values), seed)
    return null_like((hashes % np.uint64(buckets)).astype(np.int64), values)
