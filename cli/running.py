"""What `run` and `convert` show."""

from __future__ import annotations

import contextlib
import json
import signal
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from recordmill.cli import own_files
from recordmill.cli.display import print_warnings
from recordmill.cli.progress import ProgressDisplay
from recordmill.engine.logical.pipeline import Pipeline
from recordmill.errors import RecordmillError
from recordmill.pipelines.summary import Summary

_FORCE_HINT = "Neither the config nor its inputs have changed. To build it anyway, add --force."
_ROW_CHANGES = {
    "rows_on_the_right": "on the right",
    "rows_matched": "matched",
    "rows_unmatched": "unmatched",
    "rows_only_on_the_right": "only on the right",
    "rows_multiplied": "multiplied",
    "rows_exploded": "exploded",
    "rows_added": "added",
    "rows_grouped": "grouped",
    "groups": "groups",
    "rows_in_embargo": "in the embargo",
    "rows_repeated": "repeated",
    "lines_removed": "lines removed",
    "paragraphs_removed": "paragraphs removed",
    **{f"{kind}s_redacted": f"{kind}s" for kind in ("email", "ip", "phone", "card", "key")},
    "rows_packed": "packed",
    "packs": "packs",
    "tokens_in": "tokens in",
    "tokens_out": "out",
    "tokens_dropped": "dropped",
}


def run_and_show(
    load: Callable[[], Pipeline], as_json: bool, summary_file: str | None, **settings: Any
) -> None:
    own_files.require_summary_or_nothing(summary_file)
    with _reporting_failure(summary_file, {}):
        summary = _run(load(), settings)
    _save(summary_file, summary.to_dict())
    print_warnings(summary.warnings)
    print(json.dumps(summary.to_dict()) if as_json else _as_text(summary))
    if summary.status == "up_to_date" and not as_json and "force" in settings:
        print(_FORCE_HINT)


def run_each_and_show(
    load: Callable[..., Pipeline],
    key: str,
    values: Sequence[Any],
    as_json: bool,
    summary_file: str | None,
    **settings: Any,
) -> None:
    own_files.require_summary_or_nothing(summary_file)
    runs: list[dict[str, Any]] = []
    for value in values:
        if not as_json:
            print(f"{key}={value}", flush=True)
        with _reporting_failure(summary_file, {"params": {key: value}, "runs": runs}):
            # Loaded only now, since it may read what the run before it wrote.
            summary = _run(load(**{key: value}), settings)
        runs.append({"params": {key: value}} | summary.to_dict())
        print_warnings([f"{key}={value}: {warning}" for warning in summary.warnings])
        if not as_json:
            print(textwrap.indent(_as_text(summary), "  "), flush=True)
    is_written = any(run["status"] == "written" for run in runs)
    facts = {"status": "written" if is_written else "up_to_date", "runs": runs}
    _save(summary_file, facts)
    if as_json or not is_written:
        print(json.dumps(facts) if as_json else _FORCE_HINT)


@contextlib.contextmanager
def _reporting_failure(summary_file: str | None, facts: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except RecordmillError as error:
        _save(summary_file, {"status": "failed", "error": str(error)} | facts)
        for key, value in facts.get("params", {}).items():
            print(f"stopped at {key}={value}, after {len(facts['runs'])} run(s).", file=sys.stderr)
        raise
    except KeyboardInterrupt as interrupt:
        _save(summary_file, {"status": "failed", "error": "stopped by a signal"} | facts)
        print("stopped. Each output is whole, as it was before or as published.", file=sys.stderr)
        raise SystemExit(128 + getattr(interrupt, "signal", signal.SIGINT)) from None


def _run(config: Pipeline, settings: dict[str, Any]) -> Summary:
    from recordmill.pipelines.driver import run_pipeline
    from recordmill.pipelines.settings import Settings

    with contextlib.closing(ProgressDisplay()) as display:
        return run_pipeline(config, Settings(**settings, on_progress=display))


def _save(file: str | None, facts: dict[str, Any]) -> None:
    if file:
        # The run itself may have put a file there.
        own_files.require_summary_or_nothing(file)
        own_files.save(file, json.dumps(facts, indent=1).encode() + b"\n")


def _row_changes(step: dict[str, Any]) -> str:
    """A line for a step that relates, multiplies or judges rows, which the totals do not show."""
    counts = [f"{step[kind]:,} {word}" for kind, word in _ROW_CHANGES.items() if step.get(kind)]
    reasons = [f"{count:,} for {reason}" for reason, count in step.get("reasons", {}).items()]
    counts += [
        f"{source['taken']:,} of {source['available']:,} from {name}"
        for name, source in step.get("sources", {}).items()
    ]
    filtered = [f"{step['rows_filtered']:,} filtered"] if step.get("rows_filtered") else []
    filtered = [f"{filtered[0]} ({', '.join(reasons)})"] if reasons else filtered
    return f"{step['name']}: {', '.join(counts + filtered)}" if counts or reasons else ""


def _reuse(step: dict[str, Any]) -> str:
    return step["name"] + ("" if step["reused"] else f" ({step['files_reused']:,} files)")


def _as_text(summary: Summary) -> str:
    lines = [
        f"{summary.status}: {output.path} ({output.rows:,} rows in {output.shards:,} "
        f"shard{'' if output.shards == 1 else 's'})"
        for output in summary.outputs
    ]
    if summary.status == "written":
        lines += filter(None, map(_row_changes, summary.steps))
        if reused := [_reuse(s) for s in summary.steps if s.get("reused") or s.get("files_reused")]:
            lines.append(f"reused: {', '.join(reused)}")
        lines.append(
            f"{summary.rows_read:,} rows read, {summary.rows_filtered:,} filtered, "
            f"{summary.rows_rejected:,} rejected, in {summary.seconds:.1f} s"
        )
    return "\n".join(lines)
