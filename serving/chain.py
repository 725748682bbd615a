"""Stored steps, bound as a job binds them and applied to one batch in the calling thread."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from recordmill.contracts import Context
from recordmill.engine.compute.batch import Batch, anonymous, with_columns
from recordmill.engine.compute.stacking import Stackable
from recordmill.engine.logical.bound_step import BatchFunction, BoundStep, StepContext
from recordmill.engine.logical.rules.prune_columns import needed_columns
from recordmill.engine.logical.step import Step, options_meaning
from recordmill.engine.user_code.loading import load_user_code
from recordmill.errors import ConfigError, DataError
from recordmill.lazy import load
from recordmill.options import APPLIED_FILE, STEP_NAME, options_holding
from recordmill.serving.stacks import FAILURES, MOST_ROWS, Stacks
from recordmill.serving.stored import Stored, StoredStep
from recordmill.transforms.registry import STEPS


class _RequestContext(Context):
    """A bad row fails the request, and nothing is counted."""

    def __init__(self, label: str) -> None:
        self.label = label

    def count(self, kind: str, rows: int) -> None:
        pass


@dataclass(frozen=True)
class _Link:
    context: _RequestContext
    function: BatchFunction
    schema: pa.Schema
    made_from: Mapping[str, set[str]]

    def reached(self, names: set[str]) -> set[str]:
        """The step's columns that the named ones of its input go into."""
        made = {name for name, sources in self.made_from.items() if names & sources}
        return made | (names - self.made_from.keys()) & set(self.schema.names)


class Chain:
    def __init__(self, stored: Stored, allow_code: bool) -> None:
        self._links: list[_Link] = []
        self.schema = self._input = stored.input
        bindings = []
        with stored.named_files() as paths:
            for name, step in [(s.name, _made(s, paths, allow_code)) for s in stored.steps]:
                bound = step.bind(self.schema)
                bindings.append((bound, step.signature().rows, [self.schema]))
                self._links.append(_link(name, bound))
                self.schema = self._links[-1].schema
        self.needed = set(self.schema.names)
        for bound, rows, inputs in reversed(bindings):
            (self.needed,) = needed_columns(bound, rows, inputs, self.needed)

    def is_combined(self, name: str) -> bool:
        """Whether an input's values go into one column together with another's."""
        reached = {name}
        for link in self._links:
            if any(len(sources) > 1 and reached & sources for sources in link.made_from.values()):
                return True
            reached = link.reached(reached)
        return False

    def without(self, absent: Collection[str]) -> tuple[Callable[..., pa.RecordBatch], set[str]]:
        """The function for rows in which those inputs are null, and the outputs that it lacks."""
        lacking, links = set(absent), []
        for link in self._links:
            lacking, made = link.reached(lacking), link.made_from.keys()
            if made and made <= lacking:
                link = replace(link, function=functools.partial(_nulls, list(made), link.schema))
            links.append(link)
        joined = list(itertools.starmap(_joined, _runs(self._input, links)))
        return functools.partial(_run, joined), lacking

    @property
    def stackable(self) -> list[Stackable] | None:
        """Its steps, if they make one run that takes stacks."""
        runs = [run for _, run in _runs(self._input, self._links)]
        steps = _stackable(self._links)
        return steps if len(runs) <= 1 and len(steps) == len(self._links) else None


def _stackable(links: Sequence[_Link]) -> list[Stackable]:
    return [link.function for link in links if isinstance(link.function, Stackable)]


def _stacks_for(given: pa.Schema, links: Sequence[_Link]) -> Stacks:
    steps = _stackable(links)
    return Stacks(given, steps, {name for step in steps for name in step.treatments})


def _runs(given: pa.Schema, links: Sequence[_Link]) -> list[tuple[pa.Schema, list[_Link]]]:
    """Consecutive steps that can share their stacks, and other steps alone, each with its input."""
    runs: list[tuple[pa.Schema, list[_Link]]] = []
    for link in links:
        start, run = runs[-1] if runs else (given, [])
        # A step that treats each column its own way would cut up the stacks of the others.
        if len(_stackable([*run[-1:], link])) == 2 and (
            _stacks_for(start, [*run, link]).calls
            <= _stacks_for(start, run).calls + _stacks_for(given, [link]).calls
        ):
            run.append(link)
        else:
            runs.append((given, [link]))
        given = link.schema
    return runs


def _joined(given: pa.Schema, run: Sequence[_Link]) -> _Link:
    if not _stackable(run):
        return run[0]
    return replace(run[-1], function=functools.partial(_in_stacks, _stacks_for(given, run), run))


def _in_stacks(stacks: Stacks, links: Sequence[_Link], rows: Batch, _: StepContext) -> Batch:
    if rows.size <= MOST_ROWS:
        with contextlib.suppress(*FAILURES):
            columns = stacks.columns(stacks.applied(stacks.stacked(rows.data)), rows.size)
            return with_columns(rows, links[-1].schema, columns)
    return Batch(_run(links, rows.data), rows.ids)


def _link(name: str, step: BoundStep) -> _Link:
    if step.serving is None:
        raise _not_servable(name)
    made_from = {n: {ref.name for ref in column.sources} for n, column in step.columns.items()}
    return _Link(_RequestContext(name), step.serving.load(), step.schema_of(""), made_from)


def _run(links: Sequence[_Link], batch: pa.RecordBatch) -> pa.RecordBatch:
    rows = anonymous(batch)
    for link in links:
        rows = link.function(rows, link.context)
        if rows.size != batch.num_rows:
            reason = f"step '{link.context.label}' adds or drops rows, which serving cannot."
            raise DataError(f"{reason} Drop rows with a `filter` step.")
    return rows.data


def _nulls(names: Sequence[str], schema: pa.Schema, rows: Batch, _: StepContext) -> Batch:
    columns = {name: pa.nulls(rows.size, schema.field(name).type) for name in names}
    return with_columns(rows, schema, columns)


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
    own = map(paths.get, stored.files)
    files = {option: next(own, None) for option in options_holding(kind, APPLIED_FILE)}
    step: Step = kind(**stored.options | files)
    rows = step.signature().rows
    is_mapping = rows.depends_on == "row" and rows.other_inputs == "consulted"
    if not is_mapping or options_meaning(step, STEP_NAME):
        raise _not_servable(stored.name)
    return step


def _not_servable(name: str) -> DataError:
    return DataError(f"step '{name}' of this dataset cannot be applied to a request.")
