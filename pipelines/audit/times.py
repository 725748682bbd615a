"""Held-out rows that are earlier than the end of the training set."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recordmill.casts import cast
from recordmill.engine.compute.fields import FieldPath
from recordmill.errors import ConfigError, DataError
from recordmill.pipelines.audit.comparable import SharedColumn, common_type, conformed
from recordmill.pipelines.audit.dataset import Dataset
from recordmill.pipelines.audit.findings import EXAMPLES, Example, Finding, Note, share
from recordmill.schema import TIMESTAMP, is_number, type_name

_TEXTS = (pa.string(), pa.binary())


def time_column(train: Dataset, other: Dataset, name: str) -> SharedColumn:
    paths = train.field(name, "--time"), other.field(name, "--time")
    stored = train.type_of(paths[0]), other.type_of(paths[1])
    kind = common_type(*(TIMESTAMP if kind in _TEXTS else kind for kind in stored))
    if kind is None or not (is_number(kind) or pa.types.is_temporal(kind) or kind == pa.null()):
        kinds = " and ".join(dict.fromkeys(map(type_name, stored)))
        raise ConfigError(f"--time: column '{name}' is {kinds}. Name one of times or of numbers.")
    return SharedColumn(*paths, kind)


def overlapping_times(
    train: Dataset, other: Dataset, time: SharedColumn
) -> Iterator[Finding | Note]:
    ends = (
        (times.max(), int(numbers[times.argmax()]))
        for numbers, times in _times(train, time.train, time.kind)
    )
    end, last_row = max(ends, key=lambda pair: pair[0], default=(None, 0))
    if end is None:
        yield Note(train.name, f"'{time.train}' is always null, so times were not compared.")
        return
    timed = earlier = 0
    firsts: list[int] = []
    for numbers, times in _times(other, time.other, time.kind):
        # A tie is no finding: a cut by row count may fall within a day or a second.
        early = numbers[times < end]
        timed, earlier = timed + len(times), earlier + len(early)
        firsts += early[: EXAMPLES - len(firsts)].tolist()
    if earlier:
        (latest,) = train.shown([last_row], [time.train])[0].values()
        values = other.shown(firsts, [time.other])
        yield Finding(
            check="overlapping_times",
            dataset=other.name,
            columns=[str(time.other)],
            rows=earlier,
            of_rows=other.rows,
            message=f"{share(earlier, other.rows)} are earlier than the latest {time.train} of "
            f"{train.name}, which is {latest} in row {last_row:,}.",
            examples=[Example(row=r, values=v) for r, v in zip(firsts, values, strict=True)],
        )
    if timed < other.rows:
        yield Note(other.name, f"{share(other.rows - timed, other.rows)} have no time.")


def _times(
    dataset: Dataset, path: FieldPath, kind: pa.DataType
) -> Iterator[tuple[NDArray[np.int64], NDArray[Any]]]:
    """The rows that have a time."""
    for numbers, (values,) in dataset.read([path]):
        if values.type in _TEXTS:
            try:
                values = cast(values.cast(pa.string()), TIMESTAMP)
            except pa.ArrowException:
                reason = "--time needs numbers, or times such as 2026-01-31 or 2026-01-31T09:30."
                raise DataError(reason, file=dataset.name, column=str(path)) from None
        known = ~np.asarray(values.is_null(nan_is_null=True))
        if known.any():
            yield numbers[known], np.asarray(conformed(values.filter(known), kind))
