"""Choosing a table's partitions by their values."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.errors import ConfigError, DataError, suggestion
from recordmill.schema import TIMESTAMP, type_name

Partition = dict[str, str | None]


def parse_partition(text: str) -> Partition:
    pairs = [part.partition("=") for part in text.split("/")]
    partition: Partition = {key: value for key, _, value in pairs}
    if len(partition) != len(pairs) or not all(key and value for key, _, value in pairs):
        raise ValueError(f"'{text}' should read key=value, or key=value/key=value")
    return partition


def partition_text(partition: Mapping[str, Any]) -> str:
    return "/".join(f"{key}={value}" for key, value in partition.items())


def _as_partitions(given: Any) -> list[Partition]:
    if isinstance(given, list | tuple):
        return [partition for item in given for partition in _as_partitions(item)]
    if not isinstance(given, Mapping):
        return [parse_partition(str(given))]
    if not given:
        raise ValueError("should name at least one partition key")
    choices = [value if isinstance(value, list) else [value] for value in given.values()]
    return [
        {
            key: None if value is None else str(value)
            for key, value in zip(given, values, strict=True)
        }
        for values in itertools.product(*choices)
    ]


Partitions = Annotated[
    list[Partition],
    pydantic.Field(min_length=1),
    pydantic.BeforeValidator(
        _as_partitions, json_schema_input_type=str | dict[str, Any] | list[str | dict[str, Any]]
    ),
]


class Selection:
    """Tells which stored partitions were asked for, and insists that each request finds one."""

    def __init__(
        self, table: str, wanted: Sequence[Partition] | None, keys: Mapping[str, pa.DataType]
    ) -> None:
        self._table = table
        self._unmatched = dict(enumerate(wanted or ()))
        self.requests = [
            {key: _typed(key, text, keys) for key, text in partition.items()}
            for partition in wanted or ()
        ]

    def takes(self, values: Mapping[str, Any]) -> bool:
        """Whether rows with these partition values, as Python objects, are wanted."""
        matches = [
            number
            for number, request in enumerate(self.requests)
            if all(values[key] == value for key, value in request.items())
        ]
        for number in matches:
            self._unmatched.pop(number, None)
        return bool(matches) or not self.requests

    def require_all_found(self) -> None:
        if self._unmatched:
            names = [partition_text(partition) for partition in self._unmatched.values()]
            listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
            raise DataError(
                f"there is no partition {listed}. Check the value, or wait until it is written.",
                file=self._table,
            )


def _typed(key: str, text: str | None, keys: Mapping[str, pa.DataType]) -> Any:
    if key not in keys:
        reason = f"'{key}' is not a partition key of the table. {suggestion(key, keys)}"
        raise ConfigError(reason, key="partition")
    # A time without a zone is in UTC, as everywhere in recordmill.
    routes = [[keys[key]]] + ([[pa.timestamp("us"), TIMESTAMP]] if keys[key] == TIMESTAMP else [])
    for route in routes:
        try:
            value = pa.scalar(text, pa.string())
            for kind in route:
                value = value.cast(kind)
            return value.as_py()
        except pa.ArrowException:
            continue
    reason = f"'{key}' is of type {type_name(keys[key])}, and '{text}' is not."
    raise ConfigError(reason, key="partition")
