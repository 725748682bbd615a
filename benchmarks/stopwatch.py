"""Runs a command and prints its cost.

A child's peak memory starts from its parent's, so the parent must be as small as this.
"""

import json
import os
import sys
import time

began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
cost = {
    "wall": time.monotonic() - began,
    "cpu": usage.ru_utime + usage.ru_stime,
    "megabytes": usage.ru_maxrss * 1024 / 1e6,
}
print(json.dumps(cost))
sys.exit(os.waitstatus_to_exitcode(status))
