"""`Dataset.batches`: one pass, in which each rank reads one stretch of the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.batches import concat, no_rows
from recordmill.errors import ConfigError
from recordmill.loaders.arrays import as_output, in_batches, one_ahead
from recordmill.options import Options

if TYPE_CHECKING:
    from recordmill.loaders.dataset import Dataset

_STATE_VERSION = 1


class PassOptions(Options):
    """The arguments that decide which rows a pass gives, and in what order."""

    batch_size: pydantic.PositiveInt
    shuffle: bool = False
    seed: pydantic.NonNegativeInt = 0
    epoch: pydantic.NonNegativeInt = 0
    rank: pydantic.NonNegativeInt = 0
    world_size: pydantic.PositiveInt = 1
    worker: pydantic.NonNegativeInt = 0
    num_workers: pydantic.PositiveInt = 1
    remainder: Literal["keep", "pad", "drop"] = "keep"
    shuffle_bytes: pydantic.PositiveInt = 64 << 20
    output: Literal["numpy", "arrow"] = "numpy"


class Batches:
    """An iterator over one epoch, whose position can be saved and restored."""

    def __init__(self, data: Dataset, options: PassOptions) -> None:
        if options.rank >= options.world_size or options.worker >= options.num_workers:
            raise ConfigError("`rank` must be below `world_size`, and `worker` below `num_workers`")
        self._data = data
        self._options = options
        self._given = 0
        self._needs_step = options.world_size > 1 and _has_step_too_few(len(data), options)
        self._halves_last = self._needs_step
        self._running: Iterator[Any] | None = None

    def __iter__(self) -> Batches:
        return self

    def __next__(self) -> Any:
        if self._running is None:
            position = self._data, self._options, self._given
            self._running = (
                _with_last_halved(*position, whole=not self._halves_last)
                if self._needs_step
                else _batches(*position)
            )
        try:
            batch = next(self._running)
        except StopIteration:
            raise
        except BaseException:
            # A failed generator would pass for the end of the epoch on the next call.
            self._running = None
            raise
        self._given += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """The position reached, as plain JSON values."""
        return {
            "format_version": _STATE_VERSION,
            "dataset": self._data._identity,
            **self._options.model_dump(),
            "batches": self._given,
            **({"halves_last": True} if self._halves_last else {}),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved place. Refuses one from other data or other arguments."""
        for key, value in self.state_dict().items():
            if key not in ("batches", "halves_last") and state.get(key) != value:
                ranks = state.get("world_size"), self._options.world_size
                if None not in ranks and ranks[0] != ranks[1]:
                    key, value = "world_size", ranks[1]
                advice = " Only `stream` can change its world_size." * (key == "world_size")
                raise ConfigError(
                    f"the state was saved with {state.get(key)!r}, not {value!r}. "
                    f"Resume with the same data and arguments.{advice}",
                    key=key,
                )
        if not isinstance(state.get("batches"), int) or state["batches"] < 0:
            raise ConfigError("the state has no count of batches", key="batches")
        self._given, self._running = state["batches"], None
        # A state of release 0.3.0 may have counted the last batch whole.
        start, stop = _share(len(self._data), self._options)
        is_past_last = self._given * self._options.batch_size >= stop - start
        self._halves_last = self._needs_step and ("halves_last" in state or not is_past_last)


def _share(rows: int, options: PassOptions) -> tuple[int, int]:
    """The range of the epoch's rows that one worker of one rank reads."""
    rank, ranks, size = options.rank, options.world_size, options.batch_size
    if options.remainder != "keep":
        step = ranks * size
        rows = (rows + (step - 1 if options.remainder == "pad" else 0)) // step * step
    start, stop = rows * rank // ranks, rows * (rank + 1) // ranks
    steps = -((start - stop) // size)
    first, last = (steps * (options.worker + edge) // options.num_workers for edge in (0, 1))
    return start + first * size, min(stop, start + last * size)


def _blocks(data: Dataset, options: PassOptions) -> Iterator[pa.RecordBatch]:
    """Large blocks, each but the last a whole number of batches."""
    order = list(range(len(data._plan.splits)))
    start, stop = _share(len(data), options)
    if not options.shuffle:
        return _blocks_in_order(data._rows(order, start, stop), options.batch_size)
    np.random.default_rng([options.seed, options.epoch]).shuffle(order)
    random = np.random.default_rng([options.seed, options.epoch, start + 1])
    return _shuffled_blocks(data._rows(order, start, stop), options, random)


def _blocks_in_order(stream: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    missing = 0
    for batch in stream:
        if missing:
            # Large columns are spared a copy. For small ones, another block would cost more.
            large = batch.nbytes > resources.sizes().large_column * batch.num_columns
            joined = missing + (0 if large else max(batch.num_rows - missing, 0) // size * size)
            held.append(batch[:joined])
            batch, missing = batch[joined:], joined - held[-1].num_rows
            if missing:
                continue
            yield concat(held)
        whole = batch.num_rows // size * size
        if whole:
            yield batch[:whole]
        held, missing = [batch[whole:]], -batch.num_rows % size
    if missing:
        yield concat(held)


def _shuffled_blocks(
    stream: Iterator[pa.RecordBatch], options: PassOptions, random: np.random.Generator
) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in stream:
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= options.batch_size and size >= options.shuffle_bytes:
            block = concat(held).take(random.permutation(rows))
            whole = rows - rows % options.batch_size
            yield block[:whole]
            held, rows, size = [block[whole:]], rows - whole, 0
    if rows:
        yield concat(held).take(random.permutation(rows))


def _has_step_too_few(rows: int, options: PassOptions) -> bool:
    """Whether this worker has the last batch of a rank that is one step short of another."""
    if options.remainder != "keep" or options.worker + 1 < options.num_workers:
        return False
    rank, ranks = options.rank, options.world_size
    share = rows * (rank + 1) // ranks - rows * rank // ranks
    return share < -(-rows // ranks) and not share % options.batch_size


def _batches(data: Dataset, options: PassOptions, skip: int) -> Iterator[Any]:
    size = options.batch_size
    for block in one_ahead(_blocks(data, options)):
        yield from in_batches(block, size, options.output, skip)
        skip = max(0, skip + -block.num_rows // size)


def _with_last_halved(data: Dataset, options: PassOptions, skip: int, whole: bool) -> Iterator[Any]:
    """One step more. If the last batch stays `whole`, or is one row, that step has no rows."""
    size, (start, stop) = options.batch_size, _share(len(data), options)
    left, last = stop - start, no_rows(data.schema)
    for block in one_ahead(_blocks(data, options)):
        if not (left := left - block.num_rows):
            block, last = block[: block.num_rows - size], block[block.num_rows - size :]
        yield from in_batches(block, size, options.output, skip)
        skip = max(0, skip - block.num_rows // size)
    middle = size if whole else -(-size // 2)
    halves = [last[:middle], last[middle:]] if last.num_rows else [last]
    yield from (as_output(half, options.output) for half in halves[skip:])
