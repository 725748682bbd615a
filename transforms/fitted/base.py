"""What the fitted steps share: fitting once, the fitted file, and applying it to rows."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from recordmill.engine.compute.batch import (
    Batch,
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
from recordmill.engine.logical.step import Step, step
from recordmill.engine.physical.builder import BroadcastRef, BuildContext, PlanBuilder
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.options import Location, Names, StepName
from recordmill.schema import item_type, type_name
from recordmill.transforms.fitted.header import read_header

_NOT_OF_THE_FIT = ("columns", "fit_on", "path")


@step
class FittedStep(Step):
    """In Python, pass the rows to fit on as a second input: `(rows, train) | Scale(...)`."""

    _in_serving = "applied"
    _column_by_column = True
    _file_option = "path"

    _kind: ClassVar[str]
    _result_type: ClassVar[pa.DataType] = pa.int64()
    _accepts: ClassVar[str] = "numbers"
    _own_options: ClassVar[tuple[str, ...]] = ()
    """The options that do not shape the fit, and so may differ between steps that share it."""

    columns: Names | None = None
    """Names, ranges or patterns, replaced in place. With `path` alone: all that the file has."""
    fit_on: StepName | None = None
    """The step whose rows are learnt from, such as `parts.train`."""
    path: Location | None = None
    """Where the fitted file is kept. Without `fit_on`, it is read from there."""

    _fitting = False

    @staticmethod
    def _can_take(kind: pa.DataType) -> bool:
        raise NotImplementedError

    def _fit(self, builder: PlanBuilder, schema: pa.Schema) -> BroadcastRef:
        """A broadcast of the fitted file, which `_load` reads. It is for rows of `schema`."""
        raise NotImplementedError

    @staticmethod
    def _load(path: str) -> Any:
        raise NotImplementedError

    @property
    def _row_by_row(self) -> bool:  # type: ignore[override]
        return not self._fits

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

    def _given(self, inputs: int) -> Step:
        if inputs != 2:
            return super()._given(inputs)
        fitting = copy.copy(self)
        fitting._fitting = True
        return fitting

    def _after(self, earlier: Mapping[str, Any]) -> Step:
        """A step that applies the file which a step above fits must wait for that fit."""
        for name, other in earlier.items():
            if isinstance(other, FittedStep) and self.path in other._exported():
                same = copy.copy(other)
                for key in self._own_options:
                    setattr(same, key, getattr(self, key))
                repeats = self.fit_on is None or self._identity() == same._identity()
                if (
                    not repeats
                    or other._kind != self._kind
                    or self.columns not in (None, other.columns)
                ):
                    reason = f"step '{name}' keeps another fit there. Give it the same columns."
                    raise ConfigError(reason, key="path")
                return same
        return self

    def _exported(self) -> list[str]:
        return [self.path] if self.path and self._fits else []

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        learnt = [
            {path.column for n in self._learns_from(inputs[0]) if (path := find_field(other, n))}
            for other in inputs[1:]
        ]
        return [*super()._needs(wanted, inputs[0]), *learnt]

    def _learns_from(self, schema: pa.Schema) -> Sequence[str]:
        """Given the rows that it is applied to, the fields that it reads of `fit_on`."""
        return self._names(schema)

    def _saved(self) -> dict[str, Any] | None:
        """The header of the file to apply, unless this step fits."""
        if self._fits:
            return None
        if self.path is None:
            raise ConfigError(
                "give `fit_on`, the step to learn from, or the `path` of a fitted file."
            )
        if not storage.exists(self.path):
            reason = f"{storage.display(self.path)} does not exist. Give `fit_on` to make it."
            raise ConfigError(reason, key="path")
        return read_header(self.path, self._kind)

    def _selected(self, schema: pa.Schema) -> list[str]:
        return field_names(schema, self.columns, "columns") if self.columns else []

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(require_field(schema, name, "columns") for name in self._names(schema))

    def _names(self, schema: pa.Schema) -> list[str]:
        """Of the columns and fields that it replaces."""
        saved, names = self._saved(), self._selected(schema)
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

    def _without_misfits(self, builder: PlanBuilder, names: Sequence[str]) -> PlanBuilder:
        """A writer gives a column of nulls any type, so only a value of a wrong type is refused."""
        fields = (named_field(builder.schema, name) for name in names)
        checks = {
            field.name: functools.partial(_only_nulls, builder.context.label, objection)
            for field in fields
            if (objection := self._objection_to(field))
        }
        if not checks:
            return builder
        paths = [require_field(builder.schema, name, "columns") for name in checks]
        schema = with_items(builder.schema, paths, pa.null())
        return builder.map_batches(functools.partial(replace_items, checks, schema), schema)

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        schema, names = inputs[0], self._names(inputs[0])
        for other in inputs[1:]:
            for name in self._learns_from(schema):
                if not find_field(other, name):
                    raise ConfigError(f"those rows have no column '{name}'.", key="fit_on")
                objection = name in names and self._objection_to(named_field(other, name))
                if objection and self._starts_afresh:
                    is_input = named_field(other, name).type == named_field(schema, name).type
                    raise ConfigError(objection, key="columns" if is_input else "fit_on")
        paths = [require_field(schema, name, "columns") for name in names]
        return with_items(schema, paths, self._result_type)

    def _fit_fields(self, builder: PlanBuilder, schema: pa.Schema) -> BroadcastRef:
        """Gives `_fit` each field as a column of its own."""
        names = self._learns_from(schema)
        builder = self._without_misfits(
            builder, [name for name in self._names(schema) if name in names]
        )
        if not set(names) <= set(builder.schema.names):
            flat = pa.schema(named_field(builder.schema, name) for name in names)
            builder = builder.map_batches(functools.partial(_as_columns, flat), flat)
        return self._fit(builder, schema)

    def _identity(self) -> Any:
        applied = not self._fits and self.path and storage.info(self.path)
        return [super()._identity(), applied and storage.version_of(applied)]

    def _fit_options(self) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(self))
        skipped = (*_NOT_OF_THE_FIT, *self._own_options)
        return {name: getattr(self, name) for name in names if name not in skipped}

    def _encodings(self, schema: pa.Schema, learnt_from: Sequence[str]) -> dict[str, Any]:
        meaning = [self._fit_options(), learnt_from] if self._fits else self.path
        return dict.fromkeys(self._uses(schema), meaning)

    def _served_options(self, schema: pa.Schema) -> dict[str, Any]:
        return {"columns": list(self._names(schema))}

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        builder = inputs[0]
        names = self._names(builder.schema)
        if len(inputs) == 1:
            assert self.path is not None
            fitted = context.ship(self.path, self._load)
        else:
            fit = functools.partial(self._fit_fields, schema=builder.schema)
            fitted = inputs[1].once(
                [self._kind, self._fit_options(), names, self._is_columnar], fit
            )
            if self.path:
                context.export(fitted, self.path, functools.partial(read_header, kind=self._kind))
        # Not `.parquet`, which a reader's pattern for the shards would match.
        ending = "pq" if self._is_columnar else "json"
        attachment = f"_fitted/{self._kind}.{ending}", fitted.file.name
        applied = self._applied(context, fitted, self._without_misfits(builder, names), *inputs[1:])
        return applied.with_lineage(attachments=(*builder.lineage.attachments, attachment))

    def _applied(
        self, context: BuildContext, fitted: BroadcastRef, *inputs: PlanBuilder
    ) -> PlanBuilder:
        builder = inputs[0]
        names, schema = self._names(builder.schema), self._schema(builder.schema)
        apply = functools.partial(_apply, names, schema)
        return builder.map_batches(apply, schema, columns=len(names), using=fitted)


def _only_nulls(label: str, objection: str, values: pa.Array) -> pa.Array:
    if values.null_count < len(values):
        raise DataError(f"step '{label}': {objection} Cast it, or declare it in `schema`.")
    return pa.nulls(len(values))


def _as_columns(schema: pa.Schema, rows: Batch, _: TaskContext) -> Batch:
    return Batch(pa.record_batch(named_values(rows.data, schema.names), schema=schema), rows.ids)


def _apply(
    names: Sequence[str], schema: pa.Schema, rows: Batch, context: TaskContext, side: Mappers
) -> Batch:
    return replace_items({name: side[name] for name in names}, schema, rows, context)
