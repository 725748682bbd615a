"""The last release, built from git beside the checkout. RELEASE names another revision."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.data import kept
from benchmarks.measure import ROOT

REVISION = os.environ.get("RELEASE", "48233c5")


@kept("")
def release(path, revision):
    with tempfile.TemporaryDirectory() as source:
        tree = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", source], input=tree, check=True)
        install = [Path(sys.executable).with_name("uv"), "pip", "install", "--quiet", "--no-deps"]
        options = ["--python", sys.executable, "--compile-bytecode", "--target", path]
        subprocess.run([*install, *options, source], check=True)


def in_release(job):
    """The same command with the same libraries, run by the release's code."""
    folder = release(REVISION)
    command = ["/usr/bin/env", f"PYTHONPATH={folder}"]
    where = [*command, sys.executable, "-P", "-c", "import recordmill; print(recordmill.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(folder))
    return replace(job, command=[*command, folder / "bin/recordmill", *job.command[1:]])
