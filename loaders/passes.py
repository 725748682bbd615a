"""`Dataset.batches`: one pass, in which each rank reads one stretch of the rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pydantic

from recordmill.batches import concat
from recordmill.errors import ConfigError
from recordmill.loaders.arrays import in_batches, one_ahead
from recordmill.options import Options

if TYPE_CHECKING:
    from recordmill.loaders.dataset import Dataset

_STATE_VERSION = 1
_LARGE_COLUMN_BYTES = 512 << 10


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
    """An iterator over one epoch, whose place can be saved and restored."""

    def __init__(self, data: Dataset, options: PassOptions) -> None:
        if options.rank >= options.world_size or options.worker >= options.num_workers:
            raise ConfigError("`rank` must be below `world_size`, and `worker` below `num_workers`")
        if options.world_size > 1 and options.remainder == "keep" and not options.worker:
            _warn_of_unequal_steps(len(data), options)
        self._data = data
        self._options = options
        self._given = 0
        self._running: Iterator[Any] | None = None

    def __iter__(self) -> Batches:
        return self

    def __next__(self) -> Any:
        if self._running is None:
            self._running = _batches(self._data, self._options, self._given)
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
        """The place reached, as plain JSON values."""
        return {
            "format_version": _STATE_VERSION,
            "dataset": self._data._identity,
            **self._options.model_dump(),
            "batches": self._given,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved place. Refuses one from other data or other arguments."""
        for key, value in self.state_dict().items():
            if key != "batches" and state.get(key) != value:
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
            large = batch.nbytes > _LARGE_COLUMN_BYTES * batch.num_columns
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


def _batches(data: Dataset, options: PassOptions, skip: int) -> Iterator[Any]:
    size = options.batch_size
    for block in one_ahead(_blocks(data, options)):
        yield from in_batches(block, size, options.output, skip)
        skip = max(0, skip + -block.num_rows // size)


def _warn_of_unequal_steps(rows: int, options: PassOptions) -> None:
    ranks = options.world_size
    fewest, most = (-(-share // options.batch_size) for share in (rows // ranks, -(-rows // ranks)))
    if fewest != most:
        warnings.warn(
            f"some ranks will get {most:,} batches and others {fewest:,}, which makes DDP wait for "
            'ever. Give remainder="pad" or "drop", or use `stream`.',
            stacklevel=4,
        )
