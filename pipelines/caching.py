"""A run's use of its cache: looking entries up, getting over lost ones, and tidying afterwards."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

from recordmill.engine.cache import entries
from recordmill.engine.cache.folder import CacheFolder
from recordmill.engine.cache.keys import Keys
from recordmill.engine.cache.outlook import Aspects, Outlook, aspects_of, outlook_of
from recordmill.engine.cache.reuse import CachedPlan, with_cache
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.physical.plan import PhysicalPlan
from recordmill.errors import ConfigError, LostEntryError, StorageError
from recordmill.io_connectors import storage
from recordmill.options import absolute
from recordmill.pipelines.settings import Settings, byte_count
from recordmill.sink_protocols import folder_of


class Caching:
    """`rewrite` each attempt's plan, `recover` from a lost entry, and `tidy` at the end."""

    def __init__(self, settings: Settings) -> None:
        most = settings.cache_bytes
        self._cache = CacheFolder(
            absolute(settings.cache or ""),
            None if most is None else byte_count(most, "cache_bytes"),
        )
        self._cached: CachedPlan | None = None
        self._losses = 0
        self.outlooks: dict[str, Outlook] = {}

    def look_up(self, plan: PhysicalPlan) -> PhysicalPlan:
        """The plan that uses the cache. It changes nothing there."""
        self._require_apart(plan)
        # Entries that go again and again are another run's to remove, or beyond the workers' reach.
        names = self._cache.names() if self._losses < 2 else set()
        self._cached = with_cache(plan, self._cache, names)
        self.outlooks = outlook_of(self._cached, self._earlier(plan))
        return self._cached.plan

    def rewrite(self, plan: PhysicalPlan) -> PhysicalPlan:
        """The same, for a plan that will run."""
        rewritten = self.look_up(plan)
        assert self._cached
        self._cache.make()
        self._cache.touch(self._cached.used)
        return rewritten

    def recover(self) -> None:
        """Removes every damaged entry that the plan used, so that one new attempt is enough."""
        assert self._cached
        self._losses += 1
        for path in map(self._cache.path, self._cached.used):
            if not entries.is_sound(path):
                with contextlib.suppress(StorageError):
                    storage.remove(path)

    def tidy(self) -> None:
        if self._cached:
            entries.write_entry(
                self._note(self._cached.original), {"steps": aspects_of(self._cached)}
            )
            self._cache.trim()

    def wrong_guesses(self, plan: PhysicalPlan) -> list[LogicalNode]:
        """The sources whose guessed plans an earlier run found wrong, and so has no entries for."""
        marks = self._marks(plan, [node for node in plan.logical.sources if node.scan.plan.guessed])
        return [node for node, path in marks.items() if storage.exists(path)]

    def note_wrong_guesses(self, plan: PhysicalPlan, sources: Sequence[LogicalNode]) -> None:
        for path in self._marks(plan, sources).values():
            entries.write_entry(path, {})

    def _marks(self, plan: PhysicalPlan, sources: Sequence[LogicalNode]) -> dict[LogicalNode, str]:
        keys = Keys(plan) if sources else None
        return {n: self._cache.path(digest("guess", keys.of_step(n.name))) for n in sources if keys}

    def _note(self, plan: PhysicalPlan) -> str:
        places = (getattr(node.spec, "path", None) for node in plan.logical.sources[:1])
        return self._cache.path(digest("last run", plan.logical.pipeline.name, *places))

    def _earlier(self, plan: PhysicalPlan) -> Aspects | None:
        with contextlib.suppress(LostEntryError):
            return entries.read_footer(self._note(plan))["steps"]
        return None

    def _require_apart(self, plan: PhysicalPlan) -> None:
        def real(path: str) -> str:
            return f"{os.path.realpath(path) if storage.is_local(path) else path}/"

        for folder in filter(None, (folder_of(node.spec) for node in plan.logical.sinks)):
            if real(self._cache.root).startswith(real(folder)):
                reason = (
                    f"lies in the output {storage.display(folder)}. Choose a folder of its own."
                )
                raise ConfigError(reason, key="cache")
