"""How one run's rows follow those in a table, by the rule of `datasets/replacing.py`."""

from __future__ import annotations

import functools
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
    """For one version of a table, which is None if there is no table yet."""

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
        entries = {entry.folder: entry for entry in self.entries}
        by_folder = defaultdict[str, dict[str, dict[str, int]]](dict)
        for partition, rows in files.items():
            folder, *others = {storage.name_of(storage.parent_of(path)) for path in rows}
            by_folder[folder if folder in entries and not others else ""][partition] = rows
        return [self._holding(entries.get(folder), held) for folder, held in by_folder.items()]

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

    def _rule(self, run: Run) -> Replacing:
        return Replacing(self._sink.destination, run, self.holdings(), may_overwrite=True)

    def appended(self, run: Run) -> Output | None:
        """For an append: what has its rows already. Raises if only some of them may be there."""
        sink = self._sink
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
        rows, shards = sum(one.rows for one in entries), sum(one.shards for one in entries)
        return Output(path=self._sink.destination, rows=rows, shards=shards) if entries else None

    def removed(
        self, run: Run, keys: Sequence[str], files: Sequence[LiveFile]
    ) -> tuple[set[str], list[str]]:
        """For `overwrite_partitions`: all that it removes, and a note on those it does not fill."""
        filled = Counter[str]()
        for file in files:
            filled[file.partition] += file.rows
        rule = self._rule(run)
        unfilled = rule.partitions(filled, keys, self._sink.unfilled_partitions)
        return unfilled | filled.keys(), forecast.of_removal(rule, unfilled)

    def forecast(self, run: Run) -> list[str]:
        if self._sink.mode == "append":
            self.appended(run)
            return []
        if self._sink.mode == "overwrite":
            return forecast.of_everything(self._rule(run))
        return forecast.of_partitions(self._rule(run), self._sink.unfilled_partitions)
