"""`Python`: the user's own function from batch to batch."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.batches import concat
from recordmill.engine.flow import Flow, Site
from recordmill.engine.hashing import digest, scramble
from recordmill.engine.rows import (
    Rows,
    numbered,
)
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.ledger import FILTERED
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError, DataError
from recordmill.lazy import load
from recordmill.schema import DeclaredSchema, describe_schema, parse_schema, standard_schema


def load_user_code(reference: str, folder: str, key: str) -> Any:
    """The user's `module:name`, from the installed packages or from `folder`."""
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return load(reference)
    except Exception as failure:
        reason = f"cannot load {reference}: {type(failure).__name__}: {failure}"
        raise ConfigError(reason, key=key) from failure


def code_identity(code: Any) -> str:
    """A fingerprint of the file that defines a function or class."""
    file = getattr(inspect.getmodule(code), "__file__", None)
    return digest(Path(file).read_bytes().hex() if file else None)


@step
class Python(Step):
    """Calls a function with each `pyarrow.RecordBatch`. It returns a batch, table or dict."""

    _row_by_row = True

    function: Annotated[str, pydantic.Field(pattern=r"^[\w.]+:\w+$")]
    """`module:function`, importable on every worker or found in the working directory."""
    arguments: dict[str, Any] | None = None
    """Keyword arguments for each call."""
    schema: DeclaredSchema | None = None
    """All columns of the result. By default they are found by a call with no rows."""

    def _identity(self) -> Any:
        code = load_user_code(self.function, os.getcwd(), "function")
        return [super()._identity(), code_identity(code)]

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return list(schema.names)

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        function = load_user_code(self.function, os.getcwd(), "function")
        if self.schema is not None:
            return parse_schema(self.schema)
        try:
            result = _call(
                function, self.arguments or {}, pa.RecordBatch.from_pylist([], inputs[0])
            )
        except Exception as failure:
            raise ConfigError(
                f"called with no rows, to learn its schema, it raised {type(failure).__name__}: "
                f"{failure}. Mend that, or give `schema`.",
                key="function",
            ) from failure
        for field in result.schema:
            if pa.types.is_null(field.type) and field not in list(inputs[0]):
                raise ConfigError(
                    f"a call with no rows does not show the type of column '{field.name}'. "
                    "Give its array a type, or give `schema`.",
                    key="function",
                )
        return standard_schema(result.schema)

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        schema = self._schema(inputs[0].schema)
        apply = functools.partial(_apply, self.function, os.getcwd(), self.arguments or {}, schema)
        return inputs[0].map_batches(apply, schema, fixed_batches=True)


def _call(
    function: Callable[..., Any], arguments: Mapping[str, Any], batch: pa.RecordBatch
) -> pa.RecordBatch:
    result = function(batch, **arguments)
    if result is None:
        raise TypeError("it returned None instead of a batch")
    table = pa.table(result)
    return concat(table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)])


def _apply(
    reference: str,
    folder: str,
    arguments: Mapping[str, Any],
    schema: pa.Schema,
    rows: Rows,
    scope: Scope,
) -> Rows:
    batch = _call(load_user_code(reference, folder, "function"), arguments, rows.batch)
    try:
        if sorted(batch.schema.names) != sorted(schema.names):
            raise pa.ArrowInvalid("the columns differ")
        batch = batch.select(schema.names).cast(schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as failure:
        raise DataError(
            f"step '{scope.label}': {reference} returned {describe_schema(batch.schema)}, but its "
            f"schema is {describe_schema(schema)} ({failure}). Give `schema`, or mend the function."
        ) from failure
    change = batch.num_rows - rows.size
    if not change:
        return Rows(batch, rows.ids)
    scope.count("rows_added" if change > 0 else FILTERED, abs(change))
    # Which rows were kept cannot be told, so the new ones descend from the batch's first.
    first = int(scramble(rows.ids[:1], 1)[0])
    return Rows(batch, numbered(first, batch.num_rows))
