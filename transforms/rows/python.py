"""`Python`: the user's own function from batch to batch."""

from __future__ import annotations

import functools
import inspect
import json
import os
from typing import Annotated, Any

import pyarrow as pa
import pydantic

from recordmill.batches import no_rows
from recordmill.engine.compute.batch import with_fields
from recordmill.engine.compute.keys import Key
from recordmill.engine.logical.bound_step import BoundStep, Column, Servable, StepResources, reading
from recordmill.engine.logical.step import (
    KEEPS_SOME,
    ONE_TO_ONE,
    Fingerprint,
    RowFacts,
    Signature,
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
from recordmill.transforms.models.model_step import RUNNING_OPTIONS, USUAL_BATCH_SIZE, ModelStep
from recordmill.transforms.models.running import Running, length_field
from recordmill.transforms.models.user_model import UserModel, takes_device
from recordmill.transforms.rows.user_function import (
    UserFunction,
    apply_function,
    call_function,
    map_function,
    map_groups,
)


@step
class Python(ModelStep):
    """Calls a function with each `pyarrow.RecordBatch`. It returns a batch, table or dict.

    A class is built once in each of its processes, and its instance is called.
    """

    _wire_name = "Python"
    _later_options = ("key", "order_by", "depends_on", "adds", "batch_by", *RUNNING_OPTIONS)

    function: Annotated[Any, pydantic.BeforeValidator(as_function, json_schema_input_type=str)]
    """`module:function`, importable on every worker or found in the working directory. In Python,
    also the function or class itself, or a lambda."""
    arguments: dict[str, Any] | None = None
    """Keyword arguments for each call, or for building a class. Give a secret as `env:VARIABLE`."""
    schema: DeclaredSchema | None = None
    """All columns of the result. By default they are found by a call with no rows."""
    adds: DeclaredSchema | None = None
    """Instead: it returns only these columns, with a row for each row, and the others stay."""
    batch_by: str | None = None
    """A text, list or number. Rows of like length share a batch, and the order is restored."""
    key: Names | None = None
    """Each batch then holds whole groups of rows that agree in these columns, one after another."""
    order_by: Names | None = None
    """With `key`: the order within a group, as for `sort`. Then input order counts."""
    depends_on: Locations | None = None
    """Files, folders or globs that the function reads. A change makes the job stale."""

    def __post_init__(self) -> None:
        if self.order_by and not self.key:
            raise ConfigError("needs `key`. To order all rows, put a sort above.", key="order_by")
        if self.adds is not None and self.schema is not None:
            raise ConfigError("cannot go with `schema`. Give one of them.", key="adds")
        for name in self._model_options if self.key else ():
            raise ConfigError("cannot go with `key`, whose batches are whole groups.", key=name)

    @property
    def _model_options(self) -> list[str]:
        return [name for name in ("adds", "batch_by", *RUNNING_OPTIONS) if getattr(self, name)]

    def signature(self) -> Signature:
        if self.adds:
            return Signature(rows=KEEPS_SOME if self.max_bad_rows else ONE_TO_ONE)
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
        if self._model_options or inspect.isclass(function.loaded):
            return self._as_model(function, given)
        schema = self._result_schema(function.loaded, given)
        apply = functools.partial(apply_function, function, arguments, schema)

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            if self.key:
                return map_groups(builder, apply, schema, key, order)
            return map_function(builder, apply, schema)

        stored_options = functools.partial(self._stored_options, given)
        return BoundStep(
            schema=schema,
            reads=[reading(given.names)],
            columns=_origins(schema, given),
            resources=StepResources(holds_gil=True),
            serving=None if self.key else Servable(lambda: apply, stored_options),
            build=build,
        )

    def _as_model(self, function: UserFunction, given: pa.Schema) -> BoundStep:
        is_class = inspect.isclass(function.loaded)
        if is_class and self.key:
            raise ConfigError("cannot go with a class. Give a function.", key="key")
        if is_class and self.adds is None and self.schema is None:
            reason = "a class is never built to learn its columns. Give `adds` or `schema`."
            raise ConfigError(reason, key="function")
        if self.devices and not takes_device(function.loaded):
            reason = f"{function.reference} has no argument `device` to be given one by."
            raise ConfigError(reason, key="devices")
        returns = (
            parse_schema(self.adds) if self.adds else self._result_schema(function.loaded, given)
        )
        running = Running(
            model=UserModel(
                function, self.arguments or {}, returns, "adds" if self.adds else "schema"
            ),
            schema=with_fields(given, returns) if self.adds else returns,
            inputs=given.names,
            only_adds=bool(self.adds),
            batch_by=length_field(given, self.batch_by) if self.batch_by else None,
            **self._running_options(USUAL_BATCH_SIZE if is_class or self.batch_by else None),
        )
        return BoundStep(
            schema=running.schema,
            reads=[reading(given.names)],
            columns=_origins(returns, given),
            resources=StepResources(is_costly=True),
            serving=Servable(running.for_requests, functools.partial(self._stored_options, given)),
            drop_reason="it is a bad row" if self.adds else "",
            build=lambda _, builder: running.build(builder),
        )

    def _stored_options(self, given: pa.Schema) -> dict[str, Any]:
        if isinstance(self.function, CapturedFunction):
            reason = f"a request cannot be given to {self.function}. Move it to a module."
            raise ConfigError(reason, key="serve_from")
        secrets.refuse_literal(self.arguments or {}, given.names)
        return self._served_options() | {"depends_on": None}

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


def _origins(made: pa.Schema, given: pa.Schema) -> dict[str, Column]:
    """A column that keeps its name is taken to come from itself."""
    return {name: Column.of({name} & set(given.names), kind="opaque") for name in made.names}


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True
