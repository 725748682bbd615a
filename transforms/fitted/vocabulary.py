"""`Vocabulary`: values to ids, most frequent first."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import pyarrow as pa
import pydantic

from recordmill.engine.compute.fields import field_names
from recordmill.engine.compute.lists import map_items, replace_items
from recordmill.engine.compute.stacking import Stackable, StackFunction
from recordmill.engine.logical.bound_step import BatchFunction, BoundStep, Use
from recordmill.engine.logical.step import ONE_TO_ONE, Fingerprint, step
from recordmill.engine.physical.build_context import BroadcastRef, BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.engine.shuffle.partitioning import HashPartitioning
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.options import Location, Names
from recordmill.schema import first_repeat, item_type
from recordmill.transforms.fitted.base import FittedColumns
from recordmill.transforms.fitted.header import read_header, reporting_damage
from recordmill.transforms.fitted.listing import ListingStep
from recordmill.transforms.fitted.unknown_rates import UnknownRates, encode_and_count
from recordmill.transforms.fitted.vocabulary_file import (
    KIND,
    Ids,
    Layout,
    label_feature,
    load_ids,
    stacked_encoder,
)
from recordmill.transforms.fitted.vocabulary_fit import COUNTS, Fit


@step
class Vocabulary(ListingStep):
    """Replaces each value, or each item of a list, with its id. Null stays null."""

    _wire_name = "Vocabulary"
    _kind = KIND
    # Each job would give other ids.
    _rows = replace(ONE_TO_ONE, unshared_inputs=(1,))
    _later_options = ("shared", "extend", "extend_required", "reserved", "max_unknown_rate")
    _own_options = ("max_unknown_rate",)

    min_count: pydantic.PositiveInt = 1
    """A value seen fewer times is unknown."""
    top_k: pydantic.PositiveInt | None = None
    """Keep at most this many values for each column."""
    order: Literal["count", "value"] = "count"
    """Ids go by falling count and then by value, or by value alone, as for a label map."""
    unknown: Literal["first", "last", "error"] = "first"
    """`first`: unknown values are 0 and ids start at 1. Otherwise ids start at 0, and an unknown
    value gets the id after the last, or fails the run."""
    shared: dict[str, Names] | None = None
    """By a name for each group, columns that get the same ids. Its first column is counted."""
    extend: Location | None = None
    """An earlier vocabulary, whose ids stay. New values follow them."""
    extend_required: bool = True
    """If false, a missing earlier file is only a warning, as on a job's first day."""
    reserved: Annotated[int, pydantic.Field(ge=0, le=1 << 32)] | list[str] = 0
    """How many ids are set aside before all others, or the values that get those ids."""
    max_unknown_rate: Annotated[float, pydantic.Field(ge=0, le=1)] | None = None
    """Fail if a larger share of a column's values is unknown."""

    def __post_init__(self) -> None:
        if self.top_k and self.order == "value":
            raise ConfigError("needs `order: count`.", key="top_k")
        if isinstance(self.reserved, list) and (twice := first_repeat(self.reserved)) is not None:
            raise ConfigError(f"names '{twice}' twice.", key="reserved")

    def fingerprint(self) -> Fingerprint:
        # A file that grows in place is watched as the step's own.
        earlier = self.extend not in (None, self.path) and storage.info(self.extend or "")
        versions = [storage.version_of(earlier)] if earlier else []
        return Fingerprint([*super().fingerprint().options, *versions])

    def bind(self, *inputs: pa.Schema) -> BoundStep:
        bound = super().bind(*inputs)
        if not self._fits:
            self._require_as_saved(inputs[0])
        labels = {
            name: replace(
                column, feature=functools.partial(label_feature, name, inputs[0].field(name).type)
            )
            for name, column in bound.columns.items()
            if self.unknown == "error" or self.order == "value" or name in ("label", "labels")
        }
        return replace(bound, columns={**bound.columns, **labels})

    @property
    def _use(self) -> Use:
        # As integers, 01234 and 1234 are one value. As text, they are two.
        return Use.TYPED if self.extend else Use.VALUES

    def _learns_from(self, given: pa.Schema, names: Sequence[str]) -> Sequence[str]:
        return list(_counted_columns(self._groups(given)).values())

    def _fit_sources(self, given: pa.Schema, names: Sequence[str]) -> Mapping[str, Sequence[str]]:
        groups = self._groups(given)
        counted = _counted_columns(groups)
        return {name: [counted[groups[name]]] for name in names}

    def _replacer(self, columns: FittedColumns, schema: pa.Schema) -> BatchFunction:
        ids = self._load(self.path or "")
        mappers = {name: functools.partial(_ids_of, ids[name], name) for name in columns.names}
        apply = functools.partial(replace_items, mappers, schema)
        if not mappers.keys() <= set(schema.names):
            return apply
        texts = {field.name for field in columns.given if field.type == pa.string()}
        alone = {name for name in mappers if name not in texts or not ids[name].are_places}

        def for_stack(names: Sequence[str]) -> StackFunction:
            if names[0] in alone:
                return functools.partial(map_items, function=mappers[names[0]])
            return stacked_encoder([ids[name] for name in names])

        treatments = {name: name if name in alone else None for name in mappers}
        return Stackable(apply, treatments, for_stack)

    @property
    def _starts_afresh(self) -> bool:
        return not self.extend

    def _shared_groups(self, schema: pa.Schema) -> dict[str, str]:
        groups: dict[str, str] = {}
        for group, selectors in (self.shared or {}).items():
            for name in field_names(schema, selectors, "shared"):
                if groups.setdefault(name, group) != group:
                    raise ConfigError(f"column '{name}' is in two groups.", key="shared")
        return groups

    def _groups(self, schema: pa.Schema) -> dict[str, str]:
        """Each column's group. The first of a group is the one that is counted."""
        shared = self._shared_groups(schema)
        alone = {name: name for name in super()._selected(schema) if name not in shared}
        if taken := alone.keys() & (self.shared or {}).keys():
            reason = f"'{min(taken)}' is also a column outside that group. Rename the group."
            raise ConfigError(reason, key="shared")
        return alone | shared

    def _selected(self, schema: pa.Schema) -> list[str]:
        return list(self._groups(schema))

    def _require_as_saved(self, schema: pa.Schema) -> None:
        if self.extend:
            raise ConfigError("needs `fit_on`, the rows to take new values from.", key="extend")
        with reporting_damage(KIND):
            saved = Layout.of(self._saved or {})
        if self.reserved and self.reserved != saved.reserved:
            raise ConfigError(f"the fitted file reserves {saved.reserved}.", key="reserved")
        groups = self._shared_groups(schema)
        firsts = _counted_columns(groups)
        for name, group in groups.items():
            if saved.groups.get(name) != saved.groups.get(firsts[group]):
                reason = f"in the fitted file, '{name}' and '{firsts[group]}' do not share ids."
                raise ConfigError(reason, key="shared")

    def _earlier(self, context: BuildContext) -> Layout | None:
        if not self.extend:
            return None
        where = storage.display(self.extend)
        if not storage.exists(self.extend):
            if self.extend_required:
                reason = f"{where} does not exist. For a first run, set `extend_required: false`."
                raise ConfigError(reason, key="extend")
            context.warn(f"there is no vocabulary at {where} to extend, so the ids start afresh.")
            return None
        header = read_header(self.extend, KIND)
        with reporting_damage("vocabulary to extend"):
            earlier = Layout.of(header)
        for key in ("unknown", "reserved"):
            if (getattr(self, key) or 0) != (getattr(earlier, key) or 0):
                reason = (
                    f"{where} has `{key}: {getattr(earlier, key)}`. Another would move its ids."
                )
                raise ConfigError(reason, key=key)
        return earlier

    def _fit(self, builder: PlanBuilder, columns: FittedColumns) -> BroadcastRef:
        groups, earlier = self._groups(columns.given), self._earlier(builder.context)
        counted = _counted_columns(groups)
        start = Layout(groups, dict.fromkeys(counted, 0), self.unknown, self.reserved)
        file, renamed = None, {}
        if earlier and self.extend:
            file = builder.context.ship(self.extend, load_ids).file.name
            renamed = _continued_groups(earlier, groups)
            self._require_no_ids_lost(
                sorted(earlier.sizes.keys() - renamed.keys()), builder.context
            )
            start = dataclasses.replace(
                start,
                sizes={**start.sizes, **{new: earlier.sizes[old] for old, new in renamed.items()}},
                first_sizes={new: earlier.unknown_place(old) for old, new in renamed.items()},
            )
        kinds = [item_type(builder.schema.field(name).type) for name in counted.values()]
        numeric = [number for number, kind in enumerate(kinds) if pa.types.is_integer(kind)]
        limits = self.min_count, self.top_k, self.order
        fit = Fit(counted, numeric, *limits, self._is_columnar, start, file, renamed)
        totals = builder.map_partitions(fit.count, COUNTS).map_partitions(
            fit.total, needs=HashPartitioning()
        )
        return totals.broadcast(fit.save, self._load)

    def _require_no_ids_lost(self, groups: Sequence[str], context: BuildContext) -> None:
        if not groups:
            return
        lost = f"the vocabulary to extend has ids for {', '.join(groups)}."
        if self.extend == self.path:
            advice = "List those columns too, or give the new one another `path`."
            raise ConfigError(f"{lost} Replacing it would lose them. {advice}", key="extend")
        context.warn(f"{lost} The new one has none.")

    @staticmethod
    def _load(path: str) -> dict[str, Ids]:
        return load_ids(path)

    def _applied(
        self, columns: FittedColumns, fitted: BroadcastRef, *inputs: PlanBuilder
    ) -> PlanBuilder:
        builder, context = inputs[0], inputs[0].context
        names, schema = columns.names, context.schema
        # Of the values that it was fitted on, the unknown are those that the user left out.
        learnt = columns.learnt if inputs[1:] and context.overlap() == "all" else ()
        context.check(UnknownRates(context.label, names, self.max_unknown_rate, learnt))
        return builder.map_batches(
            functools.partial(encode_and_count, names, schema),
            schema,
            columns=len(names),
            using=fitted,
            sees_every_row=self.max_unknown_rate is not None,
        )


def _ids_of(ids: Ids, name: str, values: pa.Array) -> pa.Array:
    return ids.encode(values, name, counts=False)[0]


def _counted_columns(groups: Mapping[str, str]) -> dict[str, str]:
    counted: dict[str, str] = {}
    for name, group in groups.items():
        counted.setdefault(group, name)
    return counted


def _continued_groups(earlier: Layout, groups: Mapping[str, str]) -> dict[str, str]:
    """For each earlier group whose ids go on, its name now. Columns tell which is which."""
    pairs = {(earlier.groups[n], group): n for n, group in groups.items() if n in earlier.groups}
    taken = {name for pair in pairs for name in pair}
    pairs |= {(g, g): g for g in groups.values() if g in earlier.sizes and g not in taken}
    for side, fate in enumerate(("shared their ids", "had ids of their own")):
        seen: dict[str, str] = {}
        for pair, name in pairs.items():
            if (other := seen.setdefault(pair[side], name)) != name:
                reason = f"in that file '{other}' and '{name}' {fate}. Group them as it does."
                raise ConfigError(reason, key="extend")
    return dict(pairs.keys())
