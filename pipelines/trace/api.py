"""`recordmill.trace`."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from recordmill.errors import ConfigError
from recordmill.pipelines.api import resolved_config
from recordmill.pipelines.config.loading import ConfigSource
from recordmill.pipelines.frame_inputs import with_frames
from recordmill.pipelines.settings import Settings
from recordmill.pipelines.trace.backward import MOST_ROWS
from recordmill.pipelines.trace.datasets import origins
from recordmill.pipelines.trace.forward import fates

if TYPE_CHECKING:
    from recordmill.pipelines.fluent.values import Job


def trace(
    target: ConfigSource | Job,
    *,
    where: str | None = None,
    source: str | None = None,
    row: int | Iterable[int] | None = None,
    config: ConfigSource | Job | None = None,
    params: Mapping[str, Any] | None = None,
    seed: int | None = None,
    limit: int = MOST_ROWS,
    workers: int | None = None,
    staging: str | os.PathLike[str] | None = None,
) -> list[dict[str, Any]]:
    """Follows rows through a job, by running again what that takes. It publishes nothing.

    With `where`, `target` is a config or a `Job`. For each row of a `source` that meets that SQL
    condition, a dict says where it is written, or which step drops it and why.

    With `row`, `target` is a dataset's folder. A dict names each source row of that row or rows.
    `config` is the job that wrote it, where the dataset's own copy will not do.

    At most `limit` source rows are given for a condition, or for a row.
    """
    settings = Settings(workers=workers, staging=staging)
    if (where is None) == (row is None):
        raise ConfigError("give either `where` with a config, or `row` with a dataset.")
    if (config if row is None else source) is not None:
        raise ConfigError("`source` goes with `where`, and `config` with `row`.")
    with contextlib.ExitStack() as stack:
        pipeline = None
        if (job := target if row is None else config) is not None:
            resolved, frames = resolved_config(job, params)
            pipeline = resolved.with_settings(seed=seed).pipeline()
            pipeline = stack.enter_context(with_frames(pipeline, frames, staging))
        if row is None:
            assert pipeline and where is not None
            traced = fates(pipeline, where, source, settings, limit)
        else:
            if not isinstance(target, str | os.PathLike):
                raise ConfigError("needs a dataset's folder. Give the job as `config`.", key="row")
            rows = (
                list(map(operator.index, row))
                if isinstance(row, Iterable)
                else [operator.index(row)]
            )
            traced = origins(os.fspath(target), rows, pipeline, settings, limit)
    for message in traced.warnings:
        warnings.warn(message, stacklevel=2)
    return traced.rows
