"""`BlockUrls`: drops the rows of listed hosts."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill.batches import distinct
from recordmill.engine.compute.batch import Batch
from recordmill.engine.compute.fields import FieldPath
from recordmill.engine.compute.hashing import key_hash
from recordmill.engine.logical.bound_step import BoundStep, reading
from recordmill.engine.logical.step import KEEPS_SOME, RowFacts, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.runtime.partition import Partition
from recordmill.engine.runtime.task import TaskContext
from recordmill.errors import ConfigError, DataError
from recordmill.options import Location, StepName, require_extra
from recordmill.randomness import Hashes
from recordmill.transforms.rows.dropping import DroppingStep, Verdicts
from recordmill.transforms.text.columns import text_field
from recordmill.transforms.text.hosts import hosts_of, parents_of

_REASON = "blocked_host"
_USUAL_COLUMNS = ("host", "domain", "url", "text")
_COMMENT = r"(?:^\x{feff}?|\s+)#.*"
# What hosts files, ad blockers and wildcards put around a name.
_AROUND = r"^\x{feff}?\s*(?:!.*|\[Adblock.*|(?:[\d.]+|\S*::\S*)\s+|\|\||\*\.)?|\^?/?\s*$"
_SCHEME = "^[a-zA-Z]+://"


@step
class BlockUrls(DroppingStep):
    """Drops each row whose URL's host, or a parent of that host, is on a list."""

    _wire_name = "BlockUrls"

    column: str = "url"
    """The column of URLs. A row with no host stays."""
    against: StepName | None = None
    """The step that gives the hosts. In Python, pass its rows as the second input."""
    against_column: str | None = None
    """Its column of hosts. By default the only string, or `host`, `domain`, `url` or `text`."""
    dropped: Location | None = None
    """A folder for the dropped rows, as Parquet with a column `reason`."""

    def __post_init__(self) -> None:
        require_extra("crawl", "idna")

    @property
    def _rows(self) -> RowFacts:
        return replace(KEEPS_SOME, whole_inputs=(1,))

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        if len(inputs) != 2:
            raise ConfigError("this key is required.", key="against")
        path, listed = text_field(inputs[0], self.column, "column"), self._listed(inputs[1])

        def build(
            _: BuildContext, builder: PlanBuilder, hosts: PlanBuilder
        ) -> dict[str, PlanBuilder]:
            blocked = hosts.broadcast_value(functools.partial(_hashes, listed))

            def judge(verdicts: Verdicts) -> PlanBuilder:
                judging, whole = functools.partial(_judged, path, verdicts), bool(self.dropped)
                return builder.map_batches(
                    judging, verdicts.schema, using=blocked, sees_every_row=whole
                )

            return self._dropping([_REASON], judge, builder)

        return BoundStep(
            schema=self._schemas(inputs[0]),
            reads=[reading([path.column]), reading([listed.column])],
            drop_reason=_REASON,
            build=build,
        )

    def _listed(self, schema: pa.Schema) -> FieldPath:
        texts = [field.name for field in schema if field.type == pa.string()]
        usual = texts if len(texts) == 1 else [name for name in _USUAL_COLUMNS if name in texts]
        if not (name := self.against_column or next(iter(usual), None)):
            reason = f"name the column of hosts, among {', '.join(schema.names)}."
            raise ConfigError(reason, key="against_column")
        return text_field(schema, name, "against_column")


def _hashes(path: FieldPath, entries: Partition, context: TaskContext) -> Hashes:
    hashes, seen = [np.empty(0, np.uint64)], 0
    for rows in entries:
        bare = path.values(rows.data).fill_null("")
        for pattern in (_COMMENT, _AROUND):
            bare = pc.replace_substring_regex(bare, pattern, "")
        words = pc.utf8_split_whitespace(bare)
        names = pc.replace_substring_regex(words.flatten(), _SCHEME, "")
        # To block all of a site for one of its pages would drop far too much.
        if (first := pc.index(pc.match_substring_regex(names, "[/*,;?#^|$]"), True).as_py()) >= 0:
            number = seen + pc.list_parent_indices(words)[first].as_py() + 1
            raise DataError(
                f"step '{context.label}': entry {number:,} of `against` is more than a host. It "
                "blocks whole hosts, so `filter` out paths and patterns, or cut them with `derive`."
            )
        hosts = hosts_of(names)
        hosts = hosts.filter(pc.not_equal(hosts, ""))
        hashes.append(key_hash([hosts], len(hosts)))
        seen += rows.size
    known = distinct(*hashes)
    context.count("hosts", len(known))
    if not len(known):
        context.warn(f"step '{context.label}' was given no host, and so drops no row.")
    return known


def _judged(
    path: FieldPath, verdicts: Verdicts, rows: Batch, context: TaskContext, side: Hashes
) -> Batch:
    hosts, owners = hosts_of(path.values(rows.data)), np.arange(rows.size)
    codes = np.zeros(rows.size, np.uint8)
    while len(owners) and len(side):
        hashes = key_hash([hosts], len(hosts))
        codes[owners[side.take(np.searchsorted(side, hashes), mode="clip") == hashes]] = 1
        has_parent = pc.match_substring(hosts, ".")
        hosts, owners = parents_of(hosts.filter(has_parent)), owners[np.asarray(has_parent)]
    return verdicts.apply(rows, codes, context)
