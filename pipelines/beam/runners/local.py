"""Running on this machine."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from apache_beam.options.pipeline_options import DirectOptions

from recordmill import resources
from recordmill.engine.runtime.placement import Processes
from recordmill.engine.runtime.stages import Stages
from recordmill.pipelines.beam.local_lowering import LocalLowering
from recordmill.pipelines.beam.lowering import Lowering
from recordmill.pipelines.beam.runners.base import Runner, parsed
from recordmill.resources import Resources

_FORCED_BY_MODE = {"multi_processing": Processes.ALL, "multi_threading": Processes.NONE}


class LocalRunner(Runner):
    """Beam's FnApiRunner in this process, with our scheduler for the tasks.

    Beam's DirectRunner would download Prism where it can, and so differ from machine to machine.
    Beam's running modes, which open ports, are not used. Their flag forces our threads or our
    processes instead.
    """

    is_local = True

    def __init__(self, flags: Sequence[str], workers: int | None) -> None:
        given = parsed([f"--direct_num_workers={workers or 0}", *flags], DirectOptions)
        self._workers: int = given.direct_num_workers
        self._forced = _FORCED_BY_MODE.get(given.direct_running_mode)
        super().__init__([*flags, "--direct_running_mode=in_memory"])

    def resources(self) -> Resources:
        current = resources.current()
        return dataclasses.replace(current, workers=self._workers or current.workers)

    def new_lowering(self, stages: Stages) -> Lowering:
        return LocalLowering(stages, self._forced)

    def beam_runner(self) -> Any:
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner, fn_runner

        logging.getLogger(fn_runner.__name__).addFilter(_not_about_running_mode)
        return FnApiRunner()


def _not_about_running_mode(record: logging.LogRecord) -> bool:
    # Beam warns that threads gain nothing, which holds only for code that keeps the GIL.
    return "direct_running_mode" not in str(record.msg)
