"""`Python`: the user's own function from batch to batch."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.batches import concat, no_rows
from recordmill.casts import cast_batch
from recordmill.engine.exchange.by_columns import ByColumns
from recordmill.engine.exchange.partitioning import ByHash
from recordmill.engine.flow import Flow, Site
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
from recordmill.engine.user_code import arguments as secrets
from recordmill.engine.user_code.fingerprint import defining_file, other_code
from recordmill.engine.user_code.loading import load_user_code
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.datasets.dependencies import checksums_below
from recordmill.options import Locations, Names
from recordmill.randomness import scramble
from recordmill.schema import DeclaredSchema, describe_schema, parse_schema, standard_schema
from recordmill.transforms.relational.groups import whole_groups


@step
class Python(Step):
    """Calls a function with each `pyarrow.RecordBatch`. It returns a batch, table or dict."""

    _wire_name = "Python"
    _later_options = ("key", "order_by", "depends_on")
    _keeps_ids = False

    function: Annotated[str, pydantic.Field(pattern=r"^[\w.]+:\w+$")]
    """`module:function`, importable on every worker or found in the working directory."""
    arguments: dict[str, Any] | None = None
    """Keyword arguments for each call. Give a secret as `env:VARIABLE`."""
    schema: DeclaredSchema | None = None
    """All columns of the result. By default they are found by a call with no rows."""
    key: Names | None = None
    """Each batch then holds whole groups of rows that agree in these columns, one after another."""
    order_by: Names | None = None
    """With `key`: the order within a group, as for `sort`. Then input order counts."""
    depends_on: Locations | None = None
    """Files, folders or globs that the function reads. A change makes the job stale."""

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
        secrets.refuse_literal(self.arguments or {}, schema.names)
        return super()._served_options(schema) | {"depends_on": None}

    def _grouping(self, schema: pa.Schema) -> tuple[Key, ByColumns]:
        order = ByColumns.parse(self.order_by or [], schema, "order_by")
        return Key.parse(self.key, schema, "key"), order

    def _loaded(self) -> Any:
        return load_user_code(self.function, os.getcwd(), "function")

    def _identity(self) -> Any:
        files = [checksums_below(path, "depends_on") for path in self.depends_on or ()]
        return [super()._identity(), defining_file(self._loaded()), *files]

    def _user_code(self) -> Mapping[str, str]:
        return other_code(self.function, self._loaded()) | secrets.hashes(self.arguments or {})

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        self._grouping(schema)
        return list(schema.names)

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        function = self._loaded()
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
        function = _Function(self.function, os.getcwd(), self._loaded())
        apply = functools.partial(_apply, function, self.arguments or {}, schema)
        if not self.key:
            return inputs[0].map_batches(apply, schema, fixed_batches=True)
        key, order = self._grouping(inputs[0].schema)
        by_groups = functools.partial(_apply_to_groups, apply, key, order)
        return inputs[0].map_partitions(by_groups, schema, needs=ByHash(key))


class _Function:
    """It travels by name, so a worker that has run an earlier edit loads it again."""

    def __init__(self, reference: str, folder: str, code: Any = None) -> None:
        self.reference, self._folder, self._code = reference, folder, code

    @property
    def loaded(self) -> Any:
        if self._code is None:
            self._code = load_user_code(self.reference, self._folder, "function")
        return self._code

    def __reduce__(self) -> tuple[Any, ...]:
        return _Function, (self.reference, self._folder)


def _apply_to_groups(
    apply: RowFunction, key: Key, order: ByColumns, partition: Partition, scope: Scope
) -> Stream:
    return (apply(rows, scope) for rows in whole_groups(key, order, partition, scope))


def _call(
    function: Callable[..., Any], arguments: Mapping[str, Any], batch: pa.RecordBatch
) -> pa.RecordBatch:
    with secrets.resolved(arguments) as values:
        result = function(batch, **values)
    if result is None:
        raise TypeError("it returned None instead of a batch")
    table = pa.table(result)
    return concat(table.to_batches() or [no_rows(table.schema)])


def _apply(
    function: _Function,
    arguments: Mapping[str, Any],
    schema: pa.Schema,
    rows: Rows,
    scope: Scope,
) -> Rows:
    batch = _call(function.loaded, arguments, rows.batch)
    try:
        if sorted(batch.schema.names) != sorted(schema.names):
            raise pa.ArrowInvalid("the columns differ")
        batch = cast_batch(batch.select(schema.names), schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as failure:
        raise DataError(
            f"step '{scope.label}': {function.reference} returned {describe_schema(batch.schema)}, "
            f"but its schema is {describe_schema(schema)} ({failure}). Give `schema`, or mend the "
            "function."
        ) from failure
    change = batch.num_rows - rows.size
    if not change:
        return Rows(batch, rows.ids)
    scope.count(ADDED if change > 0 else FILTERED, abs(change))
    # Which rows were kept cannot be told, so the new ones descend from the batch's first.
    first = int(scramble(rows.ids[:1], 1)[0])
    return Rows(batch, numbered(first, batch.num_rows))
