"""`Python`: the user's own function from batch to batch."""

from __future__ import annotations

import functools
import json
import os
from typing import Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.batches import no_rows
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, Column, Servable, StepResources, reading
from recordmill.engine.logical.step import (
    Fingerprint,
    RowFacts,
    Signature,
    Step,
    given_options,
    step,
)
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.shuffle.by_columns import ByColumns
from recordmill.engine.user_code import arguments as secrets
from recordmill.engine.user_code.captured import CapturedFunction, as_function
from recordmill.engine.user_code.fingerprint import (
    UNHASHED,
    code_by_value,
    defining_file,
    other_code,
)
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

    function: Annotated[Any, pydantic.BeforeValidator(as_function, json_schema_input_type=str)]
    """`module:function`, importable on every worker or found in the working directory. In Python,
    also the function itself or a lambda."""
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

    def signature(self) -> Signature:
        by_key = RowFacts(depends_on="key", key=self.key or (), whole_inputs=(0,))
        return Signature(rows=by_key if self.key else RowFacts(depends_on="row"))

    def fingerprint(self) -> Fingerprint:
        options, arguments = super().fingerprint().options, self.arguments or {}
        files = [checksums_below(path, "depends_on") for path in self.depends_on or ()]
        if isinstance(self.function, CapturedFunction):
            defined: Any = self.function.hashes
            code = dict(defined)
        else:
            function = self._loaded()
            defined, code = defining_file(function), other_code(self.function, function)
        # As text, two arrays or two models may look alike.
        objects = [] if _is_json(arguments) else [code_by_value(arguments)]
        hashes = [*code.values(), *(one for hashed in objects for one in hashed.values())]
        is_unsure = any(one.startswith(UNHASHED) for one in hashes)
        return Fingerprint(
            [options, defined, *files, *objects],
            code=code | secrets.hashes(arguments),
            doubt="its function uses a value that cannot be hashed" if is_unsure else "",
        )

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        (given,) = inputs
        order, key = (
            ByColumns.parse(self.order_by or [], given, "order_by"),
            Key.parse(self.key, given, "key"),
        )
        function, arguments = (
            UserFunction(self.function, os.getcwd(), self._loaded()),
            self.arguments or {},
        )
        schema = self._result_schema(function.loaded, given)
        apply = functools.partial(apply_function, function, arguments, schema)

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            if self.key:
                return map_groups(builder, apply, schema, key, order)
            return map_function(builder, apply, schema)

        def stored_options() -> dict[str, Any]:
            if isinstance(self.function, CapturedFunction):
                reason = f"a request cannot be given to {self.function}. Move it to a module."
                raise ConfigError(reason, key="serve_from")
            secrets.refuse_literal(arguments, given.names)
            return given_options(self) | {"depends_on": None}

        return BoundStep(
            schema=schema,
            reads=[reading(given.names)],
            # A column that keeps its name is taken to come from itself.
            columns={n: Column.of({n} & set(given.names), kind="opaque") for n in schema.names},
            resources=StepResources(holds_gil=True),
            serving=None if self.key else Servable(lambda: apply, stored_options),
            build=build,
        )

    def _loaded(self) -> Any:
        return UserFunction(self.function, os.getcwd()).loaded

    def _result_schema(self, function: Any, given: pa.Schema) -> pa.Schema:
        if self.schema is not None:
            return parse_schema(self.schema)
        try:
            result = call_function(function, self.arguments or {}, no_rows(given))
        except Exception as failure:
            raise ConfigError(
                f"called with no rows, to learn its schema, it raised {type(failure).__name__}: "
                f"{failure}. Mend that, or give `schema`.",
                key="function",
            ) from failure
        for field in result.schema:
            if pa.types.is_null(field.type) and field not in list(given):
                raise ConfigError(
                    f"a call with no rows does not show the type of column '{field.name}'. "
                    "Give its array a type, or give `schema`.",
                    key="function",
                )
        return standard_schema(result.schema)


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True
