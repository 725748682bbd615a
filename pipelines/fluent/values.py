"""The two lazy values of the Python API: `Rows`, and the `Job` that writes them."""

from __future__ import annotations

import contextlib
import html
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

import pyarrow as pa

from recordmill.engine.logical.pipeline import Pipeline, Port
from recordmill.errors import ConfigError, suggestion
from recordmill.io_connectors import storage
from recordmill.pipelines import looking, table_view
from recordmill.pipelines.api import RunOptions, run
from recordmill.pipelines.config.resolved import TopKeys
from recordmill.pipelines.describe import describe
from recordmill.pipelines.fluent.calls import Call, Listed, Reference
from recordmill.pipelines.fluent.checking import checked_schemas
from recordmill.pipelines.fluent.step_methods import StepMethods
from recordmill.pipelines.fluent.yaml_text import as_yaml
from recordmill.pipelines.frame_inputs import with_frames
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.summary import Summary

_Folder = str | os.PathLike[str] | None
_ROWS_SHOWN = 5


class Rows(StepMethods):
    """Rows that have yet to be computed. Readers such as `recordmill.read_csv` give them.

    Each step is a method, with the keys that it has in a config. It gives a new value, and raises
    `ConfigError` at once for a mistake. After `split`, a step applies to every part, and
    `rows["train"]` is one of them. A `write_` method gives a `Job`, which does the work.
    """

    def __init__(self, reference: Reference, schemas: Mapping[str, pa.Schema]) -> None:
        self.reference, self._schemas = reference, schemas

    @property
    def parts(self) -> list[str]:
        """The names of its parts. Rows that are not split have none."""
        return list(filter(None, self._schemas))

    def __getitem__(self, part: str) -> Rows:
        if part not in self.parts:
            hint = suggestion(str(part), self.parts) if self.parts else "For columns, use `select`."
            raise ConfigError(f"there is no part '{part}'. {hint}")
        return Rows(Reference(self.reference.call, part), {"": self._schemas[part]})

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("these rows are not computed yet. Use `head`, `to_arrow` or `parts`.")

    @property
    def schema(self) -> pa.Schema:
        """Inferred types come from a sample here. A run checks every value."""
        first, *others = self._schemas.values()
        if any(other != first for other in others):
            raise self._choose_a_part("the parts differ in their columns")
        return first

    def head(self, rows: int = 5, *, seed: int = 0, cache: _Folder = None) -> pa.Table:
        """The first rows. It reads no more than it must, and writes nothing but to the `cache`."""
        if rows < 0:
            raise ConfigError("should be at least 0.", key="rows")
        with self._pipeline(seed) as pipeline:
            return looking.table_of(pipeline, rows, Settings(cache=cache))

    def to_arrow(self, *, seed: int = 0, cache: _Folder = None) -> pa.Table:
        """All the rows, in memory, with the checks of a run."""
        with self._pipeline(seed) as pipeline:
            return looking.table_of(pipeline, None, Settings(cache=cache))

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def explain(self) -> str:
        """What `recordmill plan` prints."""
        if self.parts:
            return "\n\n".join(f"{name}:\n{self[name].explain()}" for name in self.parts)
        with self._pipeline(0) as pipeline:
            return "\n".join(describe(pipeline))

    def __repr__(self) -> str:
        lines = (
            f"{part or 'Rows'}({table_view.columns_text(schema)})"
            for part, schema in self._schemas.items()
        )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        if self.parts:
            titled = (f"<b>{html.escape(n)}</b>{self[n]._repr_html_()}" for n in self.parts)
            return "".join(titled)
        with self._pipeline(0) as pipeline:
            if looking.is_quick(pipeline):
                return table_view.as_html(looking.table_of(pipeline, _ROWS_SHOWN, Settings()))
        note = "<p>A step above reads all of a large input first. <code>head()</code> runs it.</p>"
        return table_view.as_html(self.schema.empty_table()) + note

    @contextlib.contextmanager
    def _pipeline(self, seed: int) -> Iterator[Pipeline]:
        if self.parts:
            raise self._choose_a_part("these rows are split")
        listed = Listed([self.reference.call])
        config = listed.config(seed=seed)
        graph = config.graph()
        port = graph.rows[listed.name_of(self.reference)]
        assert isinstance(port, Port)
        pipeline = config.up_to(graph, port)
        read = {node.name for node in pipeline.sources}
        frames = {name: frame for name, frame in listed.frames.items() if name in read}
        with with_frames(pipeline, frames, None) as loaded:
            yield loaded

    def _choose_a_part(self, reason: str) -> ConfigError:
        return ConfigError(f'{reason}. Choose one, as in rows["{self.parts[0]}"].')


class Job:
    """Writes that have yet to be run. `job + other` commits both together."""

    def __init__(self, writes: Sequence[Call]) -> None:
        self.writes = tuple(writes)

    def __add__(self, other: Job) -> Job:
        return Job([*self.writes, *other.writes]) if isinstance(other, Job) else NotImplemented

    def run(self, **options: Unpack[RunOptions]) -> Summary:
        """Runs it, with the options of `recordmill.run`."""
        return run(self, **options)

    def explain(self, *, cache: _Folder = None, **top: Unpack[TopKeys]) -> str:
        """What `recordmill plan` prints. With a `cache`, also what would run again, and why."""
        with self._pipeline(**top) as pipeline:
            return "\n".join(describe(pipeline, Settings(cache=cache)))

    def trace(
        self, where: str, *, source: str | None = None, seed: int = 0
    ) -> list[dict[str, Any]]:
        """What becomes of each source row for which a SQL condition holds: `recordmill.trace`."""
        from recordmill.pipelines.trace.api import trace

        return trace(self, where=where, source=source, seed=seed)

    def to_yaml(self, **top: Unpack[TopKeys]) -> str:
        """The same job as a config."""
        return as_yaml(Listed(self.writes), top)

    def __repr__(self) -> str:
        places = (call.options.get("path") or call.options.get("table") for call in self.writes)
        return f"Job(writes {', '.join(storage.display(str(place)) for place in places)}; not run)"

    @contextlib.contextmanager
    def _pipeline(self, **top: Unpack[TopKeys]) -> Iterator[Pipeline]:
        listed = Listed(self.writes)
        with with_frames(listed.config(**top).pipeline(), listed.frames, None) as loaded:
            yield loaded


def value_of(call: Call) -> Rows | Job:
    schemas = checked_schemas(call)
    return Rows(Reference(call), schemas) if schemas else Job([call])


def reference_to(value: Any) -> Reference | None:
    return value.reference if isinstance(value, Rows) else None
