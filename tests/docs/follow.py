"""Follows the manual as a reader does, each page in an empty folder, and compares every output.

    ENV/bin/python tests/docs/follow.py [--install] [PAGE...]

Commands go to the `recordmill` on the PATH, and Python blocks to this interpreter. So run it with
the Python of the installation that is to be tested. It imports nothing else from the checkout.
"""

import argparse
import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

if __package__:
    from tests.docs import pages
else:
    import pages


class NotAsShownError(AssertionError):
    pass


def in_shell(command):
    """A command's exit code, stdout and stderr."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"LC_ALL": "C.UTF-8"},
        timeout=280,
    )
    return done.returncode, done.stdout, done.stderr


def _as_shown(printed):
    return printed.replace(os.getcwd(), "…")


def matches(shown, printed):
    """`...` stands for any part of a line or, alone, for any lines. Seconds may differ."""
    pattern = ""
    for line in shown.splitlines():
        parts = (re.escape(part) for part in line.split("..."))
        exact = re.sub(r"in\\ \d+\\\.\d\\ s$", r"in [\\d.]+ s", ".*".join(parts))
        pattern += r"(?:.*\n)*?" if line.strip() == "..." else exact + "\n"
    return re.fullmatch(pattern, printed) is not None


def _command(example, shell, where):
    code, out, err = shell(example.code)
    # The rest of stderr is progress, which depends on the clock.
    messages = re.findall(r"^(?:warning|error): .*\n", err, re.MULTILINE)
    if bool(code) != ("error: " in example.shown):
        raise NotAsShownError(f"{where}: `{example.code}` ended with {code}:\n{out}{err}")
    return "".join(messages) + out


def _python(example, names, where):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        exec(compile(example.code, where, "exec"), names)
    return out.getvalue()


def differences(page, shell=in_shell, judged=False):
    """Does what the page says in the working directory. Yields each output that is not as shown."""
    names = {"__name__": "__main__"}
    if page.parent == pages.ROOT:
        # These pages speak to someone who has a clone.
        shutil.copytree(pages.ROOT / "examples", "examples")
    for block in pages.blocks_of(page):
        where = f"{pages.name_of(page)}:{block.line}"
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.text, "utf-8")
        for example in block.examples if judged or not block.needs else ():
            is_python = block.language == "python"
            printed = (
                _python(example, names, where) if is_python else _command(example, shell, where)
            )
            if not matches(example.shown, _as_shown(printed)):
                yield where, example, _as_shown(printed)


def follow(page, shell=in_shell, judged=False):
    for where, example, printed in differences(page, shell, judged):
        raise NotAsShownError(
            f"{where}: {example.code}\n--- the page shows\n{example.shown}--- it printed\n{printed}"
        )


def update(page, shell=in_shell, judged=False):
    """Puts what was printed into the page."""
    content = page.read_text("utf-8")
    for where, example, printed in reversed(list(differences(page, shell, judged))):
        if example.start < 0:
            raise NotAsShownError(f"{where}: this prints, so add a `text` block below it.")
        content = content[: example.start] + printed + content[example.start + len(example.shown) :]
    page.write_text(content, "utf-8")


def install(extra):
    """Runs what the installation itself advises."""
    from recordmill.extras import install_command

    subprocess.run(f"{install_command(extra)} -q", shell=True, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("page", nargs="*", type=Path, help="by default, every page")
    parser.add_argument("--install", action="store_true", help="install each page's extras too")
    parser.add_argument("--judged", action="store_true", help="also what needs other libraries")
    parser.add_argument("--update", action="store_true", help="write the outputs into the pages")
    given, failures = parser.parse_args(), 0
    if not shutil.which("recordmill"):
        parser.error("there is no `recordmill` on the PATH")
    for page in [own.resolve() for own in given.page] or pages.PAGES:
        if not any(own.examples for own in pages.blocks_of(page) if given.judged or not own.needs):
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            try:
                for extra in pages.extras_of(page) if given.install else ():
                    install(extra)
                (update if given.update else follow)(page, judged=given.judged)
                print(f"ok: {pages.name_of(page)}", flush=True)
            except Exception as failure:
                failures += 1
                print(f"FAILED: {pages.name_of(page)}: {failure!s}", flush=True)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
