"""How to install an optional extra."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
import shlex
import sys
import tomllib
from pathlib import Path


def install_command(extra: str) -> str:
    """The command that adds an extra to this installation, wherever that came from.

    It names the extra's own libraries. We are not on PyPI, where our name may be anyone's.
    It names this Python too, since the `pip` on the PATH may be another's.
    """
    install = ["pip", "install", *(_of_the_clone(extra) or _as_installed(extra))]
    if importlib.util.find_spec("pip"):
        return shlex.join([sys.executable, "-m", *install])
    # The environments that uv makes have no pip.
    return shlex.join(["uv", *install, "--python", sys.executable])


def _of_the_clone(extra: str) -> list[str] | None:
    """A clone that runs in place may be newer than its installed metadata, or have none."""
    pyproject = Path(__file__).resolve().parents[1] / "pyproject.toml"
    if not pyproject.is_file():
        return None
    project = tomllib.loads(pyproject.read_text("utf-8")).get("project", {})
    return project["optional-dependencies"][extra] if project.get("name") == "recordmill" else None


def _as_installed(extra: str) -> list[str]:
    marker = re.compile(rf"""\s*(;|\band)\s*extra == ["']{re.escape(extra)}["']$""")
    requirements = importlib.metadata.requires("recordmill") or []
    return [marker.sub("", own) for own in requirements if marker.search(own)]
