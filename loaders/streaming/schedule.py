"""Which rows stand where in which step. Saved states depend on it: never change it.

A global batch is cut into lanes, equal runs of its columns. Each lane reads its own stretch of a
pass, and shuffles it in windows of some steps. So a rank needs only the lanes under its columns,
and a step only its own window.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from recordmill import resources
from recordmill.batches import edges_of
from recordmill.loaders.access.base import Numbers, RowAccess, Spans
from recordmill.loaders.streaming.order import Passes, Shuffle, shuffled
from recordmill.randomness import salt

_MOST_WINDOW_ROWS, _MOST_SCATTERED_ROWS = 1 << 20, 1 << 13
_NO_SPANS = Spans(np.empty(0, np.int64), np.empty(0, np.int64))


class Window(NamedTuple):
    spans: list[Spans]
    """By dataset, the rows to load."""
    picks: Numbers
    """For each step, the places of its rows among all that are loaded."""


@dataclass(frozen=True)
class Settings:
    batch: int
    shuffle: Shuffle
    seed: int
    remainder: Literal["keep", "drop", "pad"]
    window_bytes: int
    lanes: int | None
    world_size: int


class Schedule:
    def __init__(
        self,
        datasets: Sequence[RowAccess],
        weights: Sequence[float] | None,
        rows: int,
        settings: Settings,
    ) -> None:
        """With no weights, an epoch is one pass over the only dataset."""
        self._weights, self._settings, batch = weights, settings, settings.batch
        self.steps = rows // batch if settings.remainder == "drop" else -(-rows // batch)
        self._rows = rows if settings.remainder == "keep" else self.steps * batch
        self.last_rows = self._rows - (self.steps - 1) * batch
        """Of an epoch's last step. It takes some from the step before, if a rank would get none."""
        if self.steps > 1 and self.last_rows < settings.world_size <= batch // 2:
            self.last_rows = settings.world_size
        self._passes = [
            Passes(dataset.edges, self._shuffle_of(dataset), salt("stream", settings.seed, number))
            for number, dataset in enumerate(datasets)
        ]
        self.in_blocks = [passes.shuffle == "blocks" for passes in self._passes]
        most = (
            min(
                dataset.lanes
                for dataset, blocks in zip(datasets, self.in_blocks, strict=True)
                if blocks
            )
            if any(self.in_blocks)
            else 1
        )
        self.lanes = settings.lanes or _lanes_for(batch, most)
        shares = weights or [1]
        row_bytes = sum(
            dataset.row_bytes * share for dataset, share in zip(datasets, shares, strict=True)
        ) / sum(shares)
        most = _MOST_SCATTERED_ROWS if settings.shuffle == "global" else _MOST_WINDOW_ROWS
        self.row_bytes = max(row_bytes, 1)
        self.window = max(1, min(int(settings.window_bytes / self.row_bytes), most) // batch)

    def _shuffle_of(self, dataset: RowAccess) -> Shuffle:
        rows, shuffle = int(dataset.edges[-1]), self._settings.shuffle
        size = rows * dataset.row_bytes
        is_tiny = size < resources.sizes().tiny_dataset or rows < self._settings.batch
        return "global" if shuffle == "blocks" and is_tiny else shuffle

    def rows_before(self, steps: Any) -> Any:
        """How many of an epoch's rows come before each of these steps."""
        last = self._rows - self.last_rows
        return np.where(
            steps < self.steps, np.minimum(steps * self._settings.batch, last), self._rows
        )

    def plan(self, epoch: int, window: int, steps: Numbers, columns: range) -> Window:
        """Which rows to load for these steps of a window, and these columns of their batches."""
        width, first = self._settings.batch // self.lanes, window * self.window
        stop = min(first + self.window, self.steps)
        if self._settings.remainder == "keep":
            return self._plan_in_order(epoch, range(first, stop), steps, columns)
        lanes = range(columns.start // width, -(-columns.stop // width))
        drawn = [self._drawn(epoch, lane, first * width, stop * width) for lane in lanes]
        # Number all that was drawn by dataset, and then by lane.
        counts = np.array([[_count(part) for part in lane] for lane in drawn])
        starts = edges_of(counts.T.ravel())[:-1].reshape(-1, len(lanes)).T
        picks = np.hstack(
            [
                self._arranged(starts[n], counts[n], epoch, window, lane).reshape(-1, width)[
                    steps - first
                ]
                for n, lane in enumerate(lanes)
            ]
        )
        picks = picks[:, columns.start - lanes.start * width :][:, : len(columns)]
        return self._narrowed(
            [list(column) for column in zip(*drawn, strict=True)],
            picks,
            edges_of(counts.sum(axis=0)),
        )

    def _plan_in_order(self, epoch: int, window: range, steps: Numbers, columns: range) -> Window:
        """With no shuffle there is one lane, and its steps may differ in size."""
        start, stop = map(int, self.rows_before(np.array([window.start, window.stop])))
        drawn = self._drawn(epoch, 0, start, stop)
        edges = edges_of(list(map(_count, drawn)))
        positions = self._arranged(edges[:-1], np.diff(edges), epoch, 0, 0)
        picks = positions[(self.rows_before(steps) - start)[:, None] + np.array(columns, np.int64)]
        return self._narrowed([[rows] for rows in drawn], picks, edges)

    def _drawn(self, epoch: int, lane: int, start: int, stop: int) -> list[Spans | Numbers]:
        """What each dataset gives to a stretch of a lane."""
        length = self._rows // self.lanes
        if self._weights is None:
            (passes,), start, stop = self._passes, lane * length + start, lane * length + stop
            if passes.shuffle == "blocks":
                return [Spans.joined(passes.spans(epoch, start, stop))]
            return [passes.at(np.full(stop - start, epoch), np.arange(start, stop))]
        edges = (self._shared_out(epoch * length + step, lane) for step in (start, stop))
        return [
            self._endless(passes, lane, *pair)
            for passes, *pair in zip(self._passes, *edges, strict=True)
        ]

    def _shared_out(self, rows: int, lane: int) -> list[int]:
        """How many of a lane's first rows each dataset gives. No count ever falls."""
        weights, counts = list(self._weights or ()), []
        for number, weight in enumerate(weights):
            share = round(2**32 * weight / math.fsum(weights[number:])) if weight else 0
            # Lanes round at different points, so that their sum is near its share too.
            counts.append((rows * share + salt("phase", lane, number) % 2**32) >> 32)
            rows -= counts[-1]
        return counts

    def _endless(self, passes: Passes, lane: int, start: int, stop: int) -> Spans | Numbers:
        """A lane's rows from `start` to `stop`, counted through its part of successive passes."""
        if passes.shuffle != "blocks":
            positions = np.arange(start, stop) * self.lanes + lane
            return passes.at(positions // passes.rows, positions)
        first, end = (passes.rows * edge // self.lanes for edge in (lane, lane + 1))
        pieces = [_NO_SPANS]
        while start < stop:
            number, at = divmod(start, end - first)
            count = min(stop - start, end - first - at)
            pieces += passes.spans(number, first + at, first + at + count)
            start += count
        return Spans.joined(pieces)

    def _arranged(
        self, starts: Numbers, counts: Numbers, epoch: int, window: int, lane: int
    ) -> Numbers:
        positions = Spans(starts, starts + counts).rows()
        if self._settings.shuffle:
            return positions[
                shuffled(len(positions), salt("window", self._settings.seed, epoch, window, lane))
            ]
        evenly = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
        return positions[np.argsort(evenly, kind="stable")]

    def _narrowed(
        self, drawn: list[list[Spans | Numbers]], picks: Numbers, edges: Numbers
    ) -> Window:
        """Of rows that were drawn one by one, only those that were picked are loaded."""
        if all(self.in_blocks):
            return Window([Spans.joined(pieces) for pieces in drawn], picks)  # type: ignore[arg-type]
        spans, positions, loaded = [], np.empty_like(picks), 0
        for number, (draws, passes) in enumerate(zip(drawn, self._passes, strict=True)):
            mine = (picks >= edges[number]) & (picks < edges[number + 1])
            needed, at = _NO_SPANS, picks[mine] - edges[number]
            if self.in_blocks[number]:
                needed = Spans.joined(draws)  # type: ignore[arg-type]
            elif len(at):
                needed, at = Spans.covering(np.concatenate(draws)[at], passes.edges)
            positions[mine], loaded = loaded + at, loaded + int(needed.sizes.sum())
            spans.append(needed)
        return Window(spans, positions)


def _count(drawn: Spans | Numbers) -> int:
    return int(drawn.sizes.sum()) if isinstance(drawn, Spans) else len(drawn)


def _lanes_for(batch: int, most: int) -> int:
    """A divisor of the batch size, and a multiple of the most world sizes that it allows."""
    divisors = [count for count in range(1, most + 1) if not batch % count]
    return max(divisors, key=lambda count: (math.gcd(count, 8), count))
