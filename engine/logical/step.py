"""The contract of a step. A step declares, and the planner decides."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar, dataclass_transform

import pyarrow as pa
import pydantic

from recordmill.contracts import Sink
from recordmill.engine.physical.builder import BuildContext, PlanBuilder
from recordmill.engine.runtime.task import RowFunction
from recordmill.errors import ConfigError
from recordmill.options import OPTION_RULES, STEP_NAME, as_config_error, options_holding
from recordmill.provenance import Bounds
from recordmill.wire_names import Identified, wire_name

if TYPE_CHECKING:
    # What `recordmill.transforms` exports is each step joined with this class.
    from apache_beam import PTransform as _Base
else:
    _Base = object

_StepClass = TypeVar("_StepClass", bound="type[Step]")
# Building later would put pydantic's own __init__ back.
_RULES = OPTION_RULES | pydantic.ConfigDict(defer_build=False)

InServing = Literal["applied", "left out", "refused"]


@dataclass_transform(kw_only_default=True, eq_default=False)
def step(kind: _StepClass) -> _StepClass:
    """Makes a `Step`'s annotated fields its checked keyword options."""
    pydantic.dataclasses.dataclass(kind, kw_only=True, eq=False, repr=False, config=_RULES)
    validate = kind.__init__

    @functools.wraps(validate)
    def initialise(self: Any, **options: Any) -> None:
        try:
            validate(self, **options)
        except pydantic.ValidationError as invalid:
            raise as_config_error(invalid, _field_names(kind), options) from None

    kind.__init__ = initialise  # type: ignore[method-assign]
    return kind


def _field_names(kind: Any) -> dict[str, str]:
    """By their keys in a config."""
    return {field.alias or name: name for name, field in kind.__pydantic_fields__.items()}


@dataclass(frozen=True)
class Share:
    """One of `count` independent jobs takes its part of the input."""

    index: int
    count: int
    policy: str
    by_position: Callable[[], Step]
    """Makes the step that takes that part of any rows by their numbers."""


class Step(Identified, _Base):
    """Names begin with `_`, since a step's public attributes are its options."""

    _row_by_row: ClassVar[bool] = False
    """Whether a share of the input gives that same share of the output."""
    _many_inputs: ClassVar[bool] = False
    """Whether `input` lists two steps or more."""
    _whole_inputs: ClassVar[tuple[int, ...]] = ()
    """The inputs of which a part would give wrong rows, and not just fewer."""
    _unshared_inputs: ClassVar[tuple[int, ...]] = ()
    """The inputs of which one job's share would give wrong rows, though a trial's may stand."""
    _summarises: ClassVar[bool] = False
    """Whether its rows are new ones, each made from many."""
    _later_options: ClassVar[tuple[str, ...]] = ()
    """Options that are newer than the step. Unless set, they leave stored fingerprints alone."""
    _column_by_column: ClassVar[bool] = False
    """Whether it replaces each column that it uses, looking at no other."""
    _is_filter: ClassVar[bool] = False
    _assigns_shards: ClassVar[bool] = False
    _takes_share: ClassVar[bool] = False
    """Whether it keeps only one job's share of the rows."""
    _marks_share: ClassVar[bool] = False
    """Whether it marks the place for a `Share` with the policy `hint`."""
    _in_serving: ClassVar[InServing] = "refused"
    """It is applied if it only maps each row to one row, and left out if it changes no value."""
    _file_option: ClassVar[str] = ""
    """The option that names the file which it applies. Serving points it into the dataset."""
    _draws_by_id: ClassVar[bool] = False
    """Whether its result follows from the rows' ids, and so from which files were read."""

    @property
    def _keeps_ids(self) -> bool:
        return self._in_serving != "refused"

    @property
    def _share(self) -> Share | None:
        """Set if the step only asks the planner for a share of the input."""
        return None

    @property
    def _parts(self) -> list[str]:
        """The names of its outputs."""
        return [""]

    @property
    def _parts_must_agree(self) -> bool:
        """Whether one model will see them all, so that a column must mean the same in each."""
        return False

    def _part_schema(self, part: str, *inputs: pa.Schema) -> pa.Schema:
        return self._schema(*inputs)

    def _own_sinks(self, overwrite: bool) -> dict[str, Sink]:
        """By part, where the step's own options send it."""
        return {}

    def _named_inputs(self) -> dict[str, str]:
        """By option, the steps that it reads besides its `input`. They come after those."""
        fields = _field_names(type(self))
        given = ((k, getattr(self, fields[k])) for k in options_holding(type(self), STEP_NAME))
        return {key: name for key, name in given if name}

    def _given(self, inputs: int) -> Step:
        """The step, in Python, where even named inputs are passed as collections."""
        if inputs > 1 and not self._many_inputs:
            raise ConfigError(
                "this step takes one input. Combine several with concat.", key="input"
            )
        return self

    def _after(self, earlier: Mapping[str, Any]) -> Step:
        """The step, given by name those above it in a config."""
        return self

    def _reading(self, names: Sequence[str]) -> Step:
        """The step, given what its `input` is called in a config."""
        return self

    def _exported(self) -> list[str]:
        """The paths at which it publishes files of its own."""
        return []

    def _schema(self, *inputs: pa.Schema) -> pa.Schema:
        """The output's schema. Raises `ConfigError` if the options do not fit the inputs."""
        return inputs[0]

    def _uses(self, schema: pa.Schema) -> Sequence[str]:
        """The columns of its first input that the step itself reads."""
        return ()

    def _needs(self, wanted: set[str], *inputs: pa.Schema) -> list[set[str]]:
        """The columns of each input that it takes to give the `wanted` ones."""
        return [(wanted & set(schema.names)) | set(self._uses(schema)) for schema in inputs]

    def _looks_at(self, *inputs: pa.Schema) -> set[str]:
        """The columns of any input that it does more with than pass on."""
        return set().union(*self._needs(set(), *inputs))

    def _reads_as_json(self, schema: pa.Schema) -> Sequence[str]:
        """The columns that it must be given exactly as their JSON had them."""
        return ()

    def _made_from(self, schema: pa.Schema) -> Mapping[str, Sequence[str]]:
        """For each column that it adds or changes, the columns whose values it takes."""
        if self._in_serving != "applied":
            return {}
        used, result = self._uses(schema), self._schema(schema)
        made = (f.name for f in result if f.name in used or f not in schema)
        return {name: [name] if self._column_by_column else used for name in made}

    def _encodings(self, schema: pa.Schema, learnt_from: Sequence[str]) -> Mapping[str, Any]:
        """For each column that it gives a meaning of its own, all that decides that meaning.

        `learnt_from` has the fingerprints of its further inputs.
        """
        return {}

    def _type_bound(self, schema: pa.Schema) -> Sequence[str]:
        """The columns for which 1 and "1" give different results that are meant to last."""
        return ()

    def _may_keep(self, known: pa.RecordBatch) -> pa.Array:
        """Of a filter: given some columns of rows, which of them it might keep."""
        raise NotImplementedError

    def _served_options(self, schema: pa.Schema) -> dict[str, Any]:
        """What it takes to make the step again for serving, less its `_file_option`."""
        options = pydantic.TypeAdapter(type(self))
        return options.dump_python(self, by_alias=True, exclude_defaults=True)

    def _for_fewer_columns(self, *inputs: pa.Schema) -> Step:
        """The same step, for inputs that may have only those columns that it needs."""
        return self

    def _identity(self) -> Any:
        """All that decides what the step does, as JSON values. Stored fingerprints hold it."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields = self.__pydantic_fields__
        unset = {name for name in self._later_options if options[name] == fields[name].default}
        return [wire_name(self), {k: v for k, v in options.items() if k not in unset}]

    def _file_versions(self) -> list[str]:
        """A fingerprint of any files that it reads by itself. They count as input."""
        return []

    def _user_code(self) -> Mapping[str, str]:
        """Hashes of the user's code that it runs, beyond what `_identity` has."""
        return {}

    def _bounds(self) -> Bounds:
        """The ranges of values to which it confines its rows."""
        return {}

    def _compared_with(self) -> Sequence[str]:
        """The datasets that decide whether it passes, and change no row."""
        return ()

    def _build(
        self, context: BuildContext, *inputs: PlanBuilder
    ) -> PlanBuilder | dict[str, PlanBuilder]:
        """The step as operators. With `_parts`, a flow for each."""
        raise NotImplementedError


class RowStep(Step):
    """A step that turns each batch into another, by itself."""

    _row_by_row = True
    _in_serving: ClassVar[InServing] = "applied"

    def _function(self, schema: pa.Schema) -> RowFunction:
        """The picklable function for batches of `schema`."""
        raise NotImplementedError

    def _build(self, context: BuildContext, *inputs: PlanBuilder) -> PlanBuilder:
        (builder,) = inputs
        columns = len(self._uses(builder.schema)) if self._column_by_column else 0
        function, schema = self._function(builder.schema), self._schema(builder.schema)
        return builder.map_batches(function, schema, columns=columns)
