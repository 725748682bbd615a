"""`RecordInput`, with the options of TensorFlow's class of that name."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors.datasets.file_source import open_input
from recordmill.io_connectors.datasets.inputs import InputFile, list_inputs
from recordmill.io_connectors.formats.tfrecord.framing import read_payloads
from recordmill.io_connectors.storage.compression import codec_named
from recordmill.loaders.compat.interleaving import interleaved
from recordmill.options import absolute, require_at_least

_BLOCK_BYTES = 1 << 20


class RecordInput:
    """Endless shuffled batches of TFRecord payloads, with every record once in each epoch."""

    def __init__(
        self,
        file_pattern: str,
        batch_size: int = 32,
        *,
        file_random_seed: int = 301,
        file_shuffle_shift_ratio: float = 0.0,
        file_buffer_size: int = 10_000,
        file_parallelism: int = 16,
        compression_type: Any = "",
    ) -> None:
        require_at_least(1, batch_size=batch_size, file_buffer_size=file_buffer_size)
        require_at_least(1, file_parallelism=file_parallelism)
        if not file_pattern:
            raise ConfigError("must not be empty", key="file_pattern")
        self._codec = codec_named(compression_type or "", "compression_type")
        self._pattern = str(file_pattern)
        files = list_inputs([absolute(part) for part in self._pattern.split(",")]).files
        self._files = sorted(files, key=lambda file: file.path)
        self._batch_size, self._seed = batch_size, file_random_seed % 2**64
        self._shift = file_shuffle_shift_ratio if 0 <= file_shuffle_shift_ratio < 1 else 0
        self._buffer_size, self._parallelism = file_buffer_size, file_parallelism

    def __iter__(self) -> Iterator[list[bytes]]:
        ready: list[bytes] = []
        for epoch in count():
            records_read = 0
            for block in self._epoch(epoch):
                records_read += len(block)
                ready += block.tolist()
                whole = len(ready) - len(ready) % self._batch_size
                for start in range(0, whole, self._batch_size):
                    yield ready[start : start + self._batch_size]
                del ready[:whole]
            if not records_read:
                raise DataError("these files hold no records", file=self._pattern)

    def _epoch(self, epoch: int) -> Iterator[Any]:
        random = np.random.default_rng([self._seed, epoch])
        order = np.roll(random.permutation(len(self._files)), -int(self._shift * len(self._files)))
        streams = (self._read(self._files[index]) for index in order)
        held = [np.empty(0, object)]
        for block in interleaved(streams, self._parallelism):
            held.append(block)
            if sum(map(len, held)) > self._buffer_size:
                mixed = random.permutation(np.concatenate(held))
                held = [mixed[: self._buffer_size // 2].copy()]
                yield mixed[self._buffer_size // 2 :]
        yield random.permutation(np.concatenate(held))

    def _read(self, file: InputFile) -> Iterator[Any]:
        with open_input(file, self._codec) as stream:
            for payloads in read_payloads(stream, file=file.name, block_bytes=_BLOCK_BYTES):
                yield payloads.to_numpy(zero_copy_only=False)
