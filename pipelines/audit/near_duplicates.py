"""Held-out texts that share most of their wording with a text of the training set.

MinHash bands propose pairs, as in `deduplicate_near`. Among all pairs of two large datasets some
would meet by chance, so a pair counts only if its whole signatures agree well enough too.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.fields import FieldPath
from recordmill.errors import ConfigError, DataError
from recordmill.pipelines.audit.comparable import SharedColumn
from recordmill.pipelines.audit.dataset import Dataset
from recordmill.pipelines.audit.findings import EXAMPLES, Example, Finding, Note, share
from recordmill.pipelines.audit.overlap import summary_row
from recordmill.schema import type_name
from recordmill.transforms.text.columns import shingles_of

_NGRAM, _BANDS, _BAND_SIZE, _SIMILARITY = 5, 20, 6, 0.7
_MINIMA = _BANDS * _BAND_SIZE
_TEXTS = pa.schema(
    {
        "is_train": pa.bool_(),
        "number": pa.int64(),
        "bands": pa.list_(pa.uint64(), _BANDS),
        "signature": pa.string(),
    }
)
# A band proposes only its first training text, so a page with many copies makes few pairs.
_SQL = f"""
WITH texts AS MATERIALIZED (FROM input), firsts AS (
    SELECT band, min(number) AS train_row
    FROM (SELECT number, unnest(bands) AS band FROM texts WHERE is_train) GROUP BY band
), pairs AS (
    SELECT DISTINCT number AS other_row, train_row
    FROM (SELECT number, unnest(bands) AS band FROM texts WHERE NOT is_train)
    JOIN firsts USING (band)
), matches AS (
    SELECT other_row, min(train_row) AS train_row FROM pairs
    JOIN (SELECT number AS other_row, signature AS a FROM texts WHERE NOT is_train)
        USING (other_row)
    JOIN (SELECT number AS train_row, signature AS b FROM texts WHERE is_train) USING (train_row)
    WHERE hamming(a, b) <= {round(_MINIMA * (1 - _SIMILARITY))}
    GROUP BY other_row
)
SELECT count(*) AS "rows", min_by([other_row, train_row], other_row, {EXAMPLES}) AS pairs
FROM matches
"""


def text_column(train: Dataset, other: Dataset, name: str) -> SharedColumn:
    paths = train.field(name, "--text"), other.field(name, "--text")
    for dataset, path in zip((train, other), paths, strict=True):
        if (kind := dataset.type_of(path)) not in (pa.string(), pa.binary(), pa.null()):
            reason = f"--text: column '{name}' is {type_name(kind)}. Name one of text."
            raise ConfigError(reason, file=dataset.name)
    return SharedColumn(*paths, pa.string())


def near_duplicates(train: Dataset, other: Dataset, text: SharedColumn) -> Iterator[Finding | Note]:
    compared = 0

    def signed_texts() -> Iterator[pa.RecordBatch]:
        nonlocal compared
        yield from _signed(train, text.train, is_train=True)
        for batch in _signed(other, text.other, is_train=False):
            compared += batch.num_rows
            yield batch

    matches = summary_row(_SQL, _TEXTS, signed_texts())
    if matches["rows"]:
        rows, train_rows = zip(*matches["pairs"], strict=True)
        values = other.shown(rows, [text.other]), train.shown(train_rows, [text.train])
        yield Finding(
            check="near_duplicates",
            dataset=other.name,
            columns=[str(text.other)],
            rows=matches["rows"],
            of_rows=other.rows,
            message=f"{share(matches['rows'], other.rows)} share most of their {text.other} with "
            f"a row of {train.name}.",
            examples=[
                Example(row=row, train_row=at, values=a, train_values={} if a == b else b)
                for row, at, a, b in zip(rows, train_rows, *values, strict=True)
            ],
        )
    if short := other.rows - compared:
        yield Note(
            other.name,
            f"{share(short, other.rows)} have a {text.other} of under {_NGRAM} words, which was "
            "not compared.",
        )


def _signed(dataset: Dataset, path: FieldPath, *, is_train: bool) -> Iterator[pa.RecordBatch]:
    for numbers, (values,) in dataset.read([path]):
        try:
            texts = values.cast(pa.string())
        except pa.ArrowInvalid:
            reason = "--text needs text, and these bytes are not UTF-8."
            raise DataError(reason, file=dataset.name, column=str(path)) from None
        long, (minima, _) = shingles_of(texts, _NGRAM).bands(_MINIMA, 1)
        bands = np.bitwise_xor.reduce(minima.reshape(-1, _BAND_SIZE), axis=1)
        # Seven bits of each minimum, as ASCII for DuckDB's `hamming`.
        characters = pa.py_buffer(minima.astype(np.uint8) & 127)
        offsets = pa.py_buffer(np.arange(len(long) + 1, dtype=np.int32) * _MINIMA)
        columns = [
            np.full(len(long), is_train),
            numbers[long],
            pa.FixedSizeListArray.from_arrays(pa.array(bands), _BANDS),
            pa.StringArray.from_buffers(len(long), offsets, characters),
        ]
        yield pa.record_batch(columns, schema=_TEXTS)
