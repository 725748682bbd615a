"""One run at a time for each output folder. A dead run's lock does not outlive it for long.

On a local disk this is the kernel's lock on the folder. On an object store it is a lease: a
numbered object that only one run can create, and that its holder keeps rewriting.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
import time
import uuid

from recordmill.errors import OutputConflictError, StorageError
from recordmill.io_connectors import storage
from recordmill.io_connectors.storage.retries import no_retries, with_retries

LEASE_SECONDS = 20.0
_RENEWALS_PER_LEASE = 10


def _busy(folder: str) -> OutputConflictError:
    return OutputConflictError(
        f"another run is writing {storage.display(folder)}. Wait for it to end, or stop it."
    )


class _FolderLock:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        storage.make_folder(folder)
        with storage.reporting("lock", folder):
            self._descriptor = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.confirm()
            except BaseException as failure:
                os.close(self._descriptor)
                if isinstance(failure, BlockingIOError):
                    raise _busy(folder) from None
                raise

    def confirm(self) -> None:
        # The last holder removes the folder if it is empty, and someone may have made a new one.
        with storage.reporting("lock", self._folder):
            if not os.path.samestat(os.fstat(self._descriptor), os.stat(self._folder)):
                raise _busy(self._folder)

    def release(self) -> None:
        storage.remove_if_empty(self._folder)
        os.close(self._descriptor)


class _Lease:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._leases = f"{folder}/_lock"
        earlier = self._versions()
        if earlier:
            self._wait_out(earlier)
        self._number = max(earlier, default=0) + 1
        self._path = f"{self._leases}/{self._number}"
        self._claim()
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._renewer.start()

    def _versions(self) -> dict[int, str]:
        leases = storage.children(self._leases).items()
        return {int(name): storage.version_of(facts) for name, facts in leases if name.isdecimal()}

    def _wait_out(self, seen: dict[int, str]) -> None:
        # Watching for a renewal needs no agreement between clocks.
        for _ in range(_RENEWALS_PER_LEASE):
            time.sleep(LEASE_SECONDS / _RENEWALS_PER_LEASE)
            now = self._versions()
            if not now:
                return
            if now != seen:
                raise _busy(self._folder)

    def _claim(self) -> None:
        token = uuid.uuid4().bytes
        try:
            with storage.reporting("lock", self._folder):
                create = with_retries(storage.filesystem(self._path).pipe_file)
                create(self._path, token, mode="create")
        except StorageError:
            # Servers differ in how they refuse to create what exists. It is ours if an answer
            # was lost.
            content = storage.read_if_present(self._path)
            if content is None:
                raise
            if content != token:
                raise _busy(self._folder) from None

    def _renew(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            # If renewals keep failing, another run takes over and `confirm` says so.
            with contextlib.suppress(StorageError, OutputConflictError), no_retries():
                self.confirm()
                storage.write_bytes(self._path, uuid.uuid4().bytes)

    def confirm(self) -> None:
        if max(self._versions(), default=0) != self._number:
            raise _busy(self._folder)

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        for number in sorted(self._versions()):
            if number <= self._number:
                storage.remove(f"{self._leases}/{number}")


_held: dict[tuple[str, str], _FolderLock | _Lease] = {}


def acquire(folder: str, owner: str) -> None:
    """Takes the lock, or makes sure that `owner` still has it. Raises if another run has."""
    if lock := _held.get((folder, owner)):
        lock.confirm()
    else:
        _held[folder, owner] = (_FolderLock if storage.is_local(folder) else _Lease)(folder)


def release(folder: str, owner: str) -> None:
    if lock := _held.pop((folder, owner), None):
        lock.release()
