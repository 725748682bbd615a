"""`recordmill audit`. It imports what it needs when it runs, so that `--help` is instant."""

from __future__ import annotations

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from recordmill.cli import flags
from recordmill.errors import ConfigError

if TYPE_CHECKING:
    from recordmill.pipelines.audit.checks import Audit

Key = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMNS", help="No held-out row may have a training row's key."),
]
Time = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="No held-out row may be earlier than a training row."),
]
Label = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="No single column may give this one away.")
]
Text = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="No held-out text may nearly copy a training text."),
]


def audit(
    train: Annotated[str, typer.Argument(help="The training set: a file, folder, URL or table.")],
    others: Annotated[list[str], typer.Argument(help="The datasets that are held out from it.")],
    key: Key = None,
    time: Time = None,
    label: Label = None,
    text: Text = None,
    as_json: flags.AsJson = False,
    source_format: flags.From = None,
    options: flags.OptionsOfEach = None,
) -> None:
    """Look for leaks between a training set and held-out datasets. Exit 1 on a finding."""
    from recordmill.pipelines.audit import checks

    first, *rest = datasets = flags.opened([train, *others], source_format, options or [])
    result = checks.audit(first, rest, checks.Roles(key or (), time, label, text))
    if not result.checks and not any(dataset.is_empty for dataset in datasets):
        raise ConfigError(
            f"{first.name} shares no column with {', '.join(other.name for other in rest)}, so "
            "nothing can be compared. `recordmill inspect` shows their columns."
        )
    if as_json:
        sizes = [{"path": dataset.name, "rows": dataset.rows} for dataset in datasets]
        print(json.dumps({"datasets": sizes, **dataclasses.asdict(result)}))
    else:
        _print(result)
    if result.findings:
        raise typer.Exit(1)


def _print(result: Audit) -> None:
    for finding in result.findings:
        print(f"{finding.check.replace('_', ' ')}: {finding.dataset}: {finding.message}")
        for example in finding.examples:
            print(f"  {example}")
    for note in result.notes:
        print(f"note: {note.dataset}: {note.message}")
    checked = ", ".join(result.checks).replace("_", " ") or "nothing"
    print(f"{len(result.findings) or 'no'} finding(s). Checked: {checked}.")
