"""The commands and their flags. Each imports what it needs, so that `--help` is instant."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from recordmill.cli import audit, looking
from recordmill.cli.flags import (
    AsJson,
    Cache,
    CacheBytes,
    ConfigArgument,
    Discard,
    Force,
    From,
    Memory,
    Overwrite,
    PathArgument,
    ReadOptions,
    Set,
    Staging,
    SummaryFile,
    Trial,
    Workers,
    pairs,
)
from recordmill.errors import ConfigError
from recordmill.version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_WITH_BEAM_FLAGS = {"allow_extra_args": True}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"recordmill {VERSION}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Prepare training datasets, without TensorFlow.

    Exit codes: 0 done, 1 bad data or a failed run, 2 bad config or usage.
    Add --debug to any command for logs and tracebacks.
    """


def _beam_flags(context: typer.Context) -> list[str]:
    if context.args and not context.args[0].startswith("--"):
        raise ConfigError(
            f"unexpected argument '{context.args[0]}'. Quote a glob, so that the shell leaves it "
            "alone. Beam's options follow a lone --."
        )
    return list(context.args)


@app.command()
def init(
    job: Annotated[str | None, typer.Argument(help="A ready-made job. Default: list them.")] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Also write made-up input to sample/, and use it.")
    ] = False,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="The file to write. Default: JOB.yaml.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Write a ready-made config, with comments, for you to edit."""
    from recordmill.cli.init import list_jobs, write_job

    if job is not None:
        write_job(job, output, sample, overwrite)
    elif sample or output or overwrite:
        raise ConfigError("name a job. `recordmill init` lists them.")
    else:
        list_jobs()


@app.command(context_settings=_WITH_BEAM_FLAGS)
def run(
    context: typer.Context,
    config: ConfigArgument,
    params: Set = None,
    workers: Workers = None,
    memory: Memory = None,
    overwrite: Overwrite = False,
    staging: Staging = None,
    limit: Trial = None,
    summary: SummaryFile = None,
    as_json: AsJson = False,
    force: Force = False,
    discard: Discard = None,
    each: Annotated[
        list[str] | None,
        typer.Option(metavar="K=A..B", help="Run once for each date or number, or each of A,B,C."),
    ] = None,
    cache: Cache = None,
    cache_bytes: CacheBytes = None,
) -> None:
    """Run a config. Beam's own options follow a lone --."""
    from recordmill.cli.each import values_of
    from recordmill.cli.running import run_and_show, run_each_and_show
    from recordmill.engine.logical.pipeline import Pipeline
    from recordmill.pipelines.config.loading import load_config

    def load(**more: Any) -> Pipeline:
        return load_config(config, pairs(params, "--set") | more)

    settings: dict[str, Any] = {
        "workers": workers,
        "memory": memory,
        "overwrite": overwrite,
        "staging": staging,
        "limit": limit,
        "force": force,
        "cache": cache,
        "cache_bytes": cache_bytes,
        "discard": discard or (),
        "beam_options": _beam_flags(context),
    }
    if not each:
        run_and_show(load, as_json, summary, **settings)
        return
    (key, given), *_ = pairs(each, "--each").items()
    if each[1:] or key in pairs(params, "--set"):
        raise ConfigError("give --each once, for a parameter that no --set gives.")
    run_each_and_show(load, key, values_of(given), as_json, summary, **settings)


@app.command(context_settings=_WITH_BEAM_FLAGS)
def convert(
    context: typer.Context,
    src: PathArgument,
    dest: Annotated[str, typer.Argument(help="The folder or table to write.")],
    to: Annotated[str | None, typer.Option(help="The format. Default: tfrecord.")] = None,
    shards: Annotated[int | None, typer.Option(min=1, help="How many equal shards.")] = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Shuffle all rows.")] = False,
    seed: Annotated[int, typer.Option(help="The shuffle's seed.")] = 0,
    compression: Annotated[str | None, typer.Option(help="Such as gzip, zstd or xz.")] = None,
    source_format: From = None,
    options: ReadOptions = None,
    write_options: Annotated[
        list[str] | None,
        typer.Option("--write-option", "-W", metavar="K=V", help="An option of the writer."),
    ] = None,
    workers: Workers = None,
    memory: Memory = None,
    overwrite: Overwrite = False,
    staging: Staging = None,
    limit: Trial = None,
    summary: SummaryFile = None,
    as_json: AsJson = False,
    discard: Discard = None,
) -> None:
    """Convert one format to another, with no config."""
    from recordmill.cli.running import run_and_show
    from recordmill.io_connectors.detect import reader_options, writer_options
    from recordmill.pipelines.config.loading import conversion

    writing = pairs(write_options, "-W") | ({"compression": compression} if compression else {})
    run_and_show(
        lambda: conversion(
            reader_options(src, source_format, pairs(options, "-O")),
            writer_options(dest, to, writing),
            shards,
            shuffle,
            seed,
        ),
        as_json,
        summary,
        workers=workers,
        memory=memory,
        overwrite=overwrite,
        staging=staging,
        limit=limit,
        discard=discard or (),
        beam_options=_beam_flags(context),
    )


@app.command()
def plan(
    config: ConfigArgument,
    params: Set = None,
    overwrite: Overwrite = False,
    force: Force = False,
    discard: Discard = None,
    cache: Annotated[
        str | None, typer.Option(metavar="DIR", help="Say what would run again, and why.")
    ] = None,
) -> None:
    """Check a config. Print its graph, schemas and splits, and what a run would remove."""
    from recordmill.pipelines.config.loading import load_config

    loaded = load_config(config, pairs(params, "--set"))
    from recordmill.pipelines.describe import describe
    from recordmill.pipelines.settings import Settings

    settings = Settings(overwrite=overwrite, force=force, discard=discard or (), cache=cache)
    print("\n".join(describe(loaded, settings)))


app.command()(looking.preview)
app.command()(looking.trace)
app.command()(looking.diff)


@app.command()
def cat(
    path: PathArgument,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, help="Stop here.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Wait for more records or events.")
    ] = False,
    decode: Annotated[
        str | None,
        typer.Option(metavar="TOKENIZER", help="Print token ids as text, the trained part in ⟦ ⟧."),
    ] = None,
    source_format: From = None,
    options: ReadOptions = None,
) -> None:
    """Print rows as JSON lines."""
    from recordmill.cli.display import LiveWarnings, print_rows, print_warnings
    from recordmill.io_connectors.detect import open_source
    from recordmill.io_connectors.inspection import Notes, first_batches

    def show(batches: Any, context: Any) -> None:
        if decode:
            from recordmill.cli.decoding import print_decoded

            print_decoded(batches, decode)
        else:
            print_rows(batches, context)

    if follow:
        from recordmill.loaders import following

        live = LiveWarnings()
        show(following.follow(path, source_format, pairs(options, "-O"), limit, live), live)
        return
    _, source = open_source(path, source_format, pairs(options, "-O"))
    notes = Notes(source)
    show(first_batches(source, limit, notes), notes)
    print_warnings(notes.messages)


@app.command()
def inspect(
    path: PathArgument,
    as_json: AsJson = False,
    source_format: From = None,
    options: ReadOptions = None,
) -> None:
    """Print the format, row count, shards and a schema to paste into a config."""
    from recordmill.cli.display import print_description
    from recordmill.io_connectors.inspection import describe_path

    facts = describe_path(path, source_format, pairs(options, "-O"))
    if as_json:
        print(json.dumps(facts))
    else:
        print_description(facts)


@app.command()
def verify(path: PathArgument, source_format: From = None, options: ReadOptions = None) -> None:
    """Check every checksum and count."""
    from recordmill.io_connectors import verify as checks
    from recordmill.io_connectors.detect import open_source
    from recordmill.options import absolute

    _, source = open_source(path, source_format, pairs(options, "-O"))
    print(f"ok: {checks.verify(absolute(path), source):,} rows")


app.command()(audit.audit)


@app.command()
def report(
    paths: Annotated[list[str], typer.Argument(help="Datasets to show side by side.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The HTML file to write.")],
    key: audit.Key = None,
    time: audit.Time = None,
    label: audit.Label = None,
    text: audit.Text = None,
) -> None:
    """Write one self-contained HTML page of statistics."""
    from recordmill.cli import own_files
    from recordmill.io_connectors import storage
    from recordmill.pipelines.audit.checks import Roles
    from recordmill.pipelines.report.page import render

    own_files.require_report_or_nothing(output)
    own_files.save(output, render(paths, Roles(key or (), time, label, text)).encode())
    print(f"written: {storage.display(output)}")


@app.command()
def schema() -> None:
    """Print the JSON Schema of configs, for completion in editors."""
    from recordmill.pipelines.config.reference import json_schema

    print(json.dumps(json_schema(), indent=1))
