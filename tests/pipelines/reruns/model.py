"""What an output must hold after a run, in plain Python. It knows where each row came from."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Row(NamedTuple):
    id: int
    day: int
    tag: str
    file: str
    version: int


@dataclass(frozen=True)
class Request:
    files: dict
    """The version of each file that the run reads."""
    path: str
    excluded: str
    rows: frozenset
    overwrite: bool
    force: bool
    discard: bool

    @property
    def job(self):
        return self.files, self.path, self.excluded


@dataclass(frozen=True)
class State:
    rows: frozenset = frozenset()
    last: Request | None = None
    taken: dict = field(default_factory=dict)
    """By file, the request that added it."""
    by_day: dict = field(default_factory=dict)
    """By partition, the request that filled it."""


STOP = None


def whole(state, request):
    """Each of these gives the states that a run may leave. `STOP` is a refusal."""
    is_allowed = request.overwrite or request.discard
    if state.last and state.last.job != request.job and not is_allowed:
        return [STOP]
    return [State(request.rows, request)]


def overwritten(state, request):
    return [State(request.rows, request)]


def _added(state, request):
    new = {name: request for name in request.files if name not in state.taken}
    rows = state.rows | {row for row in request.rows if row.file in new}
    return State(rows, request if new else state.last, state.taken | new)


def _has_changed(state, request):
    earlier = {name: state.taken[name] for name in request.files.keys() & state.taken}
    return any(
        (old.files[name], old.excluded) != (request.files[name], request.excluded)
        for name, old in earlier.items()
    )


def incremental(state, request):
    if state.last is None:
        return [_added(state, request)]
    is_same_config = state.last.job[1:] == request.job[1:]
    if is_same_config and not (request.overwrite or request.force):
        return [STOP if _has_changed(state, request) else _added(state, request)]
    rebuilt = _added(State(), request)
    if request.discard:
        return [rebuilt]
    if not (is_same_config or request.overwrite):
        return [STOP]
    if state.taken.keys() <= request.files.keys():
        return [rebuilt]
    return [STOP] if state.rows else [STOP, rebuilt]


def appended(state, request):
    if _has_changed(state, request) or (
        request.force and request.files.keys() <= state.taken.keys()
    ):
        return [STOP]
    return [_added(state, request)]


def partitions(state, request, may_overwrite=None):
    filled = {row.day for row in request.rows}
    others = {day for day, old in state.by_day.items() if old.job != request.job}
    if filled & others and not (may_overwrite or request.overwrite or request.discard):
        return [STOP]
    results = [replace(state, by_day={d: r for d, r in state.by_day.items() if d not in filled})]
    is_doubtful = False
    for day in state.by_day.keys() - filled:
        old, rows = state.by_day[day], [row for row in state.rows if row.day == day]
        could_remake = all(request.files.get(row.file) == row.version for row in rows)
        shares_a_day = any(state.by_day.get(other) is old for other in filled)
        is_stale = shares_a_day and old.files.items() <= request.files.items()
        without = [
            replace(s, by_day={d: r for d, r in s.by_day.items() if d != day}) for s in results
        ]
        if is_stale:
            results = without
        else:
            is_doubtful = True
            results += without if could_remake or request.discard else []
    states = [
        State(
            frozenset(row for row in state.rows if row.day in result.by_day) | request.rows,
            request,
            by_day=result.by_day | dict.fromkeys(filled, request),
        )
        for result in results
    ]
    # A few rows that would take the place of many may be late ones of another day.
    has_strays = bool(filled & others and filled - others)
    return states + [STOP] * ((is_doubtful or has_strays) and not request.discard)


def table_partitions(state, request):
    return partitions(state, request, may_overwrite=True)
