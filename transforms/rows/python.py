"""`Python`: the user's own function from batch to batch."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.batches import no_rows
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.step import InServing, Step, step
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.user_code import arguments as secrets
from recordmill.engine.user_code.fingerprint import defining_file, other_code
from recordmill.engine.user_code.loading import load_user_code
from recordmill.errors import ConfigError
from recordmill.io_connectors.datasets.dependencies import checksums_below
from recordmill.options import Locations, Names
from recordmill.schema import DeclaredSchema, parse_schema, standard_schema
from recordmill.transforms.rows.user_function import (
    UserFunction,
    apply_function,
    call_function,
    map_function,
    map_groups,
)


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
            result = call_function(function, self.arguments or {}, no_rows(inputs[0]))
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

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        schema = self._schema(inputs[0].schema)
        function = UserFunction(self.function, os.getcwd(), self._loaded())
        apply = functools.partial(apply_function, function, self.arguments or {}, schema)
        if not self.key:
            return map_function(inputs[0], apply, schema)
        return map_groups(inputs[0], apply, schema, *self._grouping(inputs[0].schema))
