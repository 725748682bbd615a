"""An audit as a whole: which checks run, on which columns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordmill.engine.compute.fields import FieldPath
from recordmill.errors import ConfigError
from recordmill.pipelines.audit.comparable import SharedColumn, common_type
from recordmill.pipelines.audit.dataset import Dataset
from recordmill.pipelines.audit.equal_rows import equal_rows
from recordmill.pipelines.audit.findings import Finding, Note
from recordmill.pipelines.audit.label import label_leaks
from recordmill.pipelines.audit.near_duplicates import near_duplicates, text_column
from recordmill.pipelines.audit.shared_keys import shared_keys
from recordmill.pipelines.audit.times import overlapping_times, time_column
from recordmill.schema import type_name

_Check = Callable[[], Iterable[Finding | Note]]
_SHOWN_NAMES = 10


@dataclass(frozen=True)
class Roles:
    """The columns that the user has named. Only equal rows are looked for without one."""

    key: Sequence[str] = ()
    time: str | None = None
    label: str | None = None
    text: str | None = None

    @property
    def checks(self) -> list[str]:
        named = {
            "shared_keys": self.key,
            "overlapping_times": self.time,
            "near_duplicates": self.text,
            "label": self.label,
        }
        return [check for check, columns in named.items() if columns]


@dataclass(frozen=True)
class Audit:
    checks: list[str]
    """Those that ran."""
    findings: list[Finding]
    notes: list[Note]


def audit(train: Dataset, others: Sequence[Dataset], roles: Roles) -> Audit:
    empty = [dataset for dataset in (train, *others) if dataset.is_empty]
    results: list[Finding | Note] = [Note(dataset.name, "it has no rows.") for dataset in empty]
    others = [other for other in others if other not in empty]
    checks: list[_Check] = []
    ran = []
    # Every name is resolved before the first check, which may take long.
    for other in others if train not in empty else ():
        columns, left_out = _shared_columns(train, other)
        if columns:
            ran = ["equal_rows"]
            checks.append(functools.partial(equal_rows, train, other, columns))
        if left_out:
            results.append(_left_out(other, left_out, bool(columns)))
        checks += _named_checks(train, other, roles)
    if roles.label and train not in empty:
        train.field(roles.label, "--label")
        checks.append(functools.partial(label_leaks, train, others, roles.label))
    results += [result for check in checks for result in check()]
    results += [Note(d.name, warning) for d in (train, *others) for warning in d.warnings]
    return Audit(
        ran + roles.checks if checks else [],
        [result for result in results if isinstance(result, Finding)],
        list(dict.fromkeys(result for result in results if isinstance(result, Note))),
    )


def _named_checks(train: Dataset, other: Dataset, roles: Roles) -> Iterator[_Check]:
    if roles.key:
        key = [_key_column(train, other, name) for name in _key_names(train, roles.key)]
        yield functools.partial(shared_keys, train, other, key)
    if roles.time:
        time = time_column(train, other, roles.time)
        yield functools.partial(overlapping_times, train, other, time)
    if roles.text:
        text = text_column(train, other, roles.text)
        yield functools.partial(near_duplicates, train, other, text)


def _key_names(train: Dataset, given: Sequence[str]) -> Iterator[str]:
    for text in given:
        yield from [text] if text in train.schema.names else map(str.strip, text.split(","))


def _key_column(train: Dataset, other: Dataset, name: str) -> SharedColumn:
    paths = train.field(name, "--key"), other.field(name, "--key")
    kinds = train.type_of(paths[0]), other.type_of(paths[1])
    if (kind := common_type(*kinds)) is None:
        raise ConfigError(
            f"--key: column '{name}' is {type_name(kinds[0])} in {train.name} and "
            f"{type_name(kinds[1])} in {other.name}. Convert one, or give its type with -O schema."
        )
    if kind == pa.float32() and any(map(pa.types.is_integer, kinds)):
        # Rounding would make neighbouring ids one key.
        kind = pa.float64()
    return SharedColumn(*paths, kind)


def _shared_columns(train: Dataset, other: Dataset) -> tuple[list[SharedColumn], list[str]]:
    """The columns that can be compared, and the names of the rest."""
    columns, left_out = [], []
    for name in dict.fromkeys([*train.schema.names, *other.schema.names]):
        path = FieldPath((name,))
        in_both = name in train.schema.names and name in other.schema.names
        kind = common_type(train.type_of(path), other.type_of(path)) if in_both else None
        if kind is None:
            left_out.append(name)
        else:
            columns.append(SharedColumn(path, path, kind))
    return columns, left_out


def _left_out(other: Dataset, names: Sequence[str], compares: bool) -> Note:
    if not compares:
        return Note(other.name, "it shares no column with the training set, so no row is equal.")
    more = f" and {len(names) - _SHOWN_NAMES:,} more" if len(names) > _SHOWN_NAMES else ""
    return Note(
        other.name,
        f"rows were compared without {', '.join(names[:_SHOWN_NAMES])}{more}, which one of the "
        "datasets lacks or has in an unlike type.",
    )
