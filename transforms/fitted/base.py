"""What the fitted steps share: fitting once, the fitted file, and applying it to rows."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import pyarrow as pa

from recordmill.engine.compute.batch import (
    Batch,
    source_ids,
)
from recordmill.engine.compute.fields import (
    columns_of,
    field_names,
    find_field,
    named_field,
    named_values,
    require_field,
)
from recordmill.engine.compute.lists import Mappers, replace_items, with_items
from recordmill.engine.logical.bound_step import (
    BatchFunction,
    BoundStep,
    Column,
    ColumnRef,
    Servable,
    StepContext,
    Use,
    reading,
)
from recordmill.engine.logical.plan_nodes import Fit
from recordmill.engine.logical.step import (
    ONE_TO_ONE,
    Fingerprint,
    RowFacts,
    Signature,
    Step,
    Wiring,
    step,
)
from recordmill.engine.physical.build_context import BroadcastRef, BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.options import APPLIED_FILE, Location, Names, StepName
from recordmill.schema import item_type, type_name
from recordmill.transforms.fitted.header import read_header
from recordmill.transforms.relational.combine import Concat

_NOT_OF_THE_FIT = ("columns", "fit_on", "path")


@dataclass(frozen=True)
class FittedColumns:
    given: pa.Schema
    """Of the rows that the step is applied to."""
    names: Sequence[str]
    """The columns and fields that it replaces."""
    learnt: Sequence[str]
    """Those that it reads of `fit_on`."""


@step
class FittedStep(Fit):
    """In Python, pass the rows to fit on as a second input: `(rows, train) | Scale(...)`."""

    _kind: ClassVar[str]
    _result_type: ClassVar[pa.DataType] = pa.int64()
    _rows: ClassVar[RowFacts] = ONE_TO_ONE
    _accepts: ClassVar[str] = "numbers"
    _own_options: ClassVar[tuple[str, ...]] = ()
    """The options that do not shape the fit, and so may differ between steps that share it."""

    columns: Names | None = None
    """Names, ranges or patterns, replaced in place. With `path` alone: all that the file has."""
    fit_on: StepName | None = None
    """The step whose rows are learnt from, such as `parts.train`. With neither this nor `path`:
    the part `train` or, with no split above, the step's own input."""
    path: Annotated[Location | None, APPLIED_FILE] = None
    """Where the fitted file is kept. Without `fit_on`, it is read from there."""

    _fitting = False

    def signature(self) -> Signature:
        return Signature(rows=self._rows, artifacts=[self.path] if self.path and self._fits else ())

    def fingerprint(self) -> Fingerprint:
        applied = not self._fits and self.path and storage.info(self.path)
        return Fingerprint([super().fingerprint().options, applied and storage.version_of(applied)])

    def wired(self, wiring: Wiring) -> Step:
        """A step that applies the file which a step above fits must wait for that fit."""
        if wiring.inputs == 2:
            return self.fitting()
        for name, other in wiring.above.items():
            if isinstance(other, FittedStep) and self.path in other.signature().artifacts:
                same = copy.copy(other)
                for key in self._own_options:
                    setattr(same, key, getattr(self, key))
                repeats = self.fit_on is None or self.fingerprint() == same.fingerprint()
                is_alike = other._kind == self._kind and self.columns in (None, other.columns)
                if not (repeats and is_alike):
                    reason = f"step '{name}' keeps another fit there. Give it the same columns."
                    raise ConfigError(reason, key="path")
                return same
        return self

    @property
    def lacks_rows(self) -> bool:
        return not (self._fits or self.path)

    @property
    def recipe(self) -> Any:
        return [self._kind, self._fit_options(), self.columns, self.path]

    def can_learn_from(self, given: pa.Schema, rows: pa.Schema) -> bool:
        return all(find_field(rows, name) for name in self._learns_from(given, self._names(given)))

    def fitting(self) -> Fit:
        fitting = copy.copy(self)
        fitting._fitting = True
        return fitting

    def union(self) -> Step:
        return Concat(fill_missing=True)

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        given, *fitted_on = inputs
        names = self._names(given)
        paths = [require_field(given, name, "columns") for name in names]
        sources = self._fit_sources(given, names) if fitted_on else {}
        columns = FittedColumns(given, names, self._learns_from(given, names) if fitted_on else [])
        self._check(columns, *fitted_on)

        def learnt(fields: Sequence[str]) -> list[str]:
            return columns_of(require_field(fitted_on[0], name, "fit_on") for name in fields)

        made: dict[str, list[ColumnRef]] = {}
        for name, path in zip(names, paths, strict=True):
            refs = made.setdefault(path.column, [ColumnRef(0, path.column)])
            refs += [ColumnRef(1, source) for source in learnt(sources.get(name, ()))]
        schema, encoding = self._schema(columns, *fitted_on), self._encoding
        return BoundStep(
            schema=schema,
            reads=[reading(made, self._use), reading(learnt(columns.learnt))][: len(inputs)],
            columns={name: Column(tuple(refs), "encoded", encoding) for name, refs in made.items()},
            revision=self._revision(columns, *fitted_on),
            serving=Servable(
                functools.partial(self._for_requests, columns, schema),
                functools.partial(self._stored_options, names),
            ),
            build=functools.partial(self._build, columns),
        )

    def _fit(self, builder: PlanBuilder, columns: FittedColumns) -> BroadcastRef:
        """A broadcast of the fitted file, which `_load` reads."""
        raise NotImplementedError

    def _schema(self, columns: FittedColumns, *fitted_on: pa.Schema) -> pa.Schema:
        paths = [require_field(columns.given, name, "columns") for name in columns.names]
        return with_items(columns.given, paths, self._result_type)

    def _replacer(self, columns: FittedColumns, schema: pa.Schema) -> BatchFunction:
        """What `_applied` does to a batch, for requests."""
        return functools.partial(replace_items, self._mappers(columns.names), schema)

    def _mappers(self, names: Sequence[str]) -> Mappers:
        """For requests, from the saved file."""
        loaded = self._load(self.path or "")
        return {name: loaded[name] for name in names}

    def _learns_from(self, given: pa.Schema, names: Sequence[str]) -> Sequence[str]:
        """The fields that it reads of `fit_on`."""
        return names

    def _fit_sources(self, given: pa.Schema, names: Sequence[str]) -> Mapping[str, Sequence[str]]:
        """For each field that it replaces, those of `fit_on` that shape its new values."""
        return {name: [name] for name in names}

    def _revision(self, columns: FittedColumns, *fitted_on: pa.Schema) -> int:
        return 1

    @property
    def _use(self) -> Use:
        return Use.VALUES

    @property
    def _encoding(self) -> Any:
        return self._fit_options() if self._fits else self.path

    def _stored_options(self, names: Sequence[str]) -> dict[str, Any]:
        return {"columns": list(names)}

    def _build(
        self, columns: FittedColumns, context: BuildContext, *inputs: PlanBuilder
    ) -> PlanBuilder:
        if len(inputs) == 1:
            fitted = context.ship(self.path or "", self._load)
        else:
            recipe = [self._kind, self._fit_options(), columns.names, self._is_columnar]
            fitted = context.shared(
                1, recipe, lambda shared: self._fit_fields(inputs[1].within(shared), columns)
            )
            if self.path:
                context.publish(fitted, self.path, functools.partial(read_header, kind=self._kind))
        fitting = self._without_misfits(inputs[0], columns.names)
        applied = self._applied(columns, fitted, fitting, *inputs[1:]).applying(fitted)
        # Not `.parquet`, which a reader's pattern for the shards would match.
        ending = "pq" if self._is_columnar else "json"
        return applied.attaching(f"_fitted/{self._kind}.{ending}", fitted.file.name)

    def _applied(
        self, columns: FittedColumns, fitted: BroadcastRef, *inputs: PlanBuilder
    ) -> PlanBuilder:
        names, schema = columns.names, inputs[0].context.schema
        apply = functools.partial(_apply, names, schema)
        return inputs[0].map_batches(apply, schema, columns=len(names), using=fitted)

    def _for_requests(self, columns: FittedColumns, schema: pa.Schema) -> BatchFunction:
        apply = self._replacer(columns, schema)
        if (misfits := self._misfits(columns.given, columns.names)) is None:
            return apply
        return lambda rows, context: apply(misfits(rows, context), context)

    def _misfits(self, schema: pa.Schema, names: Sequence[str]) -> _Misfits | None:
        objections = {name: self._objection_to(named_field(schema, name)) for name in names}
        unfit = {name: objection for name, objection in objections.items() if objection}
        paths = [require_field(schema, name, "columns") for name in unfit]
        return _Misfits(unfit, with_items(schema, paths, pa.null())) if unfit else None

    def _without_misfits(self, builder: PlanBuilder, names: Sequence[str]) -> PlanBuilder:
        misfits = self._misfits(builder.schema, names)
        return builder.map_batches(misfits, misfits.schema) if misfits else builder

    @staticmethod
    def _can_take(kind: pa.DataType) -> bool:
        raise NotImplementedError

    @staticmethod
    def _load(path: str) -> Any:
        raise NotImplementedError

    @property
    def _fits(self) -> bool:
        return bool(self.fit_on or self._fitting)

    @property
    def _starts_afresh(self) -> bool:
        """Whether a fit has nothing but its rows, so that a column of nulls is of no use to it."""
        return True

    @property
    def _is_columnar(self) -> bool:
        return False

    @functools.cached_property
    def _saved(self) -> dict[str, Any] | None:
        """The header of the file to apply, unless this step fits."""
        if self._fits:
            return None
        if self.path is None:
            raise ConfigError("give `fit_on`, the step to learn from, or a fitted file's `path`.")
        if not storage.exists(self.path):
            reason = f"{storage.display(self.path)} does not exist. Give `fit_on` to make it."
            raise ConfigError(reason, key="path")
        return read_header(self.path, self._kind)

    def _selected(self, schema: pa.Schema) -> list[str]:
        return field_names(schema, self.columns, "columns") if self.columns else []

    def _names(self, schema: pa.Schema) -> list[str]:
        """Of the columns and fields that it replaces."""
        saved, names = self._saved, self._selected(schema)
        if saved is None and not names:
            raise ConfigError("this key is required.", key="columns")
        names = names or field_names(schema, list((saved or {})["columns"]), "columns")
        for name in names:
            if saved is not None and name not in saved["columns"]:
                raise ConfigError(f"the fitted file has no column '{name}'.", key="columns")
        return names

    def _objection_to(self, field: pa.Field) -> str | None:
        kind = item_type(field.type)
        if pa.types.is_null(kind) or self._can_take(kind):
            return None
        return (
            f"column '{field.name}' is {type_name(kind)}, and {self._kind} takes {self._accepts}."
        )

    def _check(self, columns: FittedColumns, *fitted_on: pa.Schema) -> None:
        schema, names = columns.given, columns.names
        for other in fitted_on:
            for name in columns.learnt:
                if not find_field(other, name):
                    raise ConfigError(f"those rows have no column '{name}'.", key="fit_on")
                objection = name in names and self._objection_to(named_field(other, name))
                if objection and self._starts_afresh:
                    is_input = named_field(other, name).type == named_field(schema, name).type
                    raise ConfigError(objection, key="columns" if is_input else "fit_on")

    def _fit_fields(self, builder: PlanBuilder, columns: FittedColumns) -> BroadcastRef:
        """Gives `_fit` each field as a column of its own."""
        names = columns.learnt
        builder = self._without_misfits(builder, [name for name in columns.names if name in names])
        if not set(names) <= set(builder.schema.names):
            flat = pa.schema(named_field(builder.schema, name) for name in names)
            builder = builder.map_batches(functools.partial(_as_columns, flat), flat)
        return self._fit(builder, columns)

    def _fit_options(self) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(self))
        skipped = (*_NOT_OF_THE_FIT, *self._own_options)
        return {name: getattr(self, name) for name in names if name not in skipped}


@dataclass(frozen=True)
class _Misfits:
    """A writer gives a column of nulls any type, so only a value of a wrong type is refused."""

    objections: Mapping[str, str]
    schema: pa.Schema

    def __call__(self, rows: Batch, context: StepContext) -> Batch:
        checks = {
            name: functools.partial(_only_nulls, context.label, objection)
            for name, objection in self.objections.items()
        }
        return replace_items(checks, self.schema, rows, context)


def _only_nulls(label: str, objection: str, values: pa.Array) -> pa.Array:
    if values.null_count < len(values):
        raise DataError(f"step '{label}': {objection} Cast it, or declare it in `schema`.")
    return pa.nulls(len(values))


def _as_columns(schema: pa.Schema, rows: Batch, _: TaskContext) -> Batch:
    return Batch(
        pa.record_batch(named_values(rows.data, schema.names), schema=schema), source_ids(rows)
    )


def _apply(
    names: Sequence[str], schema: pa.Schema, rows: Batch, context: TaskContext, side: Mappers
) -> Batch:
    return replace_items({name: side[name] for name in names}, schema, rows, context)
