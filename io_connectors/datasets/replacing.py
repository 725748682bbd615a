"""What a run may replace. This one rule serves folders, partitions and tables.

A writer's options say where it writes: the whole output, the partitions that it fills, or after
what is there. No flag widens that. Rows elsewhere go only if the run reads their inputs again, so
that it could make them again, or if the user discards them by name.
"""

from __future__ import annotations

import dataclasses
import functools
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from recordmill.contracts import Holding, Run
from recordmill.errors import OutputConflictError
from recordmill.io_connectors.datasets import repeats
from recordmill.options import absolute
from recordmill.provenance import Provenance

Unfilled = Literal["keep", "discard"]
OVERWRITE_ADVICE = "Choose another path, or use --overwrite or `if_exists: overwrite`."
_APPEND_ADVICE = (
    "Read only what is new, or replace the rows with `mode: overwrite` or `overwrite_partitions`. "
    "If they are other rows now, set `repeated_inputs: append`."
)
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Replacing:
    """One run, and what its output holds. Each method raises if the run must stop."""

    destination: str
    run: Run
    holdings: Sequence[Holding]
    may_overwrite: bool
    """Whether it may replace other data in the place where it writes."""

    def everything(self) -> None:
        """Raises unless the run may replace the whole dataset."""
        others = [holding for holding in self._real() if not self.is_own(holding)]
        self._require_no_trial(others)
        lost = [holding for holding in others if self._is_history(holding)]
        lost = [holding for holding in lost if not self._could_remake(holding)]
        if lost and not self.discards():
            raise OutputConflictError(
                f"this run would replace all {sum(map(Holding.rows, self.holdings)):,} row(s) of "
                f"{self.destination}, and cannot make them all again: {self._whence(lost)}. Write "
                f"elsewhere, or give those rows up with {self.discard_flag()}."
            )
        if others and not (self.may_overwrite or self.discards()):
            if self.run.recipe:
                raise OutputConflictError(
                    f"{self.destination} already holds a dataset made from another config, or "
                    "with another fitted file. Choose another path, or rebuild it with --overwrite."
                )
            raise self._taken("a dataset made from another config or input")

    def partitions(
        self, filled: Mapping[str, int], keys: Sequence[str], unfilled: Unfilled | None
    ) -> set[str]:
        """For a run with so many rows for each of these partitions: the others that go too."""
        others = [holding for holding in self._real() if not self.is_own(holding)]
        self._require_no_trial(others)
        taken = {name for holding in others for name in holding.files}
        refused = [name for name in sorted(taken & filled.keys()) if not self.discards(name)]
        if refused and not self.may_overwrite:
            raise self._taken(f"{listed(refused)}, made from another config or input")
        adds = not filled.keys() <= taken
        for holding in others:
            self._require_no_loss_within(holding, filled, adds, unfilled)
        removed = set() if self.discards() else set(filter(self.discards, taken - filled.keys()))
        doubtful = set()
        for holding in self.holdings:
            left = holding.files.keys() - filled.keys()
            if _is_trial(holding) or (self.is_own(holding) and not self._in_place):
                removed |= left
            elif left and unfilled != "keep":
                stale, is_certain = self._no_longer_filled(holding, left, filled, keys)
                removed |= stale
                if not (is_certain or unfilled):
                    doubtful |= {name for name in stale if not self.discards(name)}
        if doubtful:
            rows = sum(holding.rows(doubtful & holding.files.keys()) for holding in self.holdings)
            raise OutputConflictError(
                f"{self.destination} has {rows:,} row(s) in the partition(s) {listed(doubtful)}, "
                "made from input that this run reads again, but it has no row for them. They may "
                "be out of date, or history to keep. Set `unfilled_partitions` to `discard` or "
                f"`keep` on the writer, or drop them this once with {self.discard_flag(doubtful)}."
            )
        return removed

    def nothing(self, allows_repeats: bool) -> list[Holding]:
        """For a run that appends: the commits that have all its rows already, if any do."""
        own_holdings = [holding for holding in self.holdings if self.is_own(holding)]
        if own_holdings and self.knows_its_inputs:
            return own_holdings
        if allows_repeats or (new := self.run.provenance) is None:
            return []
        earlier = self.appended_before()
        made = (holding.provenance for holding in self.holdings)
        taken = {
            name: version
            for old in made
            if old and not repeats.are_apart(old, new)
            for name, version in old.inputs.items()
        }
        if pair := repeats.renamed(taken, new.inputs):
            raise OutputConflictError(
                f"{pair[0]} may hold the rows of {pair[1]}, which were already appended to "
                f"{self.destination}, and which is gone. {_APPEND_ADVICE}"
            )
        if not earlier or self.appended_alike().keys() == new.inputs.keys():
            return earlier
        olds = [old for holding in earlier if (old := holding.provenance)]
        repeated = {name for old in olds for name in old.inputs if name in new.inputs}
        if changed := repeats.changed(olds, new):
            cause = f"{listed(changed)} may have changed since"
        elif repeated == self.appended_alike().keys():
            cause = "this job cannot take only the new input"
        else:
            cause = "the steps, or what they look up, have changed since"
        raise OutputConflictError(
            f"rows of {listed(repeated)} were already appended to {self.destination}, and {cause}. "
            f"{_APPEND_ADVICE}"
        )

    def appended_before(self) -> list[Holding]:
        """The commits that may have rows which this run would give again."""
        new = self.run.provenance
        return [
            holding
            for holding in self.holdings
            if new and (old := holding.provenance) and repeats.may_share_rows(old, new)
        ]

    def appended_alike(self) -> dict[str, str]:
        """The inputs whose rows are there just as this run would make them."""
        new = self.run.provenance
        return {
            name: version
            for holding in self.appended_before()
            if new and (old := holding.provenance)
            if (old.steps, old.code, old.lookups) == (new.steps, new.code, new.lookups)
            for name, version in old.inputs.items()
            if new.inputs.get(name) == version and repeats.is_told(version)
        }

    def is_own(self, holding: Holding) -> bool:
        """Whether this very job made it, perhaps before one of its steps was corrected."""
        old, new = holding.provenance, self.run.provenance
        if holding.taken and self._unread(holding):
            # Its fingerprint is that of its last addition.
            return False
        if holding.fingerprint == self.run.fingerprint or new is None:
            return holding.fingerprint == self.run.fingerprint
        return old.is_job(new) if old else holding.fingerprint == new.job

    def partitions_read(self, holding: Holding) -> set[str]:
        """The partitions whose every row is input to this run."""
        read = self.run.footprint.files
        return {
            name
            for name, files in holding.files.items()
            if self._in_place and all(file in read for file, rows in files.items() if rows)
        }

    def rebuilt(self) -> set[str]:
        """The partitions that were made from what this run reads, as far as `plan` can tell."""
        return {
            name
            for holding in self.holdings
            for name in (
                holding.files
                if self.is_own(holding) or self._reads_again(holding)
                else self.partitions_read(holding)
            )
        }

    def recorded(self) -> Provenance | None:
        """The run's provenance, with the rewrites that its rows have been through."""
        read = (holding for holding in self.holdings if self.partitions_read(holding))
        earlier = sorted({rewrite for holding in read for rewrite in holding.rewrites})
        new = self.run.provenance
        return new and dataclasses.replace(new, earlier_rewrites=earlier)

    def discards(self, partition: str = "") -> bool:
        whole = f"{self.destination}/{partition}/"
        return any(
            whole.startswith(f"{named}/")
            for name in self.run.discard
            for named in (name, absolute(name), f"{self.destination}/{name.strip('/')}")
            if f"{named}/".startswith(f"{self.destination}/")
        )

    @property
    def knows_its_inputs(self) -> bool:
        """False if one of them could have changed unseen."""
        return all(map(repeats.is_told, self._inputs.values()))

    @property
    def _in_place(self) -> bool:
        return bool(self.run.provenance and self.run.provenance.rewrite)

    @functools.cached_property
    def _inputs(self) -> dict[str, str]:
        """The run's inputs, both as they were named and with links resolved."""
        return {**self.run.inputs, **(self.run.provenance.inputs if self.run.provenance else {})}

    @functools.cached_property
    def read_in_place(self) -> set[str]:
        return {name for holding in self.holdings for name in self.partitions_read(holding)}

    def _real(self) -> list[Holding]:
        return [holding for holding in self.holdings if not _is_trial(holding)]

    def _require_no_trial(self, others: Sequence[Holding]) -> None:
        if others and self.run.provenance and self.run.provenance.trial and not self.discards():
            raise OutputConflictError(
                f"{self.destination} holds real data, and a trial's few rows must not take its "
                "place. Write the trial elsewhere."
            )

    def _is_history(self, holding: Holding) -> bool:
        """Whether it has come together run by run, or would be rewritten from a part of itself."""
        reads_some = not self.run.footprint.files.isdisjoint(holding.files.get("", ()))
        return bool(holding.taken) or "" not in holding.files or reads_some

    def _could_remake(self, holding: Holding) -> bool:
        is_read = self.partitions_read(holding) == holding.files.keys()
        return is_read or not holding.rows() or self._unread(holding) == []

    def _unread(self, holding: Holding) -> list[str] | None:
        """The inputs of its rows that this run does not have. None if they are not known."""
        old, inputs = holding.provenance, self._inputs
        if holding.taken:
            # A file that has changed is why such a dataset is rebuilt.
            return [name for name in holding.taken if name not in inputs]
        if old is None:
            return None
        return [name for name, version in old.inputs.items() if inputs.get(name) != version]

    def _whence(self, holdings: Sequence[Holding]) -> str:
        names = {name for holding in holdings for name in self._unread(holding) or ()}
        partitions = {name for holding in holdings for name in holding.files} - {""}
        where = f"the partition(s) {listed(partitions)} have rows" if partitions else "some are"
        if not names:
            return f"{where} from input that it is not known to read"
        return f"{where} from {listed(names)}, which it does not read or which has changed"

    def _require_no_loss_within(
        self, holding: Holding, filled: Mapping[str, int], adds: bool, unfilled: Unfilled | None
    ) -> None:
        """A run may have a few rows for a partition that it does not mean to replace."""
        old, new = holding.provenance, self.run.provenance
        if new is None or filled.keys().isdisjoint(holding.files) or self._unread(holding) == []:
            return
        has_lost_inputs = bool(old and old.inputs.keys() - new.inputs.keys())
        has_kept_inputs = bool(old and old.inputs.items() & new.inputs.items())
        if old and has_lost_inputs and has_kept_inputs and old.recipe == new.recipe:
            # The same job, after some of its inputs have expired.
            share = 1.0 if unfilled != "discard" and not repeats.changed([old], new) else 0
        else:
            # A day's input often has a few late rows of the day before.
            share = 0.5 if adds or (has_lost_inputs and len(filled) > 1) else 0
        for name in sorted((holding.files.keys() & filled) - self.partitions_read(holding)):
            if filled[name] < share * holding.rows([name]) and not self.discards(name):
                whence = listed(self._unread(holding) or ["other input"])
                raise OutputConflictError(
                    f"this run has {filled[name]:,} row(s) for {name}, which would replace the "
                    f"{holding.rows([name]):,} that {self.destination} has there, some from "
                    f"{whence}. Read that input too, filter this partition out, or give up the "
                    f"old rows with {self.discard_flag([name])}."
                )

    def _reads_again(self, holding: Holding) -> bool:
        """Whether the run reads all of its inputs that are still there."""
        old, new = holding.provenance, self.run.provenance
        if old is None or new is None:
            return False
        unread = old.inputs.keys() - new.inputs.keys()
        if len(unread) == len(old.inputs) and old.recipe != new.recipe:
            return False
        return all(map(repeats.is_gone, unread))

    def _no_longer_filled(
        self, holding: Holding, left: set[str], filled: Collection[str], keys: Sequence[str]
    ) -> tuple[set[str], bool]:
        """Which of the partitions `left` may be out of date, and whether that is certain."""
        # A job that chooses rows by their partition may well mean to leave the others alone.
        columns = {word for key in keys for word in (key, *re.findall(r"\w+", key))}
        footprint = self.run.footprint
        takes_all = columns.isdisjoint(footprint.selects_by) and not footprint.selects_by_time
        old, new = holding.provenance, self.run.provenance
        if self._in_place:
            read = self.read_in_place
            if not filled or not read.isdisjoint(filled):
                return left & read, takes_all
            # It makes other partitions of those that it reads, or lays out the whole anew.
            is_all = all(name in read for other in self.holdings for name in other.files)
            is_new_layout = is_all and takes_all and not footprint.names_partitions
            return (left if is_new_layout else set()), False
        if old is None or new is None:
            return set(), True
        has_all, is_unchanged = (
            old.inputs.keys() <= new.inputs.keys(),
            not repeats.changed([old], new),
        )
        is_same_job = old.config == new.config and not _params_differ(old, new)
        if len(left) == len(holding.files):
            # With no partition in common, the run may as well be adding some.
            is_told_to = self.may_overwrite or bool(self.run.discard)
            is_edit = bool(new.config) and is_same_job and (is_unchanged or is_told_to)
            may_replace = is_told_to if old.recipe == new.recipe else is_edit
            return (left if has_all and may_replace else set()), False
        has_some = not old.inputs.keys().isdisjoint(new.inputs)
        # Then the rows that it has not made again are those of the inputs that are gone.
        has_expired = has_some and not has_all and is_unchanged and old.recipe == new.recipe
        if has_expired or not self._reads_again(holding):
            return set(), True
        return (
            left,
            has_all and is_unchanged and takes_all and is_same_job and holding.is_as_written,
        )

    def _taken(self, what: str) -> OutputConflictError:
        return OutputConflictError(f"{self.destination} already holds {what}. {OVERWRITE_ADVICE}")

    def discard_flag(self, partitions: Collection[str] = ()) -> str:
        names = sorted(partitions) if 0 < len(partitions) <= _NAMES_SHOWN else [self.destination]
        return " ".join(f"--discard {shlex.quote(name)}" for name in names)


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _is_trial(holding: Holding) -> bool:
    return bool(holding.provenance and holding.provenance.trial)


def _params_differ(old: Provenance, new: Provenance) -> bool:
    return any(old.params.get(name, value) != value for name, value in new.params.items())
