"""A progress bar on a terminal, and a plain line now and then anywhere else."""

from __future__ import annotations

import datetime
import sys
import time
from typing import Any

from recordmill.pipelines.summary import Progress

_FIRST_LINE_SECONDS = 2.0
_LINE_SECONDS = 5.0
# Until rows are written as fast as they are read, the exchange's second half is still to come.
_READING_SHARE = 0.7


class ProgressDisplay:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._next_line = self._started + _FIRST_LINE_SECONDS
        self._bar: Any = None

    def __call__(self, progress: Progress) -> None:
        elapsed = time.monotonic() - self._started
        read = min(progress.bytes_read / max(progress.bytes_to_read, 1), 1)
        written = read * min(progress.rows_written / max(progress.rows_read, 1), 1)
        done = _READING_SHARE * read + (1 - _READING_SHARE) * written
        left = datetime.timedelta(seconds=round(elapsed * (1 - done) / done)) if done else "?"
        text = (
            f"{progress.rows_read:,} rows read, {progress.rows_written:,} written, "
            f"{progress.bytes_read / 1e6 / elapsed:,.0f} MB/s, {left} left"
        )
        if sys.stderr.isatty():
            self._draw(done, text)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + max(_LINE_SECONDS, elapsed / 20)
            print(f"{done:4.0%} {text}", file=sys.stderr, flush=True)

    def _draw(self, done: float, text: str) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(20),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.description}"),
                console=console.Console(stderr=True),
                transient=True,
                auto_refresh=False,
            )
            self._bar.add_task(text, total=1)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, description=text, refresh=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
