"""A text model on onnxruntime, from a column of texts to the graph's output."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recordmill.batches import list_offsets
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.runtime.replica import CallFailedError
from recordmill.errors import RecordmillError
from recordmill.io_connectors import storage
from recordmill.transforms.models.running import Result
from recordmill.transforms.text.tokenizer_files import load_tokenizer

Floats = NDArray[np.float32]
DEVICE = re.compile(r"cpu|cuda(?::(\d+))?")
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
# On a CPU a call of more tokens leaves the cache, and is slower for each.
_TOKENS_AT_ONCE = 512
_WEIGHTS_FILE = re.compile(rb"\n\x08location\x12([\x01-\x7f])")


class Head(Protocol):
    """What a step makes of the graph's output."""

    @property
    def outputs(self) -> Sequence[str]:
        """The graph's outputs that it can use, the best first. With none of them, its first."""

    def reduced(self, output: Floats, mask: NDArray[np.int64]) -> Floats:
        """A row for each text."""

    def column(self, values: Floats) -> pa.Array: ...


def weights_files(graph: bytes) -> list[str]:
    """The names of the files in which an ONNX graph says that its weights are."""
    found = _WEIGHTS_FILE.finditer(graph)
    return sorted({graph[m.end() : m.end() + m[1][0]].decode(errors="replace") for m in found})


@dataclass(frozen=True, kw_only=True)
class TextModel:
    texts: Sequence[FieldPath]
    prompt: str
    lowercase: bool
    max_length: int
    pad_id: int
    into: str
    head: Head

    def build(self, device: str | None, files: Sequence[str]) -> Callable[[pa.RecordBatch], Result]:
        graph, tokenizer_file, *weights = files
        session, tokenizer = _session(graph, weights, device), load_tokenizer(tokenizer_file)
        inputs = {
            one.name: np.int32 if "int32" in one.type else np.int64 for one in session.get_inputs()
        }
        if unknown := sorted(inputs.keys() - {*_INPUTS, "position_ids"}):
            raise RecordmillError(f"the model wants the input '{unknown[0]}', which no text gives.")
        offered = [one.name for one in session.get_outputs()]
        output = next((name for name in self.head.outputs if name in offered), offered[0])
        # Without a mask, padding would count as text.
        most = (
            0 if "attention_mask" not in inputs else np.inf if _is_gpu(device) else _TOKENS_AT_ONCE
        )

        def call(batch: pa.RecordBatch) -> Result:
            lists, truncated = tokenizer.encode(self._texts(batch), self.max_length, None, 0)
            offsets = list_offsets(lists[0])
            ids, _, segments = (one.flatten().to_numpy() for one in lists)
            lengths, parts = np.diff(offsets), []
            order = np.argsort(-lengths, kind="stable")
            for rows in _groups(order, lengths, most):
                positions = np.arange(lengths[rows[0]])
                mask, at = positions < lengths[rows, None], offsets[rows, None] + positions
                given = {
                    "input_ids": np.where(mask, ids.take(at, mode="clip"), self.pad_id),
                    "attention_mask": mask,
                    "token_type_ids": segments.take(at, mode="clip") * mask,
                    "position_ids": positions * mask,
                }
                (made,) = session.run([output], {n: given[n].astype(t) for n, t in inputs.items()})
                parts.append(
                    self.head.reduced(made.astype(np.float32, copy=False), mask.astype(np.int64))
                )
            column = self.head.column(np.concatenate(parts)[np.argsort(order)])
            return Result(pa.record_batch({self.into: column}), truncated)

        return call

    def _texts(self, batch: pa.RecordBatch) -> list[pa.Array]:
        texts = [path.values(batch) for path in self.texts]
        for path, text in zip(self.texts, texts, strict=True):
            if text.null_count:
                raise CallFailedError(f"met a null in '{path}'")
        if self.prompt:
            texts[0] = pc.binary_join_element_wise(self.prompt, texts[0], "")
        return list(map(pc.utf8_lower, texts)) if self.lowercase else texts


def _groups(
    order: NDArray[np.intp], lengths: NDArray[Any], most: float
) -> Iterator[NDArray[np.intp]]:
    """Runs of the rows, which come longest first, that fill about `most` tokens when padded."""
    while len(order):
        count = int(min(len(order), max(1, most / max(lengths[order[0]], 1))))
        yield order[:count]
        order = order[count:]


def _is_gpu(device: str | None) -> bool:
    return device not in (None, "cpu")


def _session(graph: str, weights: Sequence[str], device: str | None) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options, content = onnxruntime.SessionOptions(), storage.read_bytes(graph)
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    # They are given by content, so that a graph can name no other file of this machine.
    if len(names := weights_files(content)) != len(weights):
        raise RecordmillError("the model's weights are not in the files that came with it.")
    buffers = [np.frombuffer(storage.read_bytes(path), np.uint8) for path in weights]
    if buffers:
        options.add_external_initializers_from_files_in_memory(
            names, buffers, list(map(len, buffers))
        )
    providers: list[Any] = ["CPUExecutionProvider"]
    if _is_gpu(device):
        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            raise RecordmillError(
                f"{device} needs the package onnxruntime-gpu in place of onnxruntime."
            )
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(str(device)[5:] or 0)}))
    session = onnxruntime.InferenceSession(content, options, providers=providers)
    if _is_gpu(device) and "CUDAExecutionProvider" not in session.get_providers():
        raise RecordmillError(f"onnxruntime cannot use {device}. Check its CUDA libraries.")
    return session
