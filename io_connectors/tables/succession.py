"""How one run's rows follow those in a table, by the rule of `datasets/replacing.py`."""

from __future__ import annotations

import dataclasses
import functools
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from recordmill.contracts import Holding, Output, Run
from recordmill.errors import DataError, OutputConflictError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets import forecast
from recordmill.io_connectors.datasets.dependencies import real_names
from recordmill.io_connectors.datasets.replacing import Replacing
from recordmill.io_connectors.tables.commit_log import CommitLog, Entry

if TYPE_CHECKING:
    from recordmill.io_connectors.tables.file_sink import FileTableSink


class LiveFile(NamedTuple):
    path: str
    partition: str
    rows: int


class TableSuccession:
    """What a run may add to or replace in one version of a table. `table` is None if new."""

    def __init__(self, sink: FileTableSink, table: Any) -> None:
        self._sink, self._table = sink, table

    @functools.cached_property
    def log(self) -> CommitLog:
        table, sink = self._table, self._sink
        latest = table and sink.latest_entry(table)
        try:
            return CommitLog(sink, sink.data_folder(table, None) if table else "", latest)
        except DataError:
            if sink.mode != "overwrite":
                raise
            return CommitLog(sink)

    @functools.cached_property
    def entries(self) -> list[Entry]:
        return self.log.entries

    def holdings(self) -> list[Holding]:
        if self._table is None:
            return []
        if self._sink.mode == "append":
            # What was appended counts whether or not its files have been compacted since.
            return [self._holding(entry, {}) for entry in self.entries]
        live = self._sink.live_files(self._table)
        files = defaultdict[str, dict[str, int]](dict)
        paths = real_names(storage.display(file.path) for file in live)
        for file, path in zip(live, paths, strict=True):
            files[file.partition][path] = file.rows
        held = defaultdict[tuple[int | None, frozenset[str], bool], dict[str, dict[str, int]]](dict)
        writers = self._writers()
        for partition, rows in files.items():
            numbers = writers.get(partition, [])
            entries = [self.entries[number] for number in numbers]
            made = (entry.provenance for entry in entries)
            rewrites = frozenset[str]().union(*(commit.rewrites for commit in made if commit))
            # Compaction keeps the count, and another writer seldom does.
            is_ours = [entry.partitions[partition] for entry in entries] == [sum(rows.values())]
            folders = {storage.name_of(storage.parent_of(path)) for path in rows}
            is_as_written = folders == {entry.folder for entry in entries}
            held[numbers[0] if is_ours else None, rewrites, is_as_written][partition] = rows
        return [
            dataclasses.replace(
                self._holding(None if number is None else self.entries[number], partitions),
                rewrites=rewrites,
                is_as_written=is_as_written,
            )
            for (number, rewrites, is_as_written), partitions in held.items()
        ]

    def _writers(self) -> dict[str, list[int]]:
        """By partition, the numbers of the entries whose rows no later one has replaced."""
        writers: dict[str, list[int]] = {}
        for number, entry in enumerate(self.entries):
            for partition in entry.partitions:
                earlier = writers.get(partition, []) if entry.mode == "append" else []
                earlier.append(number)
                writers[partition] = earlier
        return writers

    def _holding(self, entry: Entry | None, files: dict[str, dict[str, int]]) -> Holding:
        if entry is None:
            return Holding(fingerprint="", provenance=None, files=files)
        mark = entry is self.entries[-1] and self._sink.find_mark(self._table, entry.fingerprint)
        return Holding(
            fingerprint=entry.fingerprint,
            provenance=entry.provenance,
            files=files,
            is_latest=bool(mark and mark[1]),
        )

    @property
    def may_hold_unlogged(self) -> bool:
        """Whether commits from before 0.4, which left only marks, may have rows here."""
        return self._table is not None and all(entry.mode != "overwrite" for entry in self.entries)

    def append_with(self, fingerprint: str) -> Output | None:
        """A mark outlives its rows when the table is overwritten or restored. The log does not."""
        marked = self.may_hold_unlogged and self._sink.find_mark(self._table, fingerprint)
        if marked and marked[0].entry is None:
            return Output(path=self._sink.destination, rows=marked[0].rows, shards=marked[0].shards)
        return self.output_of([fingerprint])

    def logged(self, run: Run, folder: str, files: Sequence[LiveFile]) -> int:
        """Stages the log with this commit, whose files are in `folder`, and gives its number."""
        data_folder, _, name = folder.rpartition("/")
        mode = "overwrite" if self._table is None else self._sink.mode
        is_rewrite = run.provenance and run.provenance.rewrite
        entry = Entry(
            fingerprint=run.fingerprint,
            folder=name,
            mode=mode,
            partitions=_rows_by_partition(files),
            shards=len(files),
            provenance=self._rule(run).recorded() if is_rewrite else run.provenance,
        )
        # A new one for each attempt, since one that seemed to fail may have landed.
        number = int(uuid.uuid4().hex[-15:], 16)
        (CommitLog(self._sink) if mode == "overwrite" else self.log).stage(
            data_folder, number, entry
        )
        return number

    def _rule(self, run: Run) -> Replacing:
        return Replacing(self._sink.destination, run, self.holdings(), may_overwrite=True)

    def appended(self, run: Run) -> Output | None:
        """For an append: what has its rows already. Raises if only some of them may be there."""
        sink = self._sink
        if output := self.append_with(run.fingerprint):
            return output
        if earlier := self._rule(run).nothing(sink.repeated_inputs == "append"):
            return self.output_of([holding.fingerprint for holding in earlier])
        is_unsaid = run.overwrite and "mode" not in sink.model_fields_set
        if is_unsaid and self._table and sink.live_files(self._table):
            raise OutputConflictError(
                f"{sink.destination} has rows, and --overwrite does not say whether a write with "
                "no `mode` adds to them or replaces them. Set `mode` to `append` or `overwrite`."
            )
        return None

    def output_of(self, fingerprints: Sequence[str]) -> Output | None:
        entries = [entry for entry in self.entries if entry.fingerprint in fingerprints]
        rows = sum(sum(entry.partitions.values()) for entry in entries)
        shards = sum(entry.shards for entry in entries)
        return Output(path=self._sink.destination, rows=rows, shards=shards) if entries else None

    def removed(
        self, run: Run, keys: Sequence[str], files: Sequence[LiveFile]
    ) -> tuple[set[str], list[str]]:
        """For `overwrite_partitions`: all that it removes, and a note on those it does not fill."""
        filled, rule = _rows_by_partition(files), self._rule(run)
        unfilled = rule.partitions(filled, keys, self._sink.unfilled_partitions)
        return unfilled | filled.keys(), forecast.of_removal(rule, unfilled)

    def forecast(self, run: Run) -> list[str]:
        if self._sink.mode == "append":
            self.appended(run)
            return []
        if self._sink.mode == "overwrite":
            return forecast.of_everything(self._rule(run))
        return forecast.of_partitions(self._rule(run), self._sink.unfilled_partitions)


def _rows_by_partition(files: Sequence[LiveFile]) -> dict[str, int]:
    rows = Counter[str]()
    for file in files:
        rows[file.partition] += file.rows
    return dict(rows)
