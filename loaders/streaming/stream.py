"""The iterator that `stream` gives, and its state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.batches import concat, edges_of, no_rows
from recordmill.errors import ConfigError, DataError
from recordmill.loaders.access.base import Numbers, RowAccess, Taker, Visit
from recordmill.loaders.access.by_offsets import ByOffsets
from recordmill.loaders.access.cache import Cache, usual_folder
from recordmill.loaders.access.fetching import Fetcher
from recordmill.loaders.arrays import as_output, in_batches, one_ahead
from recordmill.loaders.streaming.order import Shuffle
from recordmill.loaders.streaming.schedule import Schedule, Settings, Window
from recordmill.options import Location, Options

_STATE_VERSION = 1
_PIECE_BYTES, _PIECE_STEPS = 8 << 20, 256
_IN_STATE = {"global_batch_size", "seed", "shuffle", "remainder", "shuffle_bytes"}


class StreamOptions(Options):
    global_batch_size: pydantic.PositiveInt
    seed: pydantic.NonNegativeInt = 0
    shuffle: Shuffle = "blocks"
    remainder: Literal["keep", "drop", "pad"] | None = None
    shuffle_bytes: pydantic.ByteSize = pydantic.Field(pydantic.ByteSize(64 << 20), gt=0)
    lanes: pydantic.PositiveInt | None = None
    epoch: pydantic.NonNegativeInt = 0
    epochs: pydantic.PositiveInt | None = 1
    rank: pydantic.NonNegativeInt = 0
    world_size: pydantic.PositiveInt = 1
    worker: pydantic.NonNegativeInt = 0
    num_workers: pydantic.PositiveInt = 1
    output: Literal["numpy", "arrow"] = "numpy"
    cache_dir: Location | None = None
    cache_bytes: pydantic.ByteSize = pydantic.ByteSize(10_000_000_000)

    @pydantic.field_validator("shuffle", mode="before")
    @classmethod
    def _plain_shuffle(cls, value: Any) -> Any:
        return "blocks" if value is True else False if value == "false" else value

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.rank >= self.world_size or self.worker >= self.num_workers:
            raise ConfigError("`rank` must be below `world_size`, and `worker` below `num_workers`")
        for key in ("world_size", "lanes"):
            if self.global_batch_size % (getattr(self, key) or 1):
                reason = f"should divide `global_batch_size` ({self.global_batch_size:,})."
                raise ConfigError(reason, key=key)
        if self.remainder == "keep" and self.shuffle:
            raise ConfigError(
                '"keep" needs shuffle=False. Use "pad", or `batches`.', key="remainder"
            )
        return self


@dataclass(frozen=True)
class Streamed:
    """What a stream is given."""

    identity: str
    rows: int
    """Of an epoch."""
    schema: pa.Schema
    datasets: Sequence[RowAccess]
    weights: Sequence[float] | None = None
    finish: Callable[[int, pa.RecordBatch], pa.RecordBatch] | None = None
    """Gives the rows of each dataset the same columns."""


class Stream:
    """An iterator over one rank's batches. Its state is that of every rank."""

    def __init__(self, data: Streamed, options: StreamOptions) -> None:
        self._data, self._options = data, options
        self._set_up(options.remainder or ("drop" if options.shuffle else "keep"))

    def _set_up(self, remainder: Literal["keep", "drop", "pad"]) -> None:
        data, options, self._remainder = self._data, self._options, remainder
        size, lanes = (
            options.global_batch_size,
            options.lanes if options.shuffle == "blocks" else None,
        )
        settings = Settings(
            size,
            options.shuffle,
            options.seed,
            remainder,
            options.shuffle_bytes,
            lanes,
            options.world_size,
        )
        self._schedule = Schedule(data.datasets, data.weights, data.rows, settings)
        self.steps_per_epoch = self._schedule.steps
        if not self.steps_per_epoch:
            advice = 'Lower `global_batch_size`, or give remainder="pad".' if data.rows else ""
            raise DataError(f"{data.rows:,} rows make no batch of {size:,}. {advice}".strip())
        self._first = options.epoch * self.steps_per_epoch
        self._end = options.epochs and self._first + options.epochs * self.steps_per_epoch
        self._step = self._first + options.worker
        self._running: Iterator[Any] | None = None

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        if self._running is None:
            self._running = self._batches(self._step)
        try:
            batch = next(self._running)
        except BaseException:
            # A failed generator would pass for the end on the next call.
            self._running = None
            raise
        self._step += self._options.num_workers
        return batch

    def rows_at(self, step: int) -> Numbers:
        """The dataset's row numbers of this rank's batch at a step, counted as in `state_after`.

        For a mixture, each is a pair: the dataset's number, and the row's there. It reads no row.
        """
        if step < 0:
            raise ConfigError("should be at least 0.", key="step")
        epoch, at = divmod(step, self.steps_per_epoch)
        spans, picks = self._planned(epoch, np.array([at]))
        rows = [wanted.rows() for wanted in spans]
        owners = np.arange(len(rows)).repeat(list(map(len, rows)))
        pairs = np.column_stack([owners, np.concatenate(rows)])[picks.ravel()]
        return pairs if self._data.weights is not None else pairs[:, 1]

    def _planned(self, epoch: int, steps: Numbers) -> Window:
        """This rank's rows of some steps, which are of one size and in one window."""
        options, schedule = self._options, self._schedule
        size = int(np.diff(schedule.rows_before(steps[0] + np.arange(2)))[0])
        edges = (size * (options.rank + n) // options.world_size for n in (0, 1))
        return schedule.plan(epoch, int(steps[0]) // schedule.window, steps, range(*edges))

    def state_dict(self) -> dict[str, Any]:
        """The position reached, as a few plain JSON values."""
        return self.state_after(min(self._step, self._end or self._step))

    def state_after(self, steps: int) -> dict[str, Any]:
        """The state after so many steps, counted from the start of epoch 0."""
        epoch, step = divmod(steps, self.steps_per_epoch)
        return {
            "format_version": _STATE_VERSION,
            "dataset": self._data.identity,
            **self._options.model_dump(include=_IN_STATE),
            "remainder": self._remainder,
            "lanes": self._schedule.lanes,
            "window": self._schedule.window,
            "epoch": epoch,
            "step": step,
            **({"last_rows": self._schedule.last_rows} if self._keeps_rest(step) else {}),
        }

    def _keeps_rest(self, step: int) -> bool:
        """Whether all that is left is a last step, whose size another world size may not give."""
        return self._remainder == "keep" and 0 < step == self.steps_per_epoch - 1

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from any rank's state, of any world size. It reads none of the earlier rows."""
        self._seek(state, self._options.worker)

    def _seek(self, state: Mapping[str, Any], ahead: int) -> None:
        if "batches" in state:
            raise ConfigError("this state was saved by `batches`, and only that can resume it.")
        if state.get("remainder") == "drop" and not self._options.remainder:
            # Up to release 0.3.0 that was the default even with no shuffle, and steps count by it.
            self._set_up("drop")
        for key, value in self.state_after(0).items():
            saved = state.get(key)
            if key in ("window", "epoch", "step"):
                if not isinstance(saved, int) or saved < (key == "window"):
                    raise ConfigError("the state should have a whole number here.", key=key)
            elif saved != value:
                what = "other data" if key == "dataset" else f"{saved!r}, not {value!r}"
                raise ConfigError(
                    f"the state was saved with {what}. Resume with the same.", key=key
                )
        step = state["epoch"] * self.steps_per_epoch + state["step"]
        if self._end and step > self._end:
            reason = f"the state is in epoch {state['epoch']}, and this stream ends before that."
            raise ConfigError(reason, key="epochs")
        # A state at the end of the epoch before is that of no worker in particular.
        self._step = step + ahead if step > self._first else self._first + self._options.worker
        # It follows from a measured size, which another release of Arrow may give otherwise.
        self._running, self._schedule.window = None, state["window"]
        if self._keeps_rest(state["step"]):
            self._schedule.last_rows = self._saved_last_rows(state)

    def _saved_last_rows(self, state: Mapping[str, Any]) -> int:
        size = self._options.global_batch_size
        fewest = self._data.rows - (self.steps_per_epoch - 1) * size
        saved = state.get("last_rows")
        if not (isinstance(saved, int) and fewest <= saved <= size):
            raise ConfigError("the state should have the size of a step here.", key="last_rows")
        return saved

    def _batches(self, first: int) -> Iterator[Any]:
        size = self._options.global_batch_size // self._options.world_size
        steps = min(max(1, int(_PIECE_BYTES / (size * self._schedule.row_bytes))), _PIECE_STEPS)
        pieces = (
            self._cut(take, picks[start : start + steps])
            for take, picks in one_ahead(self._windows(first))
            for start in range(0, len(picks), steps)
        )
        for piece in one_ahead(pieces):
            yield from piece

    def _cut(self, take: Taker, picks: Numbers) -> Iterable[Any]:
        output = self._options.output
        if not picks.size:
            return [as_output(no_rows(self._data.schema), output)]
        batches = in_batches(take(picks.ravel()), picks.shape[1], output)
        # The first converts all the rows. The others are views, which are cut when they are asked
        # for: so many objects kept waiting would set off the garbage collector.
        return itertools.chain([next(batches)], batches)

    def _windows(self, step: int) -> Iterator[tuple[Taker, Numbers]]:
        options, schedule, datasets = self._options, self._schedule, self._data.datasets
        visits = list(map(self._visit, datasets, schedule.in_blocks))
        while not self._end or step < self._end:
            epoch, at = divmod(step, schedule.steps)
            window = at // schedule.window
            steps = np.arange(
                at, min((window + 1) * schedule.window, schedule.steps), options.num_workers
            )
            # An epoch's last steps may be smaller, and are then planned by themselves.
            sizes = schedule.rows_before(steps + 1) - schedule.rows_before(steps)
            steps = steps[: np.append(sizes != sizes[0], True).argmax()]
            spans, picks = self._planned(epoch, steps)
            takers = {
                number: dataset.load(wanted, visit)
                for number, (dataset, wanted, visit) in enumerate(
                    zip(datasets, spans, visits, strict=True)
                )
                if len(wanted.starts)
            }
            yield self._together(takers, edges_of([wanted.sizes.sum() for wanted in spans])), picks
            step += len(steps) * options.num_workers

    def _visit(self, dataset: RowAccess, in_blocks: bool) -> Visit:
        options, cache = self._options, None
        if dataset.is_remote and options.cache_bytes:
            cache = Cache(options.cache_dir or usual_folder(), options.cache_bytes)
        # Ranges of single rows are seldom asked for twice. A tiny dataset is best had whole.
        is_scattered = options.shuffle == "global" and isinstance(dataset, ByOffsets)
        whole_blocks = cache is not None and options.shuffle == "blocks"
        fetcher = Fetcher(None if is_scattered else cache)
        return Visit(fetcher, in_blocks or not options.shuffle, whole_blocks)

    def _together(self, takers: Mapping[int, Taker], edges: Numbers) -> Taker:
        finish = self._data.finish
        if finish is None:
            return lambda picks: takers[0](picks)

        def take(picks: Numbers) -> pa.RecordBatch:
            owners = np.searchsorted(edges, picks, "right") - 1
            order = np.argsort(owners, kind="stable")
            cuts = itertools.pairwise(edges_of(np.bincount(owners)))
            parts = [
                finish(number, takers[number](picks[order[low:high]] - edges[number]))
                for number, (low, high) in enumerate(cuts)
                if low < high
            ]
            return concat(parts).take(np.argsort(order))

        return take
