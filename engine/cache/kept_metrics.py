"""What the steps above an entry counted, warned of and rejected, so that a hit can say the same."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordmill.engine.runtime.metrics import Metrics
from recordmill.engine.runtime.task import Task
from recordmill.io_connectors import storage


@dataclass(frozen=True)
class Names:
    """What a plan calls the steps above an entry. Another plan may call them otherwise."""

    labels: Sequence[str]
    splits: Sequence[int] = ()
    """Of an entry for some splits: their numbers in the source, which is the first step."""


def kept(metrics: Metrics, names: Names) -> dict[str, Any]:
    """As JSON values. `unkept` has the steps with a fact that JSON cannot hold."""
    facts = {key: fact for key, fact in metrics.facts.items() if _is_json(fact)}
    rejects = {key: storage.read_bytes(path).decode() for key, path in metrics.rejects.items()}
    tables: dict[str, Mapping[Any, Any]] = {
        "counts": metrics.counts,
        "warnings": metrics.warnings,
        "facts": facts,
        "rejects": rejects,
    }
    return {
        **{kind: [[*key, value] for key, value in table.items()] for kind, table in tables.items()},
        "labels": list(names.labels),
        "splits": list(names.splits),
        "unkept": sorted({label for label, _ in metrics.facts.keys() - facts.keys()}),
    }


def _is_json(fact: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(fact)) == fact)
    except (TypeError, ValueError):
        return False


def unkept_labels(stored: dict[str, Any], names: Names) -> set[str]:
    labels = dict(zip(stored["labels"], names.labels, strict=True))
    return {labels[label] for label in stored["unkept"]}


def replay(stored: dict[str, Any], names: Names, task: Task) -> None:
    labels = dict(zip(stored["labels"], names.labels, strict=True))
    splits = dict(zip(stored["splits"], names.splits, strict=True))

    def renamed(text: str) -> str:
        return re.sub(r"(?<=step ')[^']+", lambda name: labels.get(name[0], name[0]), text)

    metrics = task.metrics
    for label, kind, count in stored["counts"]:
        metrics.counts[labels.get(label, label), kind] += count
    for label, message, count in stored["warnings"]:
        metrics.warnings[labels.get(label, label), renamed(message)] += count
    for label, key, fact in stored["facts"]:
        metrics.facts[labels.get(label, label), key] = fact
    for label, part, text in stored["rejects"]:
        path = task.staging_area.file(f"rejects-{uuid.uuid4().hex}")
        storage.write_bytes(path, renamed(text).encode())
        is_split = splits and label == stored["labels"][0]
        metrics.rejects[labels.get(label, label), splits[part] if is_split else part] = path
