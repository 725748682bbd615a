"""The names of entries: hashes of all that decides an operator's batches, and of nothing else.

That is the logical facts of its step, and the physical plan above it. Steps' names, outputs' paths,
the workers and the runner are left out.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.metadata
import os
import platform
import re
import sys
from typing import Any

from recordmill import resources
from recordmill.engine.compute.hashing import digest
from recordmill.engine.logical.fingerprints import code_of, source_options
from recordmill.engine.logical.plan import LogicalNode
from recordmill.engine.logical.provenance import linked_files, revision
from recordmill.engine.physical.endpoints import Scan
from recordmill.engine.physical.plan import PhysicalNode, PhysicalPlan, walk
from recordmill.engine.physical.row_ids import row_ids
from recordmill.engine.user_code.fingerprint import defining_file
from recordmill.io_connectors.datasets.dependencies import real_names, version_of_data
from recordmill.io_connectors.datasets.file_source import FileSplit
from recordmill.io_connectors.datasets.repeats import is_told
from recordmill.version import VERSION

_FORMAT = 1
FILES, PLAN = "files", "plan"


class Keys:
    def __init__(self, plan: PhysicalPlan) -> None:
        self._plan, logical = plan, plan.logical
        self.aspects: dict[str, dict[str, str]] = {}
        """By step, a hash of each thing of its own that shapes its result."""
        self.doubts: dict[str, str] = {}
        """By step, why neither its result nor any below it can be reused."""
        self._of_step: dict[str, str] = {}
        for node in (node for node in logical.nodes if not node.is_sink):
            self.aspects[node.name] = self._aspects(node)
            above = [(self._of_step[port.step], port.part) for port in node.inputs]
            self._of_step[node.name] = digest(self.aspects[node.name], above, node.parts_seen)
            doubts = (_doubt(node), *(self.doubts.get(port.step) for port in node.inputs))
            if doubt := next(filter(None, doubts), None):
                self.doubts[node.name] = doubt
        self.whole: dict[PhysicalNode, str] = {}
        for op in (op for op in walk(plan.roots) if op.label in self._of_step):
            sizes = op.size, op.partition_bytes
            splits = self.of_splits(op) if isinstance(op.operator, Scan) else ()
            inputs = [self.whole.get(input) for input in op.inputs]
            self.whole[op] = digest(self._of_step[op.label], _shape(op), sizes, splits, inputs)

    def of_rows(self, op: PhysicalNode) -> str:
        """Of what an operator does to a row, whichever files there are."""
        aspects = {kind: one for kind, one in self.aspects[op.label].items() if kind != FILES}
        return digest(aspects, _shape(op), list(map(self.of_rows, op.inputs)))

    def of_step(self, name: str) -> str:
        return self._of_step[name]

    @functools.cache  # noqa: B019
    def of_splits(self, op: PhysicalNode) -> dict[int, str]:
        """By number, a hash of each split that is read."""
        scan = op.operator
        assert isinstance(scan, Scan)
        splits, inputs = scan.plan.splits, scan.plan.inputs
        own = [
            s.input.name if isinstance(s, FileSplit) and s.is_within_file else "" for s in splits
        ]
        real = dict(zip(inputs, real_names(inputs), strict=True))
        others = digest([(real[name], inputs[name]) for name in sorted(inputs.keys() - set(own))])
        whole = self.aspects[op.label][FILES]
        ids = (
            one if isinstance(one, int) else one.tolist() for one in row_ids(scan.source, splits)
        )
        return {
            number: digest(_spelt(split), first_ids, real.get(name), others if name else whole)
            for number, (split, name, first_ids) in enumerate(zip(splits, own, ids, strict=True))
            if number not in scan.skipped
        }

    def _aspects(self, node: LogicalNode) -> dict[str, str]:
        pipeline, is_ours = self._plan.logical.pipeline, _is_ours(node)
        code = [code_of([node]), None if is_ours else defining_file(type(node.spec))]
        facts: dict[str, Any] = {
            "code": code,
            "libraries": [_FORMAT, revision(node), _versions(of_all=code != ["", None])],
            "seed": pipeline.seed if node.name in self._plan.seeded else None,
            "settings": [pipeline.trial_rows, repr(resources.sizes())],
        }
        if node.is_source:
            name, options = source_options(node.spec)
            inputs = node.scan.plan.inputs
            facts["options"] = name, {key: options[key] for key in options if key != "path"}
            facts[FILES] = real_names(inputs), list(inputs.values())
        else:
            data = [version or version_of_data(path) for path, version in node.fingerprint.data]
            data += self._plan.effects.consulted_by([node.name])
            facts["options"], facts["data"] = node.fingerprint.options, [data, linked_files(node)]
        return {kind: digest(fact) for kind, fact in facts.items()}

    def plan_of(self, label: str) -> str:
        """A hash of a step's operators, to tell why it runs again."""
        return digest([_shape(op) for op in self.whole if op.label == label])


def _is_ours(node: LogicalNode) -> bool:
    return type(node.spec).__module__.startswith("recordmill.")


def _doubt(node: LogicalNode) -> str | None:
    if node.cache is False:
        return f"'{node.label}' has `cache: false`"
    if node.is_step:
        return node.fingerprint.doubt and f"'{node.label}' is in doubt: {node.fingerprint.doubt}"
    inputs = node.scan.plan.inputs
    if node.scan.plan.splits and not (inputs and all(map(_is_a_version, inputs.values()))):
        return f"nothing tells whether the input of '{node.label}' has changed"
    return None


def _is_a_version(text: str) -> bool:
    return is_told(text) and not text.startswith("unversioned ")


def _shape(op: PhysicalNode) -> Any:
    operator: Any = op.operator
    fields = {field.name: getattr(operator, field.name) for field in dataclasses.fields(operator)}
    traits = {name: value for name, value in fields.items() if isinstance(value, int)}
    kind = "scan" if isinstance(operator, Scan) else str(operator)
    return [op.name.rpartition("/")[2], kind, traits, op.schema.serialize().hex().decode()]


def _spelt(value: Any) -> Any:
    """JSON values that are equal in every process, as the `repr` of a set is not."""
    if dataclasses.is_dataclass(value):
        return [_spelt(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return [[_spelt(key), _spelt(item)] for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return list(map(_spelt, value))
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _versions(of_all: bool) -> list[str]:
    """Of the libraries that recordmill may use or, for the user's code, of all there are."""
    installed = set()
    for folder in sys.path:
        with contextlib.suppress(OSError):
            installed |= {name for name in os.listdir(folder or ".") if name.endswith(".dist-info")}
    used = (n for n in installed if of_all or _normal(n.partition("-")[0]) in _requirements())
    return [VERSION, platform.python_version(), platform.machine(), *sorted(used)]


@functools.cache
def _requirements() -> set[str]:
    lines = importlib.metadata.requires("recordmill") or ()
    return {_normal(re.split(r"[^\w.-]", line, maxsplit=1)[0]) for line in lines}


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
