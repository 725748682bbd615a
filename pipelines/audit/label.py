"""Single columns that all but give the label away.

A column's predictor is fitted on a sample of the training set and scored on held-out rows, so
memorising ids earns nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from recordmill.engine.compute.fields import FieldPath, find_field
from recordmill.pipelines.audit.comparable import (
    SharedColumn,
    common_type,
    conformed,
    value_hashes,
)
from recordmill.pipelines.audit.dataset import Dataset
from recordmill.pipelines.audit.findings import EXAMPLES, Example, Finding, Note
from recordmill.pipelines.audit.predictors import Array, predictions
from recordmill.pipelines.audit.sampling import RowSample
from recordmill.randomness import scramble
from recordmill.schema import is_number

_MOST_CLASSES = 20
_FEWEST_UNUSUAL_ROWS = 20
# Of the errors, or of the squared errors in rank, that the best constant guess makes.
_CLASS_ERRORS_LEFT, _RANK_ERRORS_LEFT = 0.05, 0.01
# Each pass samples this many columns, so that a wide table's sample is as long as any.
_COLUMNS_AT_ONCE = 36


def label_leaks(train: Dataset, others: Sequence[Dataset], name: str) -> Iterator[Finding | Note]:
    """Each column is judged on the first held-out dataset that allows it, or within `train`."""
    label = train.field(name, "--label")
    pending = [
        path for path in _leaves(train.schema) if path.names[: len(label.names)] != label.names
    ]
    for other in [*others, train]:
        if not (target := _shared(train, other, label)):
            continue
        columns = [column for path in pending if (column := _shared(train, other, path))]
        for start in range(0, len(columns), _COLUMNS_AT_ONCE):
            group = columns[start : start + _COLUMNS_AT_ONCE]
            if (findings := _judged(train, other, target, group)) is None:
                break
            yield from findings
            pending = [path for path in pending if path not in [c.train for c in group]]
    if pending:
        yield Note(
            train.name,
            f"too few rows differ from the usual {label} to tell whether a column gives it away.",
        )


def _leaves(fields: pa.Schema | pa.StructType, above: tuple[str, ...] = ()) -> Iterator[FieldPath]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*above, field.name))
        else:
            yield FieldPath((*above, field.name))


def _shared(train: Dataset, other: Dataset, path: FieldPath) -> SharedColumn | None:
    there = path if other is train else find_field(other.schema, str(path))
    if there is None or (other is not train and other.type_of(there) == pa.null()):
        return None
    kind = common_type(train.type_of(path), other.type_of(there))
    return None if kind is None else SharedColumn(path, there, kind)


def _judged(
    train: Dataset, other: Dataset, label: SharedColumn, columns: Sequence[SharedColumn]
) -> list[Finding] | None:
    """None if there are too few labels to judge by."""
    kinds = [column.kind for column in (label, *columns)]
    known = _sample(train, [column.train for column in (label, *columns)], kinds)
    if other is train:
        known, asked = [values[::2] for values in known], [values[1::2] for values in known]
    else:
        asked = _sample(other, [column.other for column in (label, *columns)], kinds)
    rows, counts = asked[0], np.unique(asked[1], return_counts=True)[1]
    if not len(known[0]) or (unusual := len(rows) - counts.max(initial=0)) < _FEWEST_UNUSUAL_ROWS:
        return None
    labels, truth = np.split(_targets(np.concatenate([known[1], asked[1]])), [len(known[1])])
    by_rank = truth.dtype == np.float64
    allowed = (
        _RANK_ERRORS_LEFT * truth.var() * len(rows) if by_rank else _CLASS_ERRORS_LEFT * unusual
    )
    findings = []
    for column, fitted, values in zip(columns, known[2:], asked[2:], strict=True):
        guesses = predictions(fitted, labels, values)
        losses = ((guess - truth) ** 2 if by_rank else guess != truth for guess in guesses)
        if (errors := min(losses, key=np.sum, default=None)) is None or errors.sum() > allowed:
            continue
        if by_rank:
            right = np.ones(len(rows), np.bool_)
            how = f"it explains {1 - errors.mean() / truth.var():.1%} of the variance in rank"
        else:
            right = ~errors
            how = (
                f"it predicts {right.mean():.1%} of the labels, where the commonest has "
                f"{1 - unusual / len(rows):.1%}"
            )
        shown = _of_different_labels(rows[right], truth[right])
        examples = zip(shown, other.shown(shown, [column.other, label.other]), strict=True)
        findings.append(
            Finding(
                check="label",
                dataset=other.name,
                columns=[str(column.other)],
                rows=int(right.sum()),
                of_rows=len(rows),
                message=f"{column.other} gives {label.other} away: in {len(rows):,} rows that it "
                f"was not fitted on, {how}.",
                examples=[Example(row=row, values=spelt) for row, spelt in examples],
            )
        )
    return findings


def _of_different_labels(rows: Array, labels: Array) -> list[int]:
    order = np.argsort(rows)
    firsts = np.unique(labels[order], return_index=True)[1]
    return list(np.sort(rows[order][firsts])[:EXAMPLES].tolist())


def _is_ordered(kind: pa.DataType) -> bool:
    return is_number(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def _sample(
    dataset: Dataset, paths: Sequence[FieldPath], kinds: Sequence[pa.DataType]
) -> list[Array]:
    """Row numbers and then the fields, for some rows whose first field is not null."""
    sample = RowSample(1 + len(paths))
    for numbers, values in dataset.read(paths):
        words = np.stack([numbers.view(np.uint64), *map(_words, values, kinds)])
        words = words[:, ~np.asarray(values[0].is_null(nan_is_null=True))]
        sample.add(scramble(words[0], 0), words)
    views = [np.int64, *(np.float64 if _is_ordered(kind) else np.uint64 for kind in kinds)]
    return [words.view(view) for words, view in zip(sample.words(), views, strict=True)]


def _words(values: pa.Array, kind: pa.DataType) -> Array:
    if not _is_ordered(kind):
        return value_hashes(values, kind)
    values = conformed(values, kind)
    if not is_number(kind):
        values = values.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    numbers = np.asarray(values.cast(pa.float64(), safe=False).fill_null(np.nan))
    return np.nan_to_num(numbers, nan=np.nan).view(np.uint64)


def _targets(labels: Array) -> Array:
    """Class numbers, or ranks for a label of many numbers."""
    values, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if labels.dtype == np.uint64 or len(values) <= _MOST_CLASSES:
        return classes
    return np.asarray((np.cumsum(counts) - counts / 2)[classes])
