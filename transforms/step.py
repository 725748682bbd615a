"""The base of every transform that is also a step in a config."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar, dataclass_transform

import apache_beam as beam
import pyarrow as pa
import pydantic

from recordmill.engine.assignment import settled
from recordmill.engine.chunk import RowFunction, Rows, Stream, coalesce
from recordmill.engine.flow import Collection, Flow, flow_of
from recordmill.engine.hashing import digest, salt
from recordmill.engine.task import Scope
from recordmill.errors import ConfigError
from recordmill.options import OPTION_RULES, as_config_error

_StepClass = TypeVar("_StepClass", bound="type[Step]")
# Building later would put pydantic's own __init__ back.
_RULES = OPTION_RULES | pydantic.ConfigDict(defer_build=False)
# Calls for dozens of columns cost more than joining batches, so that fewer are needed.
_JOIN_BYTES, _JOIN_BYTES_PER_COLUMN = 6 << 20, 256 << 10


@dataclass_transform(kw_only_default=True, eq_default=False)
def step(kind: _StepClass) -> _StepClass:
    """Makes a `Step`'s annotated fields its checked keyword options."""
    pydantic.dataclasses.dataclass(kind, kw_only=True, eq=False, repr=False, config=_RULES)
    validate = kind.__init__

    @functools.wraps(validate)
    def initialise(self: Any, **options: Any) -> None:
        try:
            validate(self, **options)
        except pydantic.ValidationError as invalid:
            keys = [field.name for field in dataclasses.fields(self)]
            raise as_config_error(invalid, keys, options) from None
        beam.PTransform.__init__(self)

    kind.__init__ = initialise  # type: ignore[method-assign]
    return kind


class Step(beam.PTransform):
    """A transform whose effect on the schema is known before any row moves."""

    _row_by_row: ClassVar[bool] = False
    """Whether a share of the input gives that same share of the output."""
    _many_inputs: ClassVar[bool] = False

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        """The output's schema. Raises `ConfigError` if the options do not fit the inputs."""
        return inputs[0]

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        """The columns of an input that the step itself needs."""
        return ()

    def _needs(self, schema: pa.Schema, wanted: set[str]) -> set[str]:
        """The columns of an input that it takes to give the `wanted` ones."""
        return (wanted & set(schema.names)) | set(self._uses(schema))

    def _for_fewer_columns(self, schema: pa.Schema) -> Step:
        """The same step, for an input that has only those columns of `schema` that it needs."""
        return self

    def _identity(self) -> Any:
        """All that decides what the step does, as JSON values."""
        fields = dataclasses.fields(self)
        return [type(self).__name__, {field.name: getattr(self, field.name) for field in fields}]

    def _build(self, label: str, *flows: Flow) -> Flow | dict[str, Flow]:
        raise NotImplementedError

    def _extract_input_pvalues(self, inputs: Any) -> Any:
        # Beam would take a list of collections for a list of elements.
        return super()._extract_input_pvalues(tuple(inputs) if isinstance(inputs, list) else inputs)

    def expand(self, inputs: Any) -> Collection | dict[str, Collection]:
        flows = [flow_of(one) for one in (inputs if isinstance(inputs, list | tuple) else [inputs])]
        if len(flows) > 1 and not self._many_inputs:
            raise ConfigError("this step takes one input. Join several with concat.", key="input")
        self._schema(*(flow.schema for flow in flows))
        self._uses(flows[0].schema)
        built = self._build(flows[0].job.unique(self.label), *map(settled, flows))
        replayable = self._row_by_row and len(flows) == 1 and flows[0].lineage
        lineage = (*flows[0].lineage, self) if replayable else ()

        def finished(flow: Flow, part: str) -> Collection:
            identity = digest([one.identity for one in flows], self._identity(), part)
            return flow.but(identity=identity, lineage=() if part else lineage).as_collection()

        if isinstance(built, dict):
            return {part: finished(flow, part) for part, flow in built.items()}
        return finished(built, "")


class RowStep(Step):
    """A step that turns each batch into another, by itself."""

    _row_by_row = True
    _column_by_column: ClassVar[bool] = False

    def _function(self, schema: pa.Schema) -> RowFunction:
        """The picklable function for batches of `schema`."""
        raise NotImplementedError

    def _build(self, label: str, *flows: Flow) -> Flow:
        (flow,) = flows
        columns = len(self._uses(flow.schema)) if self._column_by_column else 0
        operation = each(self._function(flow.schema), columns)
        return flow.then(label, operation, schema=self._schema(flow.schema))


def each(function: RowFunction, columns: int = 0) -> Callable[[Stream, Scope], Stream]:
    """`columns` is how many the function works on one by one. Many get larger batches."""
    size = min(_JOIN_BYTES, _JOIN_BYTES_PER_COLUMN * columns)
    return functools.partial(_each, function, size)


def _each(function: RowFunction, size: int, stream: Stream, scope: Scope) -> Stream:
    if size and not scope.task.stops_early:
        scope.task.wanted_bytes = max(scope.task.wanted_bytes, size)
        stream = coalesce(stream, size)
    return (function(rows, scope) for rows in stream)


def random_salt(purpose: str, flow: Flow, seed: int | None) -> int:
    """The seed for a random choice that is independent of all those upstream."""
    return salt(purpose, flow.job.seed if seed is None else seed, flow.draws)


def with_fields(schema: pa.Schema, fields: Sequence[pa.Field]) -> pa.Schema:
    """The schema with each field in the place of its namesake, or else at the end."""
    return pa.schema({field.name: field for field in [*schema, *fields]}.values())


def with_columns(rows: Rows, schema: pa.Schema, columns: dict[str, pa.Array]) -> Rows:
    """Rows of `schema`, whose columns are the given ones or else those that `rows` had."""
    arrays = [columns[n] if n in columns else rows.batch.column(n) for n in schema.names]
    return Rows(pa.RecordBatch.from_arrays(arrays, schema=schema), rows.positions)
