"""Reading what a dataset keeps for serving."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pydantic

from recordmill.engine.physical.served_steps import DESCRIPTION, FORMAT_VERSION
from recordmill.errors import ConfigError, DataError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.checksums import verify_file
from recordmill.io_connectors.datasets.locating import Located, locate
from recordmill.schema import item_type

_BLOCK_BYTES = 16 << 20


@dataclass(frozen=True)
class StoredStep:
    name: str
    type: str
    options: dict[str, Any]
    file: str | None
    more_files: tuple[str, ...] = ()

    @property
    def files(self) -> list[str]:
        """One for each of its options that name a file, as far as it has them."""
        return [self.file, *self.more_files] if self.file else []


class KeptFile:
    """A private copy with no name. It outlives the dataset, takes no memory, and pickles whole."""

    def __init__(self, content: bytes = b"") -> None:
        self.stream = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.stream.close)
        self.stream.write(content)

    def blocks(self) -> Iterator[bytes]:
        self.stream.flush()
        number = self.stream.fileno()
        # Threads and forked processes share the file's position, so it is not used.
        for start in range(0, os.fstat(number).st_size, _BLOCK_BYTES):
            yield os.pread(number, _BLOCK_BYTES, start)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptFile, (b"".join(self.blocks()),)


@dataclass(frozen=True)
class Stored:
    input: pa.Schema
    label: list[str]
    steps: list[StoredStep]
    files: dict[str, KeptFile]
    format: str
    partition_by: list[str]
    float64_columns: list[str]
    """By the manifest. Up to release 0.3.0, it said so even of a TFRecord's float32."""

    @contextlib.contextmanager
    def named_files(self) -> Iterator[dict[str, str]]:
        """A local path for each file, for as long as it takes to load them."""
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: f"{folder}/{number}.json" for number, name in enumerate(self.files)}
            for name, path in paths.items():
                with open(path, "wb") as copy:
                    copy.writelines(self.files[name].blocks())
            yield paths


def read_stored(folder: str) -> Stored:
    where, found = storage.display(folder), locate(folder)
    if found is None:
        raise ConfigError(f"there is no dataset at {where}. Give the `path` of one write.")
    if found.manifest.attached(DESCRIPTION) is None:
        raise ConfigError(f"{where} keeps no steps. Write it with `serve_from: STEP`.")
    try:
        description = json.loads(b"".join(_kept(found, DESCRIPTION).blocks()))
        if (version := description["format_version"]) > FORMAT_VERSION:
            raise DataError(f"format version {version} needs a newer recordmill.", file=where)
        steps = pydantic.TypeAdapter(list[StoredStep]).validate_python(description["steps"])
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(description["input"])))
        label = [schema.field(name).name for name in description["label"]]
    except (ValueError, KeyError, TypeError, OSError, RecursionError) as damage:
        reason = f"its stored steps are damaged ({str(damage)[:200]}). Write it again."
        raise DataError(reason, file=where) from damage
    files = {name: _kept(found, name) for name in {name for step in steps for name in step.files}}
    own = found.manifest
    wide = [field.name for field in own.arrow_schema if item_type(field.type) == pa.float64()]
    return Stored(schema, label, steps, files, own.format, list(own.partition_by), wide)


def _kept(found: Located, name: str) -> KeptFile:
    if (stored := found.manifest.attached(name)) is None:
        reason = f"its stored steps need '{name}', which its manifest does not list."
        raise DataError(reason, file=storage.display(found.root))
    verify_file(found.root, stored)
    kept = KeptFile()
    storage.copy_into(f"{found.root}/{stored.path}", kept.stream)
    # Or a forked process would write the buffer once more.
    kept.stream.flush()
    return kept
