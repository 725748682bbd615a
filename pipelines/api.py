"""`recordmill.run`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from recordmill.pipelines.config.loading import ConfigSource, load_config
from recordmill.pipelines.driver import run_pipeline
from recordmill.pipelines.frame_inputs import with_frames
from recordmill.pipelines.settings import Settings, names
from recordmill.pipelines.summary import Summary


def run(
    config: ConfigSource,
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
) -> Summary:
    """Runs a config: a YAML file, the name of a ready-made one, or the same as a dict.

    `workers` is how many tasks run at once, by default one for each core. `memory` is the budget
    of the whole run, in bytes or as in "4GB". `staging` is where rows are spilled, by default
    inside the first output. `limit` reads only that many rows of each source, as a trial.
    `beam_options` are Beam's own flags, such as `--runner=DaskRunner`.
    `force` rebuilds outputs that are up to date. `inputs` has the frame of each `read_frame` step.
    `discard` names outputs or partitions whose rows may go, though the run cannot make them again.
    """
    settings = Settings(
        workers, overwrite, staging, limit, beam_options, force, names(discard), memory=memory
    )
    with with_frames(load_config(config, params), inputs or {}, staging) as loaded:
        return run_pipeline(loaded, settings)
