"""The manual's generated pages: python -m recordmill.cli.reference FOLDER"""

from __future__ import annotations

import inspect
import sys
from pathlib import Path
from typing import Any, get_args, get_type_hints

import typer

from recordmill.cli.commands import app
from recordmill.cli.jobs import all_jobs
from recordmill.pipelines.config.reference import markdown_table, step_reference
from recordmill.pipelines.fluent.stubs import stubs

_COMMON = """\
## Every command

| Flag | Meaning |
|---|---|
| `--help`, `-h` | Print the command's flags. |
| `--debug` | Add logs and tracebacks. |
| `--version` | In place of a command: print the version. |

[Inspecting and reporting](inspecting.md#exit-codes) has the exit codes and the result as JSON."""


def command_reference() -> str:
    group: Any = typer.main.get_command(app)
    helps = {name: inspect.cleandoc(command.help) for name, command in group.commands.items()}
    overview = ((f"[`{name}`](#{name})", text) for name, text in helps.items())
    lines = ["# Commands", "", "Made from the code by `make docs`.", ""]
    lines += [*markdown_table(["Command", "Does"], overview), "", _COMMON]
    for name, command in group.commands.items():
        lines += ["", f"## {name}", "", "```text", _usage(name, command), "```", "", helps[name]]
        if rows := [(_spelling(param, command), _meaning(param)) for param in command.params]:
            lines += ["", *markdown_table(["Argument or flag", "Meaning"], rows)]
    return "\n".join(lines) + "\n"


def _is_argument(param: Any) -> bool:
    return param.param_type_name == "argument"


def _usage(name: str, command: Any) -> str:
    words = ["recordmill", name]
    for param in filter(_is_argument, command.params):
        word = param.name.upper() + ("..." if param.nargs < 0 else "")
        words.append(word if param.required else f"[{word}]")
    if not all(map(_is_argument, command.params)):
        words.append("[FLAGS]")
    if command.context_settings.get("allow_extra_args"):
        words.append("[-- BEAM_OPTIONS]")
    return " ".join(words)


def _spelling(param: Any, command: Any) -> str:
    if _is_argument(param):
        return f"`{param.name.upper()}`"
    kind = get_type_hints(inspect.unwrap(command.callback))[param.name]
    is_number = int in (kind, *get_args(kind))
    value = "" if param.is_flag else f" {param.metavar or ('N' if is_number else 'TEXT')}"
    return ", ".join(f"`{flag}{value}`" for flag in param.opts)


def _meaning(param: Any) -> str:
    if _is_argument(param):
        return param.help
    if param.required:
        return f"{param.help} Required."
    has_default = not param.is_flag and param.default is not None
    return f"{param.help} Default: {param.default}." if has_default else param.help


def job_reference() -> str:
    lines = [
        "# Ready-made jobs",
        "",
        "Made from the configs by `make docs`. `recordmill init JOB` writes one for you to edit, "
        "and `recordmill run JOB --set NAME=VALUE` runs it as it is.",
    ]
    for job in all_jobs():
        rows = (
            (f"`{name}`", "required" if default == "null" else f"`{default}`", meaning)
            for name, default, meaning in job.params
        )
        lines += ["", f"## {job.name}", "", " ".join(job.description), ""]
        lines += markdown_table(["Parameter", "Default", "Meaning"], rows)
    return "\n".join(lines) + "\n"


def pages() -> dict[str, str]:
    return {
        "commands.md": command_reference(),
        "jobs.md": job_reference(),
        "steps.md": step_reference(),
    }


if __name__ == "__main__":
    for file, content in pages().items():
        Path(sys.argv[1], file).write_text(content, "utf-8")
    for path, content in stubs().items():
        path.write_text(content, "utf-8")
