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

from recordmill.batches import concat, no_rows
from recordmill.casts import cast_batch
from recordmill.engine.exchange.by_columns import ByColumns
from recordmill.engine.exchange.partitioning import ByHash
from recordmill.engine.flow import Flow, Site
from recordmill.engine.hashing import digest
from recordmill.engine.keys import Key
from recordmill.engine.rows import (
    Rows,
    Stream,
    numbered,
)
from recordmill.engine.step import InServing, RowFunction, Step, step
from recordmill.engine.tasks.ledger import ADDED, FILTERED
from recordmill.engine.tasks.partition import Partition
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.datasets.dependencies import checksums_below
from recordmill.lazy import load
from recordmill.options import Locations, Names
from recordmill.pandas_import import show_to_arrow
from recordmill.randomness import scramble
from recordmill.schema import DeclaredSchema, describe_schema, parse_schema, standard_schema
from recordmill.transforms.relational.groups import whole_groups


def load_user_code(reference: str, folder: str, key: str) -> Any:
    """The user's `module:name`, from the installed packages or from `folder`."""
    show_to_arrow()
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

    _wire_name = "Python"
    _later_options = ("key", "order_by", "depends_on")
    _keeps_ids = False

    function: Annotated[str, pydantic.Field(pattern=r"^[\w.]+:\w+$")]
    """`module:function`, importable on every worker or found in the working directory."""
    arguments: dict[str, Any] | None = None
    """Keyword arguments for each call."""
    schema: DeclaredSchema | None = None
    """All columns of the result. By default they are found by a call with no rows."""
    key: Names | None = None
    """Each batch then holds whole groups of rows that agree in these columns, one after another."""
    order_by: Names | None = None
    """With `key`: the order within a group, as for `sort`. Then input order counts."""
    depends_on: Locations | None = None
    """Files, folders or globs that the function reads or imports. A change makes the job stale."""

    def __post_init__(self) -> None:
        if self.order_by and not self.key:
            raise ConfigError("needs `key`. To order all rows, put a sort above.", key="order_by")

    @property
    def _row_by_row(self) -> bool:  # type: ignore[override]
        return not self.key

    @property
    def _whole_inputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return (0,) if self.key else ()

    @property
    def _in_serving(self) -> InServing:  # type: ignore[override]
        return "refused" if self.key else "applied"

    def _made_from(self, schema: pa.Schema) -> dict[str, list[str]]:
        # Only the function knows. A column that keeps its name is taken to come from itself.
        return {name: [] for name in self._schema(schema).names if name not in schema.names}

    def _served_options(self, schema: pa.Schema) -> dict[str, Any]:
        return super()._served_options(schema) | {"depends_on": None}

    def _grouping(self, schema: pa.Schema) -> tuple[Key, ByColumns]:
        order = ByColumns.parse(self.order_by or [], schema, "order_by")
        return Key.parse(self.key, schema, "key"), order

    def _identity(self) -> Any:
        code = load_user_code(self.function, os.getcwd(), "function")
        files = [checksums_below(path, "depends_on") for path in self.depends_on or ()]
        return [super()._identity(), code_identity(code), *files]

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        self._grouping(schema)
        return list(schema.names)

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        function = load_user_code(self.function, os.getcwd(), "function")
        if self.schema is not None:
            return parse_schema(self.schema)
        try:
            result = _call(function, self.arguments or {}, no_rows(inputs[0]))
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
        if not self.key:
            return inputs[0].map_batches(apply, schema, fixed_batches=True)
        key, order = self._grouping(inputs[0].schema)
        by_groups = functools.partial(_apply_to_groups, apply, key, order)
        return inputs[0].map_partitions(by_groups, schema, needs=ByHash(key))


def _apply_to_groups(
    apply: RowFunction, key: Key, order: ByColumns, partition: Partition, scope: Scope
) -> Stream:
    return (apply(rows, scope) for rows in whole_groups(key, order, partition, scope))


def _call(
    function: Callable[..., Any], arguments: Mapping[str, Any], batch: pa.RecordBatch
) -> pa.RecordBatch:
    result = function(batch, **arguments)
    if result is None:
        raise TypeError("it returned None instead of a batch")
    table = pa.table(result)
    return concat(table.to_batches() or [no_rows(table.schema)])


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
        batch = cast_batch(batch.select(schema.names), schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as failure:
        raise DataError(
            f"step '{scope.label}': {reference} returned {describe_schema(batch.schema)}, but its "
            f"schema is {describe_schema(schema)} ({failure}). Give `schema`, or mend the function."
        ) from failure
    change = batch.num_rows - rows.size
    if not change:
        return Rows(batch, rows.ids)
    scope.count(ADDED if change > 0 else FILTERED, abs(change))
    # Which rows were kept cannot be told, so the new ones descend from the batch's first.
    first = int(scramble(rows.ids[:1], 1)[0])
    return Rows(batch, numbered(first, batch.num_rows))
