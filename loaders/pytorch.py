"""Datasets for PyTorch's `DataLoader`."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import torch

from recordmill.errors import ConfigError, DataError
from recordmill.loaders.arrays import Ragged
from recordmill.loaders.dataset import Dataset
from recordmill.loaders.passes import Batches
from recordmill.loaders.streaming.stream import Stream
from recordmill.schema import is_list, is_number

_SHARDED_TWICE = (
    "this dataset gives each rank its share, and Accelerate would share that out again, so that "
    "most rows are never seen. Pass `rank` and `world_size` yourself, and keep the DataLoader out "
    "of `accelerator.prepare`. docs/loading.md has a recipe."
)


class _WholeBatches(torch.utils.data.IterableDataset):
    def __init__(self, data: Any, fill: Mapping[str, Any] | None, options: dict[str, Any]) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            is_shared_unasked = (
                "world_size" not in options and torch.distributed.get_world_size() > 1
            )
            if is_shared_unasked and _uses_accelerate():
                raise ConfigError(_SHARDED_TWICE)
            options.setdefault("rank", torch.distributed.get_rank())
            options.setdefault("world_size", torch.distributed.get_world_size())
        # Shared, so that persistent workers see `set_epoch`.
        self._epoch = torch.tensor(options.pop("epoch", 0)).share_memory_()
        self._data, self._fill, self._options = data, fill or {}, options
        self._running: Any = None
        self._saved: Mapping[str, Any] | None = None
        self._is_workers_own = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def _own_options(self) -> dict[str, Any]:
        options = {**self._options, "epoch": int(self._epoch)}
        if worker := torch.utils.data.get_worker_info():
            options.update(worker=worker.id, num_workers=worker.num_workers)
        return options

    def _open(self) -> Any:
        """The batches, from any state that was loaded."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """The place that this process has reached. `StatefulDataLoader` asks each worker."""
        return dict((self._running or self._open()).state_dict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass over it starts there."""
        self._saved, self._running = state, None
        self._is_workers_own = torch.utils.data.get_worker_info() is not None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self._options.get("world_size", 1) > 1 and _is_read_by_accelerate():
            raise ConfigError(_SHARDED_TWICE)
        self._running, self._saved = self._open(), None
        return (_tensors(batch, self._fill) for batch in self._running)


class TorchStream(_WholeBatches):
    """Whole batches, so give the `DataLoader` `batch_size=None`. Takes the options of `stream`.

    Numbers become tensors. Tensors have no nulls, so a column with any needs a value in `fill`.
    """

    def __init__(
        self,
        data: Any,
        global_batch_size: int,
        fill: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data, fill, {"global_batch_size": global_batch_size, **options})
        self._open()  # Planned here once, not in each worker.

    def _open(self) -> Stream:
        stream: Stream = self._data.stream(**self._own_options())
        if self._saved and self._is_workers_own:
            stream._seek(self._saved, ahead=0)
        elif self._saved:
            stream.load_state_dict(self._saved)
        return stream

    def state_after(self, steps: int) -> dict[str, Any]:
        """The state after so many steps, which fits any number of workers."""
        return self._open().state_after(steps)

    def rows_at(self, step: int) -> Any:
        """The dataset's row numbers of this rank's batch at that step."""
        return self._open().rows_at(step)


class TorchDataset(_WholeBatches):
    """As `TorchStream`, with the options of `batches`."""

    def __init__(
        self, data: Dataset, batch_size: int, fill: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__(data, fill, {"batch_size": batch_size, **options})
        self._open()
        data._plan, len(data)

    def _open(self) -> Batches:
        batches: Batches = self._data.batches(**self._own_options())
        if self._saved and self._saved.get("epoch", 0) >= int(self._epoch):
            batches.load_state_dict(self._saved)
        return batches


class TorchMapDataset(torch.utils.data.Dataset):
    """Rows by number, for any sampler. Numbers and lists of them become tensors."""

    def __init__(self, data: Any, fill: Mapping[str, Any] | None = None) -> None:
        self._data, self._fill = data, fill or {}
        data.take([])  # Planned here once, not in each worker.

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        columns = _tensors(self._data.take(rows), self._fill)
        for name, column in columns.items():
            if isinstance(column, Ragged) and _holds_numbers(column.arrow.type):
                values = _tensors({name: column.values}, self._fill)[name]
                columns[name] = values.tensor_split(column.offsets[1:-1].tolist())
        return [{name: column[row] for name, column in columns.items()} for row in range(len(rows))]


def _holds_numbers(kind: pa.DataType) -> bool:
    return is_list(kind) and is_number(kind.value_type) and not pa.types.is_decimal(kind.value_type)


def _tensors(batch: Mapping[str, Any], fill: Mapping[str, Any]) -> dict[str, Any]:
    def tensor(name: str, column: Any) -> Any:
        if isinstance(column, Ragged):
            return column
        if column.dtype.kind not in "biuf":
            return column.tolist()
        if name not in fill and column.mask.any():
            raise DataError("a tensor cannot hold nulls. Give a value in `fill`.", column=name)
        return torch.tensor(column.filled(fill.get(name, 0)))

    return {name: tensor(name, column) for name, column in batch.items()}


def _uses_accelerate() -> bool:
    state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
    return bool(state and state._shared_state)


def _is_read_by_accelerate() -> bool:
    """Whether a caller shares our batches out. Accelerate tells a dataset in no other way."""
    callers = (
        type(frame.f_locals.get("self")).__name__
        for frame, _ in traceback.walk_stack(None)
        if frame.f_globals.get("__name__") == "accelerate.data_loader"
    )
    return not {"IterableDatasetShard", "DataLoaderDispatcher"}.isdisjoint(callers)
