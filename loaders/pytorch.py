"""A dataset for PyTorch's `DataLoader`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from recordmill.errors import DataError
from recordmill.loaders.arrays import Ragged
from recordmill.loaders.dataset import Dataset


class TorchDataset(torch.utils.data.IterableDataset):
    """Whole batches, so give the `DataLoader` `batch_size=None`. Takes the options of `batches`.

    Numbers become tensors. Tensors have no nulls, so a column with any needs a value in `fill`.
    """

    def __init__(
        self, data: Dataset, batch_size: int, fill: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            options.setdefault("rank", torch.distributed.get_rank())
            options.setdefault("world_size", torch.distributed.get_world_size())
        data.batches(batch_size, **options)
        len(data)  # Counted here once, not in each worker.
        # Shared, so that persistent workers see `set_epoch`.
        self._epoch = torch.tensor(options.pop("epoch", 0)).share_memory_()
        self._data, self._fill = data, fill or {}
        self._options = {"batch_size": batch_size, **options}

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        options = {**self._options, "epoch": int(self._epoch)}
        if worker := torch.utils.data.get_worker_info():
            options.update(worker=worker.id, num_workers=worker.num_workers)
        for batch in self._data.batches(**options):
            yield {name: self._tensor(name, column) for name, column in batch.items()}

    def _tensor(self, name: str, column: Any) -> Any:
        if isinstance(column, Ragged):
            return column
        if column.dtype.kind not in "biuf":
            return column.tolist()
        if name not in self._fill and column.mask.any():
            raise DataError("a tensor cannot hold nulls. Give a value in `fill`.", column=name)
        return torch.tensor(column.filled(self._fill.get(name, 0)))
