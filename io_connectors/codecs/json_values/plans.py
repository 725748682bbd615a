"""The plan of a source whose columns have both a plain and an exact type."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from recordmill.contracts import SourcePlan
from recordmill.io_connectors.codecs.json_values.spelling import has_unlike_items, spelling_of


@dataclass(frozen=True, kw_only=True)
class Choice:
    exact: pa.Field
    stored: pa.Field
    queried: pa.Field
    plain_warnings: Sequence[str]
    exact_warnings: Sequence[str]
    losses: Sequence[str]
    """How the plain type would change values that are written as JSON."""


@dataclass(frozen=True, kw_only=True)
class JsonPlan(SourcePlan):
    """Its schema has the plain types. Its splits can be read with either."""

    choices: Mapping[str, Choice]
    """For each column whose plain and exact types differ."""


def with_exact_types(
    plan: SourcePlan,
    names: Collection[str] | None = None,
    stored: bool = False,
    queried: Collection[str] = (),
) -> SourcePlan:
    """The plan with exact types, or `stored` ones, for the named columns or else for all.

    Of these, the `queried` columns get those types.
    """
    if not isinstance(plan, JsonPlan):
        return plan
    chosen = {
        name: choice for name, choice in plan.choices.items() if names is None or name in names
    }
    settled = {warning for choice in chosen.values() for warning in choice.plain_warnings}
    fields = {name: choice.stored if stored else choice.exact for name, choice in chosen.items()}
    fields |= {name: chosen[name].queried for name in chosen.keys() & queried}
    return dataclasses.replace(
        plan,
        schema=pa.schema(fields.get(field.name, field) for field in plan.schema),
        warnings=[
            *(warning for warning in plan.warnings if warning not in settled),
            *(warning for choice in chosen.values() for warning in choice.exact_warnings),
        ],
        choices={name: choice for name, choice in plan.choices.items() if name not in chosen},
    )


def for_loading(plan: SourcePlan) -> SourcePlan:
    """Plain types, except for lists whose objects would gain each other's keys."""
    unlike = [field.name for field in plan.schema if has_unlike_items(spelling_of(field))]
    return with_exact_types(plan, unlike)
