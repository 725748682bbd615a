"""Whether a run that adds rows would add some that an earlier one has."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping

from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.own_outputs import SHARD_NAME
from recordmill.provenance import Provenance

# Our shards and Spark's get new names whenever their dataset is written again.
_SHARD = re.compile(SHARD_NAME.pattern + r"|part-\d{5,}-[0-9a-f-]{36}")


def is_told(version: str) -> bool:
    """Whether the version tells more than the file's size. Some web servers give only that."""
    return not re.fullmatch(r"\w+:", version)


def is_file(input: str) -> bool:
    return (input.startswith("/") or "://" in input) and " #" not in input


def is_gone(input: str) -> bool:
    # A signed URL is recorded without its signature.
    return is_file(input) and not (storage.is_on_web(input) or storage.exists(input))


def changed(olds: Iterable[Provenance], new: Provenance) -> set[str]:
    return {
        name
        for old in olds
        for name, version in old.inputs.items()
        if name in new.inputs and (new.inputs[name] != version or not is_told(version))
    }


def renamed(taken: Mapping[str, str], inputs: Mapping[str, str]) -> tuple[str, str] | None:
    """A new input that may hold the rows of a taken one which is gone, and that one."""

    def likeness(name: str, version: str) -> list[str]:
        is_shard = _SHARD.match(storage.name_of(name))
        return [version] * is_told(version) + [storage.parent_of(name)] * bool(is_shard)

    new = {
        sign: name
        for name, version in inputs.items()
        if name not in taken and is_file(name)
        for sign in likeness(name, version)
    }
    children = functools.cache(storage.children)
    for name in sorted(taken.keys() - inputs.keys()) if new else ():
        for sign in new.keys() & likeness(name, taken[name]):
            is_listed = is_file(name) and not storage.is_on_web(name)
            if is_listed and storage.name_of(name) not in children(storage.parent_of(name)):
                return new[sign], name
    return None


def may_share_rows(old: Provenance, new: Provenance) -> bool:
    """Whether both runs read one input, with filters that may let the same row through."""
    return not old.inputs.keys().isdisjoint(new.inputs) and not are_apart(old, new)


def are_apart(old: Provenance, new: Provenance) -> bool:
    """Whether their filters provably let no row through both."""
    pairs = ((old.bounds[key], new.bounds[key]) for key in old.bounds.keys() & new.bounds)
    return any(
        below is not None and above is not None and below < above
        for first, other in pairs
        for below, above in ((first[1], other[0]), (other[1], first[0]))
    )
