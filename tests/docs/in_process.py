"""The command in this process, which spares each example the import of Beam."""

import contextlib
import io
import logging
import re
import shlex
from pathlib import Path

from recordmill.cli.main import exit_code
from tests.docs.follow import in_shell


def run(*words):
    """The exit code, stdout and stderr."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    disabled = logging.root.manager.disable
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = exit_code([str(word) for word in words])
    finally:
        logging.disable(disabled)
    return code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode()


def shell(command):
    plain, file = re.fullmatch(r"(.*?)(?: > ([\w.]+))?", command.replace("\\\n", "")).groups("")
    needs_shell = re.search(r"[|<>*$;&]", re.sub(r"'[^']*'", "", plain))
    if needs_shell or not plain.startswith("recordmill "):
        return in_shell(command)
    code, out, err = run(*shlex.split(plain)[1:])
    if file:
        Path(file).write_text(out, "utf-8")
    return code, "" if file else out, err
