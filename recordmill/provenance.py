"""What a commit records of how its rows were made, so that a later run can tell what it repeats."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

Bounds = dict[str, tuple[float | None, float | None]]


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """Stored in manifests and beside tables."""

    recordmill: str
    """The version that ran."""
    job: str
    """A hash of the config and its inputs. With the rest that makes a job stale, it is the
    fingerprint."""
    code: str = ""
    """A hash of what the user's functions import, and of the secrets that they are given."""
    revisions: dict[str, int] = field(default_factory=dict)
    """Of the steps, where it is not 1."""
    config: str = ""
    """The config's file name, if it has one."""
    params: dict[str, str] = field(default_factory=dict)
    """A hash of each parameter that may shape the rows."""
    recipe: str
    """A hash of the readers and the steps."""
    steps: str
    """The same, whichever files are read."""
    bounds: Bounds = field(default_factory=dict)
    """Of an append: the ranges that its filters let through."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The version of each input that rows come from. Links are followed."""
    lookups: dict[str, str] = field(default_factory=dict)
    """And of those that are only looked at, as by a join or a fit."""
    rewrite: str = ""
    """If it read this very output: a hash of the steps, the code and the other inputs."""
    earlier_rewrites: list[str] = field(default_factory=list)
    """Those that the rows had been through before."""
    incremental: bool = False
    trial: int | None = None
    """The limit of a trial."""
    allowed_leaks: dict[str, list[str]] = field(default_factory=dict)
    """The `allow_leak` of each step that has one."""
    resolved: dict[str, Any] | None = None
    """In a manifest: the config's `seed` and `steps`, less outputs' paths and secrets, and as
    `writer` the node that wrote these rows."""

    @property
    def rewrites(self) -> frozenset[str]:
        return frozenset(filter(None, [*self.earlier_rewrites, self.rewrite]))

    def is_job(self, other: Provenance) -> bool:
        """Whether the two differ at most in the revisions, or in what a check compares with."""
        same_files = bool(self.rewrite) or self.inputs.keys() == other.inputs.keys()
        return (self.job, self.code) == (other.job, other.code) and same_files
