"""The ready-made configs as their comments describe them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from recordmill.errors import ConfigError, suggestion
from recordmill.pipelines.config.loading import ready_made

_PARAMS = re.compile(r"^params:\n((?:  .*\n)+)", re.MULTILINE)
_PARAM = re.compile(r"  (\w+): (.*?)  +# (.*)")
# A longer line does not push the comments of all the others to the right.
_ALIGNED_WIDTH = 32


class Param(NamedTuple):
    name: str
    default: str
    """As YAML."""
    meaning: str


@dataclass(frozen=True)
class Job:
    name: str
    text: str

    @property
    def description(self) -> list[str]:
        """The lines of the comment at the top. The first says what the job does."""
        return [line.removeprefix("# ") for line in _PARAMS.split(self.text)[0].splitlines()]

    @property
    def extra(self) -> str | None:
        match = re.search(r"^# Needs the extra `([\w-]+)`", self.text, re.MULTILINE)
        return match[1] if match else None

    @property
    def params(self) -> list[Param]:
        return [Param(*parts) for parts in _PARAM.findall(_PARAMS.split(self.text)[1])]

    def with_defaults(self, values: Mapping[str, str | float]) -> Job:
        """A default that is replaced stays in the comment, so that it can be put back."""
        lines = {}
        for name, default, meaning in self.params:
            was = f" Usually {default}." if name in values and default != "null" else ""
            lines[f"  {name}: {values.get(name, default)}"] = meaning + was
        width = max((len(line) for line in lines if len(line) <= _ALIGNED_WIDTH), default=0)
        block = "".join(f"{line:<{width}}  # {meaning}\n" for line, meaning in lines.items())
        head, _, steps = _PARAMS.split(self.text)
        return Job(self.name, f"{head}params:\n{block}{steps}")


def all_jobs() -> list[Job]:
    return [Job(name, file.read_text("utf-8")) for name, file in ready_made().items()]


def find_job(name: str) -> Job:
    jobs = {job.name: job for job in all_jobs()}
    if (bare := name.removesuffix(".yaml")) not in jobs:
        raise ConfigError(f"there is no ready-made job '{name}'. {suggestion(bare, jobs)}")
    return jobs[bare]
