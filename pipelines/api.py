"""`recordmill.run`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from recordmill.errors import ConfigError
from recordmill.pipelines.config.loading import ConfigSource, resolve_config
from recordmill.pipelines.config.resolved import Config, TopKeys
from recordmill.pipelines.driver import run_pipeline
from recordmill.pipelines.frame_inputs import with_frames
from recordmill.pipelines.settings import Settings, names
from recordmill.pipelines.summary import Summary

if TYPE_CHECKING:
    from recordmill.pipelines.fluent.values import Job


class RunOptions(TopKeys, total=False):
    """The keywords of `run`, for `Job.run`."""

    workers: int | None
    memory: int | float | str | None
    overwrite: bool
    staging: str | os.PathLike[str] | None
    limit: int | None
    beam_options: Sequence[str]
    force: bool
    discard: Sequence[str]
    cache: str | os.PathLike[str] | None
    cache_bytes: int | float | str | None


def run(
    config: ConfigSource | Job | Sequence[Job],
    params: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    memory: int | float | str | None = None,
    overwrite: bool = False,
    staging: str | os.PathLike[str] | None = None,
    limit: int | None = None,
    beam_options: Sequence[str] = (),
    force: bool = False,
    inputs: Mapping[str, Any] | None = None,
    discard: Sequence[str] = (),
    cache: str | os.PathLike[str] | None = None,
    cache_bytes: int | float | str | None = None,
    seed: int | None = None,
    incremental: bool | None = None,
    if_changed: Literal["error", "add"] | None = None,
    store_config: bool | None = None,
) -> Summary:
    """Runs a YAML file, a ready-made config's name, a config as a dict, or jobs made in Python.

    Several jobs share the steps that they have in common, and are committed together.

    `workers` is how many tasks run at once, by default one for each core. `memory` is the budget
    of the whole run, in bytes or as in "4GB". `staging` is where rows are spilled, by default
    inside the first output. `limit` reads only that many rows of each source, as a trial.
    `beam_options` are Beam's own flags, such as `--runner=DaskRunner`.
    `force` rebuilds outputs that are up to date. `inputs` has the frame of each `read_frame` step.
    `discard` names outputs or partitions whose rows may go, though the run cannot make them again.
    `cache` is a folder in which results are kept for later runs, up to `cache_bytes`.
    `seed`, `incremental`, `if_changed` and `store_config` set the config's keys of those names.
    """
    settings = Settings(
        workers,
        overwrite,
        staging,
        limit,
        beam_options,
        force,
        names(discard),
        memory=memory,
        cache=cache,
        cache_bytes=cache_bytes,
    )
    resolved, frames = resolved_config(config, params)
    resolved = resolved.with_settings(
        seed=seed, incremental=incremental, if_changed=if_changed, store_config=store_config
    )
    with with_frames(resolved.pipeline(), {**frames, **(inputs or {})}, staging) as loaded:
        return run_pipeline(loaded, settings)


def resolved_config(
    config: Any, params: Mapping[str, Any] | None
) -> tuple[Config, Mapping[str, Any]]:
    """With the frames that it reads, by step."""
    if isinstance(config, str | os.PathLike | Mapping):
        return resolve_config(config, params), {}
    from recordmill.pipelines.fluent.calls import Listed
    from recordmill.pipelines.fluent.values import Job

    jobs = list(config) if isinstance(config, list | tuple) else [config]
    if not (jobs and all(isinstance(job, Job) for job in jobs)):
        raise ConfigError("give a config, or the jobs that `write_parquet` and its like return.")
    if params:
        raise ConfigError("only a config has parameters.", key="params")
    listed = Listed([call for job in jobs for call in job.writes])
    return listed.config(), listed.frames
