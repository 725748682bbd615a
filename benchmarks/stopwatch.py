"""Runs a command and prints its cost, with that of the processes that it starts.

A child's peak memory starts from its parent's, so the parent must be as small as this.
"""

import contextlib
import json
import os
import sys
import threading
import time

_SAMPLE_SECONDS = 0.05


def descendants(pid):
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as file:
                for child in file.read().split():
                    yield child
                    yield from descendants(child)


def resident_bytes(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def watch(pid, sums):
    """The kernel keeps only the largest process's peak. A shared library counts in each."""
    while True:
        sums.append(sum(map(resident_bytes, [pid, *descendants(pid)])))
        time.sleep(_SAMPLE_SECONDS)


began, sums = time.monotonic(), [0]
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
threading.Thread(target=watch, args=(pid, sums), daemon=True).start()
_, status, usage = os.wait4(pid, 0)
cost = {
    "wall": time.monotonic() - began,
    # It includes the children that were waited for, as recordmill's workers are.
    "cpu": usage.ru_utime + usage.ru_stime,
    "megabytes": max(usage.ru_maxrss * 1024, *sums) / 1e6,
}
print(json.dumps(cost))
sys.exit(os.waitstatus_to_exitcode(status))
