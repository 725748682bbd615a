"""Keys, such as users, that have rows both in a held-out dataset and in the training set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from recordmill.engine.compute.hashing import key_hash
from recordmill.pipelines.audit.buckets import Records
from recordmill.pipelines.audit.comparable import SharedColumn, conformed
from recordmill.pipelines.audit.dataset import Dataset
from recordmill.pipelines.audit.findings import Example, Finding, Note, share
from recordmill.pipelines.audit.overlap import hashed, overlap_of


def shared_keys(
    train: Dataset, other: Dataset, key: Sequence[SharedColumn]
) -> Iterator[Finding | Note]:
    paths = [column.other for column in key]
    keyless = 0

    def hashed_keys() -> Iterator[Records]:
        nonlocal keyless
        for dataset, fields in (train, [column.train for column in key]), (other, paths):
            for numbers, values in dataset.read(fields):
                columns = [conformed(v, c.kind) for v, c in zip(values, key, strict=True)]
                nulls = [np.asarray(column.is_null(nan_is_null=True)) for column in columns]
                whole = ~np.any(nulls, axis=0)
                keyless += 0 if dataset is train else int((~whole).sum())
                hashes = key_hash(columns, len(numbers))
                yield hashed(dataset is train, numbers[whole], hashes[whole])

    overlap, names = overlap_of(hashed_keys()), list(map(str, paths))
    if overlap.rows:
        values = other.shown([row for row, _ in overlap.pairs], paths)
        yield Finding(
            check="shared_keys",
            dataset=other.name,
            columns=names,
            rows=overlap.rows,
            of_rows=other.rows,
            message=f"{share(overlap.rows, other.rows)} have one of {overlap.values:,} value(s) of "
            f"{', '.join(names)} that {train.name} has too.",
            examples=[
                Example(row=row, train_row=train_row, values=shown)
                for (row, train_row), shown in zip(overlap.pairs, values, strict=True)
            ],
        )
    if keyless:
        yield Note(other.name, f"{share(keyless, other.rows)} have a null key, which matches none.")
