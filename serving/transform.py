"""`recordmill.load_transform`."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, overload

import pyarrow as pa

from recordmill.batches import concat, no_rows
from recordmill.engine.compute.stacking import Stackable
from recordmill.errors import DataError
from recordmill.options import absolute
from recordmill.serving._dicts import DictReader, DictWriter
from recordmill.serving.as_read import AsRead
from recordmill.serving.chain import Chain
from recordmill.serving.forks import no_fork
from recordmill.serving.requests import Fields, missing
from recordmill.serving.stacks import FAILURES, Stacks
from recordmill.serving.stored import Stored, read_stored

_FORMS_REMEMBERED = 64


def load_transform(dataset: str | os.PathLike[str], *, allow_code: bool = False) -> Transform:
    """The steps that a dataset written with `serve_from` keeps, as a function.

    `allow_code` lets it import and run the functions of `python` steps. Only trusted data may.
    """
    return Transform(read_stored(absolute(dataset)), allow_code)


class Transform:
    """Call it with a dict, a list of dicts or an Arrow table. It gives the same kind back."""

    def __init__(self, stored: Stored, allow_code: bool) -> None:
        self._stored, self._allow_code = stored, allow_code
        self._form = functools.lru_cache(_FORMS_REMEMBERED)(self._new_form)
        with no_fork:
            self._chain = Chain(stored, allow_code)
            self.input_schema = pa.schema([f for f in stored.input if f.name in self._chain.needed])
            """The fields that a request has, the label included. Any others are ignored."""
            self._names = frozenset(self.input_schema.names)
            self.output_schema = self._form(frozenset()).as_read.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return Transform, (self._stored, self._allow_code)

    @overload
    def __call__(self, request: Mapping[str, Any]) -> dict[str, Any]: ...
    @overload
    def __call__(self, request: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]: ...
    @overload
    def __call__(self, request: pa.Table) -> pa.Table: ...
    def __call__(self, request: Any) -> Any:
        with no_fork:
            if isinstance(request, Mapping):
                return self._dicts([request])[0]
            if isinstance(request, list | tuple):
                return self._dicts(request) if request else []
            if isinstance(request, pa.RecordBatch):
                return self._batch(request)
            if isinstance(request, pa.Table):
                batches = request.to_batches() or [no_rows(request.schema)]
                return pa.Table.from_batches([self._batch(concat(batches))])
        raise _no_request(request)

    def _dicts(self, rows: Sequence[Any]) -> list[dict[str, Any]]:
        if set(map(type, rows)) != {dict}:
            for row in rows:
                if not isinstance(row, Mapping):
                    raise _no_request(row)
            rows = list(map(dict, rows))
        absent = self._names.difference(rows[0])
        form = self._form(frozenset(n for n in absent if not any(n in row for row in rows)))
        return form.answer(rows)

    def _batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        form = self._form(self._names.difference(batch.schema.names))
        if not batch.num_rows:
            return no_rows(form.as_read.schema)
        return form.answer_batch(batch)

    def _new_form(self, absent: frozenset[str]) -> _Form:
        stored = self._stored
        optional = [*stored.label, *stored.partition_by]
        lacking = [n for n in self.input_schema.names if n in absent and n not in optional]
        if lacking:
            raise missing(lacking, names_label=bool(stored.label))
        if mixed := [n for n in stored.partition_by if n in absent and self._chain.is_combined(n)]:
            raise missing(mixed)
        return _Form(stored, self._chain, absent)


class _Form:
    """How requests that lack the same fields are answered."""

    def __init__(self, stored: Stored, chain: Chain, absent: Collection[str]) -> None:
        given = [f for f in stored.input if f.name in chain.needed and f.name not in absent]
        self.fields = Fields(pa.schema(given))
        self._input = stored.input
        self._nulls = [
            (n, field.type) for n, field in enumerate(stored.input) if field not in given
        ]
        self._run, lacking = chain.without(absent)
        self.as_read = AsRead(stored, chain.schema, lacking)
        names = self.as_read.schema.names
        self._writer = DictWriter([[name] for name in names], names)
        steps = None if self.as_read.changes_values else chain.stackable
        is_stacked = steps is not None and set(names) == set(self.fields.schema.names)
        self._stacked = _Stacked(self.fields.schema, steps or [], names) if is_stacked else None

    def answer(self, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        answers = self._stacked.answer(rows) if self._stacked else None
        return answers or self._writer.write(
            self._apply(self.fields.from_dicts(rows), len(rows)).columns, len(rows)
        )

    def answer_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._nulls and batch.schema.equals(self._input, check_metadata=True):
            return self.as_read(self._run(batch))
        return self._apply(self.fields.from_batch(batch), batch.num_rows)

    def _apply(self, columns: list[pa.Array], rows: int) -> pa.RecordBatch:
        for number, kind in self._nulls:
            columns.insert(number, pa.nulls(rows, kind))
        return self.as_read(self._run(pa.RecordBatch.from_arrays(columns, schema=self._input)))


class _Stacked:
    """From dicts to dicts with no batch in between, if every step takes stacks."""

    def __init__(self, given: pa.Schema, steps: Sequence[Stackable], names: Sequence[str]) -> None:
        self._stacks = Stacks(given, steps)
        self._reader = DictReader(self._stacks.names, self._stacks.types)
        self._writer = DictWriter(self._stacks.names, names)

    def answer(self, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]] | None:
        """None if the rows need a closer look, which also gives the message for a bad one."""
        try:
            stacks = self._reader.read(rows)
            return self._writer.write(self._stacks.applied(stacks), len(rows)) if stacks else None
        except FAILURES:
            return None


def _no_request(given: Any) -> DataError:
    return DataError(
        f"a request is a dict, a list of dicts or an Arrow table, not {type(given).__name__}."
    )
