"""Datasets for PyTorch's `DataLoader`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import torch

from recordmill.errors import ConfigError, DataError
from recordmill.loaders.arrays import Ragged
from recordmill.loaders.streaming.stream import Stream
from recordmill.schema import is_list, is_number


class TorchDataset(torch.utils.data.IterableDataset):
    """Whole batches, so give the `DataLoader` `batch_size=None`.

    With `global_batch_size` it takes the options of `stream`, and with `batch_size` those of
    `batches`. Numbers become tensors. These have no nulls, so a column with any needs a `fill`.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int | None = None,
        fill: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if (batch_size is None) != ("global_batch_size" in options):
            raise ConfigError("give either `global_batch_size` or `batch_size`.")
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            if "world_size" not in options and torch.distributed.get_world_size() > 1:
                _warn_of_accelerate()
            options.setdefault("rank", torch.distributed.get_rank())
            options.setdefault("world_size", torch.distributed.get_world_size())
        # Shared, so that persistent workers see `set_epoch`.
        self._epoch = torch.tensor(options.pop("epoch", 0)).share_memory_()
        self._data, self._fill = data, fill or {}
        self._options = options if batch_size is None else {"batch_size": batch_size, **options}
        self._running: Any = None
        self._saved: tuple[Mapping[str, Any], bool] | None = None
        self._open()
        if batch_size:
            data._plan, len(data)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def _open(self) -> Any:
        options = {**self._options, "epoch": int(self._epoch)}
        if worker := torch.utils.data.get_worker_info():
            options.update(worker=worker.id, num_workers=worker.num_workers)
        return (self._data.batches if "batch_size" in options else self._data.stream)(**options)

    def _resumed(self) -> Any:
        batches = self._open()
        if self._saved:
            state, is_workers_own = self._saved
            if isinstance(batches, Stream) and is_workers_own:
                batches._seek(state, ahead=0)
            elif isinstance(batches, Stream) or state.get("epoch", 0) >= int(self._epoch):
                batches.load_state_dict(state)
        return batches

    def state_dict(self) -> dict[str, Any]:
        """The place that this process has reached. `StatefulDataLoader` asks each of its
        workers."""
        return dict((self._running or self._resumed()).state_dict())

    def state_after(self, steps: int) -> dict[str, Any]:
        """With `global_batch_size`: the state after so many steps, for any number of workers."""
        if not isinstance(stream := self._open(), Stream):
            raise ConfigError("needs `global_batch_size`.", key="state_after")
        return stream.state_after(steps)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass over it starts there."""
        self._saved, self._running = (state, torch.utils.data.get_worker_info() is not None), None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._running, self._saved = self._resumed(), None
        return (_tensors(batch, self._fill) for batch in self._running)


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


def _warn_of_accelerate() -> None:
    state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
    if state and state._shared_state:
        warnings.warn(
            "this dataset gives each rank its share, and Accelerate would share that out again, so "
            "that most rows are never seen. Pass `rank` and `world_size` yourself, and keep the "
            "DataLoader out of `accelerator.prepare`. docs/loading.md has a recipe.",
            stacklevel=3,
        )
