"""What the fitted steps share: fitting once, the fitted file, and applying it to rows."""

from __future__ import annotations

import copy
import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from recordmill.engine.fields import FieldPath, columns_of, match_fields, named_values
from recordmill.engine.flow import Flow, Side, Site
from recordmill.engine.rows import (
    Rows,
)
from recordmill.engine.step import Step, step
from recordmill.engine.tasks.task import Scope
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.options import Location, Names, StepName
from recordmill.schema import item_type, type_name
from recordmill.transforms.lists import Mappers, replace_items, with_items

FORMAT_VERSION = 1
# A vocabulary's file is too large to parse whole, so its first line ends where its values begin.
VALUES_FOLLOW = ', "values": ['
_MAX_HEADER_BYTES = 256 << 20
_NOT_OF_THE_FIT = ("columns", "fit_on", "path")


def file_header(kind: str, columns: Mapping[str, Any], **settings: Any) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "step": kind, **settings, "columns": columns}


def read_header(path: str, kind: str) -> dict[str, Any]:
    """All of a fitted file but a vocabulary's values."""
    name = storage.display(path)
    with storage.reporting("read", path), storage.open_read(path) as stream:
        text = stream.readline(_MAX_HEADER_BYTES).rstrip()
        ending = VALUES_FOLLOW.encode()
        whole = text + b"]}" if text.endswith(ending) else text + stream.read(_MAX_HEADER_BYTES)
    try:
        header: dict[str, Any] = json.loads(whole)
        version, found, _ = header["format_version"] + 0, header["step"], dict(header["columns"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(
            "this is not a fitted file, or it is damaged. Fit again.", file=name
        ) from None
    if version > FORMAT_VERSION:
        raise DataError(f"format version {version} needs a newer recordmill.", file=name)
    if found != kind:
        raise ConfigError(f"{name} was fitted by {found}, not {kind}.", key="path")
    return header


@step
class FittedStep(Step):
    """In Python, pass the rows to fit on as a second input: `(rows, train) | Scale(...)`."""

    _in_serving = "applied"
    _column_by_column = True
    _file_option = "path"

    _kind: ClassVar[str]
    _result_type: ClassVar[pa.DataType] = pa.int64()
    _accepts: ClassVar[str] = "numbers"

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

    def _fit(self, flow: Flow, names: Sequence[str]) -> Side:
        """A broadcast of the fitted file, which `_load` reads."""
        raise NotImplementedError

    @staticmethod
    def _load(path: str) -> Mappers:
        raise NotImplementedError

    @property
    def _row_by_row(self) -> bool:  # type: ignore[override]
        return not (self.fit_on or self._fitting)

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
                repeats = self.fit_on is None or self._identity() == other._identity()
                if (
                    not repeats
                    or other._kind != self._kind
                    or self.columns not in (None, other.columns)
                ):
                    reason = f"step '{name}' keeps another fit there. Give it the same columns."
                    raise ConfigError(reason, key="path")
                return copy.copy(other)
        return self

    def _exported(self) -> list[str]:
        return [self.path] if self.path and (self.fit_on or self._fitting) else []

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        return [*super()._needs(wanted, inputs[0]), *super()._needs(set(), *inputs[1:])]

    def _saved(self) -> dict[str, Any] | None:
        """The header of the file to apply, unless this step fits."""
        if self.fit_on or self._fitting:
            return None
        if self.path is None:
            raise ConfigError(
                "give `fit_on`, the step to learn from, or the `path` of a fitted file."
            )
        if not storage.exists(self.path):
            reason = f"{storage.display(self.path)} does not exist. Give `fit_on` to make it."
            raise ConfigError(reason, key="path")
        return read_header(self.path, self._kind)

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        return columns_of(self._paths(schema))

    def _paths(self, schema: pa.Schema) -> list[FieldPath]:
        saved = self._saved()
        if saved is None and self.columns is None:
            raise ConfigError("this key is required.", key="columns")
        paths = match_fields(schema, self.columns or list((saved or {})["columns"]), "columns")
        for path in paths:
            name, kind = str(path), item_type(path.field(schema).type)
            if not pa.types.is_null(kind) and not self._can_take(kind):
                reason = (
                    f"column '{name}' is {type_name(kind)}, and {self._kind} takes {self._accepts}."
                )
                raise ConfigError(reason, key="columns")
            if saved is not None and name not in saved["columns"]:
                raise ConfigError(f"the fitted file has no column '{name}'.", key="columns")
        return paths

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        schema, paths = inputs[0], self._paths(inputs[0])
        for other in inputs[1:]:
            if missing := set(map(str, paths)) - set(map(str, self._paths(other))):
                raise ConfigError(f"those rows have no column '{min(missing)}'.", key="fit_on")
        return with_items(schema, paths, self._result_type)

    def _fit_fields(self, flow: Flow, names: Sequence[str]) -> Side:
        if not set(names) <= set(flow.schema.names):
            schema = pa.schema(path.field(flow.schema) for path in self._paths(flow.schema))
            flow = flow.map_batches(functools.partial(_as_columns, schema), schema)
        return self._fit(flow, names)

    def _identity(self) -> Any:
        applied = not (self.fit_on or self._fitting) and self.path and storage.info(self.path)
        return [super()._identity(), applied and storage.version_of(applied)]

    def _build(self, site: Site, *inputs: Flow) -> Flow:
        flow = inputs[0]
        names, schema = list(map(str, self._paths(flow.schema))), self._schema(flow.schema)
        if len(inputs) == 1:
            assert self.path is not None
            fitted = site.ship(self.path, self._load)
        else:
            fields = (field.name for field in dataclasses.fields(self))
            options = {name: getattr(self, name) for name in fields if name not in _NOT_OF_THE_FIT}
            fit = functools.partial(self._fit_fields, names=names)
            fitted = inputs[1].once([self._kind, options, names], fit)
            if self.path:
                site.export(fitted, self.path, functools.partial(read_header, kind=self._kind))
        apply = functools.partial(_apply, names, schema)
        attachment = f"_fitted/{self._kind}.json", fitted.file.name
        applied = flow.map_batches(apply, schema, columns=len(names), using=fitted)
        return applied.with_lineage(attachments=(*flow.lineage.attachments, attachment))


def _as_columns(schema: pa.Schema, rows: Rows, _: Scope) -> Rows:
    return Rows(pa.record_batch(named_values(rows.batch, schema.names), schema=schema), rows.ids)


def _apply(
    names: Sequence[str], schema: pa.Schema, rows: Rows, scope: Scope, side: Mappers
) -> Rows:
    return replace_items({name: side[name] for name in names}, schema, rows, scope)
