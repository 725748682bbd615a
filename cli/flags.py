"""The arguments and flags that several commands have."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recordmill.errors import ConfigError

if TYPE_CHECKING:
    from recordmill.pipelines.audit.dataset import Dataset

ConfigArgument = Annotated[str, typer.Argument(help="A YAML file, or a ready-made config's name.")]
PathArgument = Annotated[str, typer.Argument(help="A file, folder, glob, URL or table.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Set a parameter.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Tasks at once. Default: every core.")]
Memory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="For the whole local run, as in 4GB. Default: all there is."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing output.")]
Force = Annotated[bool, typer.Option("--force", help="Rebuild what is up to date.")]
Discard = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="An output or partition whose rows may go for good."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Staging = Annotated[str | None, typer.Option(help="Where to spill. Default: in the output.")]
Trial = Annotated[int | None, typer.Option(min=1, help="Read only this many rows, as a trial.")]
SummaryFile = Annotated[str | None, typer.Option(help="Also write the result to this JSON file.")]
From = Annotated[str | None, typer.Option("--from", help="The format. Default: from the content.")]
ReadOptions = Annotated[
    list[str] | None,
    typer.Option("--option", "-O", metavar="K=V", help="An option of the reader, as in a config."),
]
OptionsOfEach = Annotated[
    list[str] | None,
    typer.Option(
        "--option", "-O", metavar="K=V", help="An option of the readers. 2:K=V is the second's."
    ),
]
Cache = Annotated[
    str | None, typer.Option(metavar="DIR", help="A folder that keeps results for later runs.")
]
CacheBytes = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="The cache's size. Default: half of the room on its disk."),
]


def pairs(texts: list[str] | None, flag: str) -> dict[str, Any]:
    from recordmill.pipelines.config.document import parse_document

    found = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise ConfigError(f"{flag} takes KEY=VALUE, not '{text}'.")
        structured = value[:1] + value[-1:] in ("[]", "{}")
        found[key] = parse_document(value.encode(), flag).content if structured else value
    return found


def opened(paths: Sequence[str], format: str | None, options: Sequence[str]) -> list[Dataset]:
    from recordmill.pipelines.audit.dataset import Dataset

    by_dataset: list[list[str]] = [[] for _ in paths]
    for option in options:
        numbered = re.fullmatch(r"(\d+):(.*)", option, re.DOTALL)
        if numbered and not 1 <= int(numbered[1]) <= len(paths):
            raise ConfigError(f"-O {numbered[1]}: the datasets count from 1 to {len(paths)}.")
        for given in [by_dataset[int(numbered[1]) - 1]] if numbered else by_dataset:
            given.append(numbered[2] if numbered else option)
    return [Dataset(p, format, pairs(o, "-O")) for p, o in zip(paths, by_dataset, strict=True)]
