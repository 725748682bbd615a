"""Rows of a held-out dataset that are in the training set too."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from recordmill.pipelines.audit.buckets import Records
from recordmill.pipelines.audit.comparable import SharedColumn, value_hashes
from recordmill.pipelines.audit.dataset import Dataset
from recordmill.pipelines.audit.findings import Example, Finding, Note, share
from recordmill.pipelines.audit.overlap import hashed, overlap_of
from recordmill.pipelines.audit.rarity import Rarity, exceeds_chance, least_surprise
from recordmill.pipelines.audit.sampling import RowSample
from recordmill.randomness import Hashes, scramble

_FEWEST_COPIED_ROWS = 3


def equal_rows(
    train: Dataset, other: Dataset, columns: Sequence[SharedColumn]
) -> Iterator[Finding | Note]:
    paths = [column.other for column in columns]
    overlap = overlap_of(_hashed_rows(train, other, columns, other.rows))
    rows, pairs = overlap.marked_rows, overlap.marked_pairs
    # A handful of rows is too few for statistics, but not for being a plain copy.
    is_copy = overlap.values == other.rows >= _FEWEST_COPIED_ROWS and not overlap.repeated_in_train
    if is_copy or exceeds_chance(overlap.twins, overlap.parted_twins, train.rows, other.rows):
        rows, pairs = overlap.rows, overlap.pairs
    if rows:
        values = other.shown([row for row, _ in pairs], paths)
        yield Finding(
            check="equal_rows",
            dataset=other.name,
            columns=list(map(str, paths)),
            rows=rows,
            of_rows=other.rows,
            message=f"{share(rows, other.rows)} are also in {train.name}.",
            examples=[
                Example(row=row, train_row=train_row, values=shown)
                for (row, train_row), shown in zip(pairs, values, strict=True)
            ],
        )
    if common := overlap.rows - rows:
        yield Note(
            other.name,
            f"{share(common, other.rows)} equal a row of {train.name}, as rows of such values "
            "may by chance.",
        )


def _hashed_rows(
    train: Dataset, other: Dataset, columns: Sequence[SharedColumn], other_rows: int
) -> Iterator[Records]:
    """The rows of both. Those of `other` are marked if chance would not put them in `train`."""

    def hashes_of(values: Sequence[pa.Array]) -> tuple[Hashes, Hashes]:
        hashes = np.stack([value_hashes(v, c.kind) for v, c in zip(values, columns, strict=True)])
        return hashes, functools.reduce(scramble, hashes, np.ones(hashes.shape[1], np.uint64))

    sample = RowSample(len(columns))
    for numbers, values in train.read([column.train for column in columns]):
        by_column, by_row = hashes_of(values)
        sample.add(by_row, by_column)
        yield hashed(True, numbers, by_row)
    rarity, threshold = Rarity(sample.words()), least_surprise(train.rows, other_rows)
    del sample
    for numbers, values in other.read([column.other for column in columns]):
        by_column, by_row = hashes_of(values)
        yield hashed(False, numbers, by_row, rarity.surprise(values, by_column) > threshold)
