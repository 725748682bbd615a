"""`Scale`: numbers to a common range."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal

import pyarrow as pa

from recordmill.engine.compute.fields import field_names, named_field, require_field
from recordmill.engine.compute.lists import Mappers
from recordmill.engine.logical.bound_step import BatchFunction, BoundStep, ColumnRef, Use, reading
from recordmill.engine.logical.step import step
from recordmill.engine.physical.build_context import BroadcastRef
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError
from recordmill.options import Names
from recordmill.schema import type_name
from recordmill.transforms.fitted import scales_by_key
from recordmill.transforms.fitted.base import FittedColumns
from recordmill.transforms.fitted.header import file_header, read_header, reporting_damage
from recordmill.transforms.fitted.moments import merged_moments, moments_of
from recordmill.transforms.fitted.numbers import NumberStep, save_fit
from recordmill.transforms.fitted.scales_by_key import described, scaled


@step
class Scale(NumberStep):
    """Rescales numbers, as float32. Null and NaN are not fitted on, and stay as they are."""

    _wire_name = "Scale"
    _kind = "scale"
    _result_type = pa.float32()
    _later_options = ("key",)

    method: Literal["z_score", "min_max"] = "z_score"
    """To mean 0 and (population) deviation 1, or to the range from 0 to 1."""
    key: Names | None = None
    """Rows that agree in these columns get a scale of their own. Null is a key too, and one that
    was not fitted on gets the scale of all rows."""

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        bound = super().bind(*inputs)
        paths = [require_field(inputs[0], name, "key") for name in self._key(inputs[0])]
        if not (key := list(dict.fromkeys(path.column for path in paths))):
            return bound
        refs = tuple(ColumnRef(0, name) for name in key)
        return dataclasses.replace(
            bound,
            reads=[{**reading(key, Use.TYPED), **bound.reads[0]}, *bound.reads[1:]],
            columns={
                name: dataclasses.replace(column, sources=(*column.sources, *refs), fitted_by=key)
                for name, column in bound.columns.items()
            },
        )

    def _key(self, schema: pa.Schema) -> list[str]:
        given = field_names(schema, self.key, "key") if self.key else []
        if self._saved is None:
            return given
        saved: list[str] = self._saved.get("key", [])
        if given and given != saved:
            reason = f"the fitted file goes by {', '.join(saved) or 'no key'}."
            raise ConfigError(reason, key="key")
        return saved

    def _learns_from(self, given: pa.Schema, names: Sequence[str]) -> Sequence[str]:
        return [*names, *self._key(given)]

    def _fit_sources(self, given: pa.Schema, names: Sequence[str]) -> dict[str, Sequence[str]]:
        return {name: self._learns_from(given, [name]) for name in names}

    def _check(self, columns: FittedColumns, *fitted_on: pa.Schema) -> None:
        super()._check(columns, *fitted_on)
        for name in self._key(columns.given):
            require_field(columns.given, name, "key")
            if name in columns.names:
                raise ConfigError("cannot also be one of `columns`.", key="key")
            for kind in (named_field(one, name).type for one in (columns.given, *fitted_on)):
                if not scales_by_key.can_be_key(kind):
                    reason = f"column '{name}' is {type_name(kind)}. Cast it to text or an integer."
                    raise ConfigError(reason, key="key")

    def _fit(self, builder: PlanBuilder, columns: FittedColumns) -> BroadcastRef:
        names = columns.names
        if key := self._key(columns.given):
            return scales_by_key.fit(builder, names, key, self.method, self._load)
        save = functools.partial(_save_scales, names, self.method)
        return moments_of(builder, names).broadcast(save, self._load)

    def _applied(
        self, columns: FittedColumns, fitted: BroadcastRef, *inputs: PlanBuilder
    ) -> PlanBuilder:
        if not self._key(columns.given):
            return super()._applied(columns, fitted, *inputs)
        schema = inputs[0].context.schema
        apply = functools.partial(scales_by_key.apply, columns.names, schema)
        return inputs[0].map_batches(apply, schema, columns=len(columns.names), using=fitted)

    def _replacer(self, columns: FittedColumns, schema: pa.Schema) -> BatchFunction:
        if not self._key(columns.given):
            return super()._replacer(columns, schema)
        scales = self._load(self.path or "")
        return functools.partial(scales_by_key.apply, columns.names, schema, side=scales)

    @staticmethod
    def _load(path: str) -> Any:
        header = read_header(path, "scale")
        with reporting_damage("scale"):
            if header.get("key"):
                return scales_by_key.Scales(path, header)
            mappers: Mappers = {
                name: functools.partial(scaled, float(own["subtract"]), float(own["divide"]))
                for name, own in header["columns"].items()
            }
            return mappers


def _save_scales(
    names: Sequence[str], method: str, moments: Partition, context: TaskContext, target: str
) -> None:
    merged = merged_moments(names, moments, context.label)
    columns = {name: described(own, method) for name, own in merged.items()}
    save_fit(target, file_header("scale", columns, method=method))
