"""What the fitted steps share: fitting once, the fitted file, and applying it to chunks."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from recordmill.engine.chunk import Chunk, Operation, Rows
from recordmill.engine.flow import Collection, Flow, barrier
from recordmill.engine.hashing import digest
from recordmill.engine.task import Scope
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.options import Location, Names
from recordmill.schema import item_type, match_columns, type_name
from recordmill.transforms.lists import Mappers, replace_items, with_item_type
from recordmill.transforms.step import Step, each, step, with_fields

FORMAT_VERSION = 1
# A vocabulary's file is too large to parse whole, so its first line ends where its values begin.
VALUES_FOLLOW = ', "values": ['
_MAX_HEADER_BYTES = 256 << 20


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

    _kind: ClassVar[str]
    _result_type: ClassVar[pa.DataType] = pa.int64()
    _accepts: ClassVar[str] = "numbers"

    columns: Names | None = None
    """Names, ranges or patterns, replaced in place. With `path` alone: all that the file has."""
    fit_on: str | None = None
    """The step whose rows are learnt from, such as `parts.train`."""
    path: Location | None = None
    """Where the fitted file is kept. Without `fit_on`, it is read from there."""

    _fitting = False

    @staticmethod
    def _can_take(kind: pa.DataType) -> bool:
        raise NotImplementedError

    def _fit(self, flow: Flow, label: str, names: Sequence[str], target: str) -> Collection:
        """Writes the fitted file at `target`, and gives a collection that appears when it has."""
        raise NotImplementedError

    @staticmethod
    def _load(path: str) -> Mappers:
        raise NotImplementedError

    @property
    def _row_by_row(self) -> bool:  # type: ignore[override]
        return not (self.fit_on or self._fitting)

    @property
    def _many_inputs(self) -> bool:  # type: ignore[override]
        return self._fitting

    def expand(self, inputs: Any) -> Collection:
        self._fitting = isinstance(inputs, list | tuple) and len(inputs) == 2
        return super().expand(inputs)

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
        saved = self._saved()
        if saved is None and self.columns is None:
            raise ConfigError("this key is required.", key="columns")
        names = match_columns(schema, self.columns or list((saved or {})["columns"]), "columns")
        for name in names:
            kind = item_type(schema.field(name).type)
            if not pa.types.is_null(kind) and not self._can_take(kind):
                reason = (
                    f"column '{name}' is {type_name(kind)}, and {self._kind} takes {self._accepts}."
                )
                raise ConfigError(reason, key="columns")
            if saved is not None and name not in saved["columns"]:
                raise ConfigError(f"the fitted file has no column '{name}'.", key="columns")
        return names

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        schema, names = inputs[0], self._uses(inputs[0])
        for other in inputs[1:]:
            if missing := set(names) - set(self._uses(other)):
                raise ConfigError(f"those rows have no column '{min(missing)}'.", key="fit_on")
        kinds = {n: with_item_type(schema.field(n).type, self._result_type) for n in names}
        return with_fields(schema, pa.schema(kinds))

    def _identity(self) -> Any:
        applied = not (self.fit_on or self._fitting) and self.path and storage.info(self.path)
        return [super()._identity(), applied and storage.version_of(applied)]

    def _build(self, label: str, *flows: Flow) -> Flow:
        flow, job = flows[0], flows[0].job
        names, schema = self._uses(flow.schema), self._schema(flow.schema)
        if len(flows) == 1:
            assert self.path is not None
            file = job.ship(self.path)
            applied = flow.then(label, self._operation(file, names, schema), schema=schema)
            return applied.but(attachments=_with_file(flow.attachments, self._kind, file))
        # Equal steps on other branches share the fit.
        unshared = ("columns", "fit_on", "path")
        options = {
            f.name: getattr(self, f.name)
            for f in dataclasses.fields(self)
            if f.name not in unshared
        }
        identity = digest(self._kind, options, names, flows[1].identity)
        file = f"{job.workspace.spills}/fitted-{identity[:32]}"
        if identity not in job.fits:
            job.fits[identity] = self._fit(flows[1], label, names, file)
        plan = functools.partial(_add_once_fitted, label, self._operation(file, names, schema))
        return flow.but(
            chunks=barrier([flow.chunks, job.fits[identity]], label, plan),
            schema=schema,
            spilled=False,
            attachments=_with_file(flow.attachments, self._kind, file),
            exports={**flow.exports, **({self.path: file} if self.path else {})},
        )

    def _operation(self, file: str, names: Sequence[str], schema: pa.Schema) -> Operation:
        return each(functools.partial(_apply, self._load, file, names, schema), len(names))


def _with_file(attachments: Mapping[str, str], kind: str, file: str) -> dict[str, str]:
    earlier = sum(name.startswith(f"_fitted/{kind}") for name in attachments)
    return {**attachments, f"_fitted/{kind}{f'_{earlier + 1}' if earlier else ''}.json": file}


def _add_once_fitted(
    label: str, operation: Operation, chunks: Sequence[Chunk], _: Any
) -> list[Chunk]:
    return [chunk.then(label, operation) for chunk in chunks]


def _apply(
    load: Callable[[str], Mappers],
    file: str,
    names: Sequence[str],
    schema: pa.Schema,
    rows: Rows,
    scope: Scope,
) -> Rows:
    mappers = scope.task.workspace.once(file, functools.partial(load, file))
    return replace_items({name: mappers[name] for name in names}, schema, rows, scope)
