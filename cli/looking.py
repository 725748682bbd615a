"""`preview`, `trace` and `diff`. Each imports what it needs, so that `--help` is instant."""

from __future__ import annotations

import json
import warnings
from typing import Annotated, Any

import typer

from recordmill.cli import flags
from recordmill.errors import ConfigError

AsJsonLines = Annotated[bool, typer.Option("--json", help="Print a line of JSON for each row.")]
Scratch = Annotated[
    str | None, typer.Option("--staging", help="Where to spill. Default: the temporary folder.")
]


def preview(
    config: flags.ConfigArgument,
    step: Annotated[
        str | None, typer.Option(metavar="NAME", help="A step, or `step.part`. Default: the last.")
    ] = None,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, help="How many.")] = 10,
    as_json: AsJsonLines = False,
    params: flags.Set = None,
    cache: flags.Cache = None,
    staging: Scratch = None,
) -> None:
    """Print the first rows at a step. It reads no more than it must, and publishes nothing."""
    from recordmill.cli.display import print_rows, print_warnings
    from recordmill.contracts import Context
    from recordmill.pipelines import preview as previews
    from recordmill.pipelines.config.loading import resolve_config
    from recordmill.pipelines.settings import Settings
    from recordmill.pipelines.table_view import as_text

    resolved = resolve_config(config, flags.pairs(params, "--set"))
    tables = previews.preview(resolved, step, rows, Settings(staging=staging, cache=cache), as_json)
    if as_json:
        ((part, table),) = tables.items()
        print_warnings([f"these are of the part '{part}'. --step STEP.PART chooses."] * bool(part))
        print_rows(table.to_batches(), Context())
    else:
        print("\n\n".join(f"{n}:\n" * bool(n) + as_text(table) for n, table in tables.items()))


def trace(
    target: Annotated[str, typer.Argument(help="A config with --where, or a dataset with --row.")],
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Which source rows to follow down.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="STEP", help="Their reader. Default: by the columns.")
    ] = None,
    row: Annotated[
        list[str] | None, typer.Option(metavar="N", help="Rows to follow up, from 0, as in 3,17.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(help="The dataset's job, where its own copy will not do.")
    ] = None,
    params: flags.Set = None,
    limit: Annotated[int, typer.Option(min=1, help="The most source rows to show.")] = 10_000,
    as_json: AsJsonLines = False,
    workers: flags.Workers = None,
    staging: Scratch = None,
) -> None:
    """Say what becomes of source rows, or which source rows a dataset's row comes from."""
    from recordmill.cli.display import print_warnings
    from recordmill.pipelines.trace import api

    numbers = [number.strip() for given in row or () for number in given.split(",")]
    if not all(number.isdecimal() for number in numbers):
        raise ConfigError("--row takes numbers, which count from 0.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        found = api.trace(
            target,
            where=where,
            source=source,
            row=list(map(int, numbers)) or None,
            config=config,
            params=flags.pairs(params, "--set"),
            limit=limit,
            workers=workers,
            staging=staging,
        )
    print_warnings(str(one.message) for one in caught if one.category is UserWarning)
    print_warnings(["no source row matches."] * (not found))
    for one in found:
        print(json.dumps(one) if as_json else _trace_line(one))


def _place(row: dict[str, Any]) -> str:
    return ", ".join([row["file"], *(f"{k} {row[k]}" for k in ("line", "record") if k in row)])


def _trace_line(row: dict[str, Any]) -> str:
    if "row" in row:
        tokens = (
            ", tokens {} to {}".format(row["tokens"][0], row["tokens"][1] - 1)
            if "tokens" in row
            else ""
        )
        text = f"row {row['row']}{tokens}: {_place(row)}"
    elif row["outcome"] == "written":
        numbers = {path: f" (row {', '.join(map(str, own))})" for path, own in row["rows"].items()}
        outputs = (path + numbers.get(path, "") for path in row["outputs"])
        text = f"{_place(row)}: written to {', '.join(outputs)}"
    else:
        text = f"{_place(row)}: dropped by '{row['step']}': {row['reason']}"
        text += f" of {_place(row['duplicate_of'])}" if "duplicate_of" in row else ""
    return text if row.get("certain", True) else f"{text} (not certain: your code relates rows)"


def diff(
    old: flags.PathArgument,
    new: Annotated[str, typer.Argument(help="The dataset to compare it with.")],
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Rows with one key are one row.")
    ] = None,
    as_json: flags.AsJson = False,
    source_format: flags.From = None,
    options: flags.OptionsOfEach = None,
) -> None:
    """Compare two datasets, whatever the order of their rows. Exit 1 if they differ."""
    from recordmill.cli.display import print_warnings
    from recordmill.pipelines.diff import difference

    first, second = flags.opened([old, new], source_format, options or [])
    # A column's own name may have a comma.
    names = [
        n for one in key or () for n in ([one] if one in first.schema.names else one.split(","))
    ]
    result = difference(first, second, [name.strip() for name in names])
    print_warnings(result.warnings)
    print(json.dumps(result.to_dict()) if as_json else result)
    if result:
        raise typer.Exit(1)
