"""Stored steps, built as a job builds them and run on one batch in the calling thread."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import pyarrow as pa

from recordmill.engine.compute.batch import Batch, anonymous, concat_batches, with_columns
from recordmill.engine.logical.plan import Duties
from recordmill.engine.logical.step import Step
from recordmill.engine.physical.builder import BuildContext
from recordmill.engine.physical.operators import Map
from recordmill.engine.physical.plan import Operator, Properties, walk
from recordmill.engine.runtime.partition_spec import Operation
from recordmill.engine.runtime.staging_area import StagingArea
from recordmill.engine.runtime.task import Task, TaskContext
from recordmill.engine.user_code.loading import load_user_code
from recordmill.errors import ConfigError, DataError
from recordmill.lazy import load
from recordmill.serving.stored import Stored, StoredStep
from recordmill.transforms.registry import STEPS


class _Request(Operator):
    def properties(self, inputs: Sequence[Properties]) -> Properties:
        return Properties()


class _Loaded:
    """All that a map asks of a staging area."""

    def __init__(self, shipped: Mapping[str, Any]) -> None:
        self._shipped = shipped
        self._made: dict[str, Any] = {}

    def file(self, name: str) -> Any:
        return self._shipped[name]

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self._made:
            self._made[name] = make()
        return self._made[name]

    def heartbeat(self) -> None:
        pass


class _RequestScope(TaskContext):
    serves = True


@dataclass(frozen=True)
class _Link:
    name: str
    operations: Sequence[Operation]
    schema: pa.Schema
    made_from: Mapping[str, Sequence[str]]


class Chain:
    def __init__(self, stored: Stored, allow_code: bool) -> None:
        duties = Duties()
        self._workspace = cast(StagingArea, _Loaded(duties.shipped))
        self._links: list[_Link] = []
        self.schema = stored.input
        with stored.named_files() as paths:
            steps = [(_made(one, paths, allow_code), one.name) for one in stored.steps]
            inputs = [self._add(step, BuildContext(name, 0, duties, {})) for step, name in steps]
            self.needed = set(self.schema.names)
            for (step, _), schema in reversed(list(zip(steps, inputs, strict=True))):
                (self.needed,) = step._needs(self.needed, schema)

    def _add(self, step: Step, context: BuildContext) -> pa.Schema:
        schema = self.schema
        self.schema = step._schema(schema)
        builder = step._build(context, context.begin(_Request(), schema, 0, 0))
        assert not isinstance(builder, dict)
        operations = [cast(Map, one.operator).operation for one in walk([builder.node])[1:]]
        self._links.append(_Link(context.label, operations, self.schema, step._made_from(schema)))
        for operation in operations:
            # Loads the step's file, so that no request has to.
            list(operation(iter(()), _RequestScope(Task(self._workspace, ""), context.label)))
        return schema

    def is_combined(self, name: str) -> bool:
        """Whether an input's values go into one column together with another's."""
        reached = {name}
        for link in self._links:
            if any(len(own) > 1 and reached & set(own) for own in link.made_from.values()):
                return True
            reached = _reached(link, reached)
        return False

    def without(self, absent: Collection[str]) -> tuple[Callable[..., pa.RecordBatch], set[str]]:
        """The function for rows in which those inputs are null, and the outputs that it lacks."""
        lacking, links = set(absent), []
        for link in self._links:
            lacking = _reached(link, lacking)
            made = link.made_from.keys()
            if made and made <= lacking:
                skip = functools.partial(_nulls, list(made), link.schema)
                link = _Link(link.name, [skip], link.schema, link.made_from)
            links.append(link)
        return functools.partial(self._run, links), lacking

    def _run(self, links: Sequence[_Link], batch: pa.RecordBatch) -> pa.RecordBatch:
        task, rows = Task(self._workspace, ""), anonymous(batch)
        for link in links:
            context = _RequestScope(task, link.name, reads_ahead=False)
            for operation in link.operations:
                results = list(operation(iter((rows,)), context))
                if sum(result.size for result in results) != batch.num_rows:
                    reason = f"step '{link.name}' adds or drops rows, which serving cannot."
                    raise DataError(f"{reason} Drop rows with a `filter` step.")
                rows = concat_batches(results)
        return rows.data


def _reached(link: _Link, names: set[str]) -> set[str]:
    """The step's columns that the named ones of its input go into."""
    made = {name for name, sources in link.made_from.items() if names & set(sources)}
    return made | (names - link.made_from.keys()) & set(link.schema.names)


def _nulls(names: Sequence[str], schema: pa.Schema, stream: Any, _: TaskContext) -> Any:
    def blank(rows: Batch) -> Batch:
        columns = {name: pa.nulls(rows.size, schema.field(name).type) for name in names}
        return with_columns(rows, schema, columns)

    return map(blank, stream)


def _made(stored: StoredStep, paths: Mapping[str, str], allow_code: bool) -> Step:
    is_ours = stored.type in STEPS
    if not allow_code and (stored.type == "python" or not is_ours):
        code = stored.options.get("function") if is_ours else stored.type
        raise ConfigError(
            f"step '{stored.name}' of this dataset would run the code {code!r}. "
            "If you trust the dataset, call load_transform(..., allow_code=True)."
        )
    kind = load(STEPS[stored.type]) if is_ours else load_user_code(stored.type, ".", "type")
    # A dataset may point a step at none but its own files.
    file = {kind._file_option: paths.get(stored.file or "")} if kind._file_option else {}
    step: Step = kind(**stored.options | file)
    if step._in_serving != "applied" or step._named_inputs() or not step._row_by_row:
        raise DataError(f"step '{stored.name}' of this dataset cannot be applied to a request.")
    return step
