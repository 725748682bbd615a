"""A store whose paths and versions, which fingerprints include, are the same on every machine."""

import io
import zlib

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

ROOT = "pinned://released"


class PinnedStore(MemoryFileSystem):
    protocol = "pinned"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("pinned://"))

    def info(self, path, **options):
        facts = super().info(path, **options)
        if facts["type"] == "file":
            facts["etag"] = f"{zlib.crc32(self.store[facts['name']].getvalue()):08x}"
        return facts

    def ls(self, path, detail=True, **options):
        names = super().ls(path, detail=False, **options)
        return [self.info(name) for name in names] if detail else names

    def _open(self, path, mode="rb", **options):
        stream = super()._open(path, mode, **options)
        # Readers would share one position.
        return io.BytesIO(stream.getvalue()) if mode == "rb" else stream


fsspec.register_implementation("pinned", PinnedStore, clobber=True)


def put(name, content):
    PinnedStore().pipe_file(f"{ROOT}/{name}", content)


def get(name):
    return PinnedStore().cat_file(f"{ROOT}/{name}")


def clear():
    PinnedStore.store.clear()
