"""`read_tfrecord`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import pyarrow as pa
import pydantic

from recordmill import resources
from recordmill.contracts import Context, SourcePlan
from recordmill.errors import ConfigError, DataError, WrongGuessError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.file_source import (
    FileSource,
    FileSplit,
    Tolerant,
    open_input,
)
from recordmill.io_connectors.datasets.inputs import InputFile, Listing
from recordmill.io_connectors.datasets.row_index import Records
from recordmill.io_connectors.formats.tfrecord import framing
from recordmill.io_connectors.formats.tfrecord.decoder import (
    NOT_AN_EXAMPLE,
    ExampleDecoder,
    kept_decoder,
)
from recordmill.io_connectors.formats.tfrecord.features import RecordType, feature_spec
from recordmill.io_connectors.formats.tfrecord.framing import Frames
from recordmill.io_connectors.formats.tfrecord.inference import MAX_FEATURES, Findings
from recordmill.io_connectors.formats.tfrecord.splitting import find_cuts, likely_cuts
from recordmill.io_connectors.storage import compression as codecs
from recordmill.schema import DeclaredSchema, parse_schema, require_column

RAW_COLUMN = "record"
_SAMPLED_SPLITS = 8


@dataclass(frozen=True, kw_only=True)
class TFRecordSplit(FileSplit):
    first_record: int = 0
    """How many records of the file come before it."""
    raw: bool = False
    guess: pa.Schema | None = None
    """Every column of the plan, while that rests on a sample."""
    is_likely: bool = False
    """Whether its ends were found by searching, and its first record's number is unknown."""


class _Doubting(Context):
    def __init__(self, context: Context) -> None:
        self.advance, self.warn = context.advance, context.warn  # type: ignore[method-assign]

    def reject(self, error: DataError, content: bytes = b"") -> None:
        raise WrongGuessError("a record looks bad, and only a survey can tell which it is")


def _any_likely(splits: Sequence[TFRecordSplit]) -> bool:
    return any(split.is_likely for split in splits)


class TFRecordSource(FileSource):
    """Reads TFRecord files, verifying every checksum."""

    _wire_name = "TFRecordSource"
    format: ClassVar[str] = "tfrecord"

    declared: DeclaredSchema | None = pydantic.Field(None, alias="schema")
    """Column types by name. Other features get theirs from the manifest, or by inference."""
    record: RecordType | None = None
    """`example`, `sequence_example`, or `raw` for one bytes column named `record`. By default
    what the manifest says, or else Examples with any feature lists that they have."""
    max_record_bytes: Annotated[int, pydantic.Field(ge=1, le=framing.LARGEST_LIMIT)] = (
        framing.MAX_RECORD_BYTES
    )
    """The largest record to accept. By default 256 MiB."""
    max_features: pydantic.PositiveInt = MAX_FEATURES
    """The most feature names that inference accepts."""

    _searches: bool = True

    def _revision(self, *schemas: pa.Schema) -> int:
        # All that followed a damaged length counted as one bad row.
        return 2 if self.max_bad_rows else 1

    @property
    def _reads_by_index(self) -> bool:
        return True

    def _damaged(self, records: pa.Array, entries: Any) -> Any:
        return framing.damaged_among(records)

    def _rows_of(
        self, split: Any, header: bytes, records: Records, schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        frames = Frames(records.values.cast(pa.binary()), split.file, 0, None)
        # A loader asks again and again, and a decoder learns how much room its columns need.
        return self._decoded(split, [frames], schema, Context(), kept_decoder)

    def looks_plain(self, head: bytes) -> bool:
        return framing.starts_with_frame(head)

    def plan_files(self, listing: Listing) -> SourcePlan:
        manifest = listing.manifest
        written_raw = manifest is not None and manifest.options.get("record") == "raw"
        raw = self.record == "raw" or (written_raw and self.record is None)
        size = self.split_size(listing)
        by_file = storage.in_parallel(
            lambda file: self._split(file, size, raw), listing.files, self.path[0]
        )
        splits = list(itertools.chain.from_iterable(by_file))
        declared = self._declared_schema()
        if raw and declared.names:
            raise ConfigError("raw records have no features to declare.", key="schema")
        if manifest and raw == written_raw:
            schema = manifest.arrow_schema
            for field in declared:
                require_column(schema, field.name, ("schema", field.name))
                schema = schema.set(schema.get_field_index(field.name), field)
            if self.record == "example":
                schema = pa.schema(field for field in schema if feature_spec(field).depth < 2)
            return SourcePlan(schema=schema, splits=splits, inputs={})
        if raw:
            schema, guessed = pa.schema({RAW_COLUMN: pa.binary()}), _any_likely(splits)
            return SourcePlan(schema=schema, splits=splits, inputs={}, guessed=guessed)
        findings, partial = self._sample(
            [split for split in splits if not (split.is_likely and split.start)]
        )
        return self._inferred(splits, findings, partial or _any_likely(splits))

    def _declared_schema(self) -> pa.Schema:
        declared = parse_schema(self.declared or {})
        for field in declared:
            if feature_spec(field).depth == 2 and self.record == "example":
                reason = "a list of lists needs `record: sequence_example`."
                raise ConfigError(reason, key=("schema", field.name))
        return pa.schema(field.remove_metadata() for field in declared)

    def _split(self, file: InputFile, split_bytes: int, raw: bool) -> list[TFRecordSplit]:
        codec = self._checked_codec(file)
        # Rows may be rejected, and then no count is exact.
        exact = not self.max_bad_rows
        whole = TFRecordSplit(
            input=file,
            file=file.name,
            codec=codec,
            raw=raw,
            size=self.content_size(file, codec),
            rows=file.rows if exact else None,
        )
        if codec != "none" or file.size <= split_bytes:
            return [whole]
        is_costly = self._searches and not (storage.is_local(file.path) or file.rows is not None)
        if is_costly and (offsets := likely_cuts(file, split_bytes, self.max_record_bytes)):
            return [
                dataclasses.replace(whole, start=start, end=end, size=end - start, is_likely=True)
                for start, end in itertools.pairwise(offsets)
            ]
        cuts = find_cuts(file, split_bytes)
        if cuts[-1][1] == file.size and file.rows not in (None, cuts[-1][0]):
            return [whole]  # Reading it reports the broken promise.
        splits = [
            dataclasses.replace(
                whole,
                start=start,
                end=end,
                size=end - start,
                first_record=first,
                rows=stop - first if exact else None,
            )
            for (first, start), (stop, end) in itertools.pairwise(cuts)
        ]
        record, start = cuts[-1]
        if start < file.size:
            damaged = dataclasses.replace(whole, start=start, first_record=record, rows=None)
            splits.append(dataclasses.replace(damaged, size=file.size - start))
        return splits

    def _checked_codec(self, file: InputFile) -> codecs.Codec:
        if not file.size:
            return "none"
        head = storage.read_bytes(file.path, 0, codecs.HEAD_BYTES)
        plain = self.looks_plain(head)
        likely: codecs.Codec = "none" if plain else codecs.detect(head)
        if self.compression not in (None, likely) and (plain or likely != "none"):
            raise DataError(
                f"`compression` is {self.compression}, but the file looks like "
                f"{'plain TFRecord' if plain else likely}. Set it to {likely}, or leave it out.",
                file=file.name,
            )
        return self.compression or likely

    def _sample(self, splits: Sequence[TFRecordSplit]) -> tuple[Findings, bool]:
        """What the start of a few splits holds, and whether there is more."""
        findings, context = Findings(), Tolerant()
        filled = [split for split in splits if split.size]
        sampled = filled[:: max(1, -(-len(filled) // _SAMPLED_SPLITS))]
        partial = len(sampled) < len(filled)
        sample_bytes = resources.sizes().type_sample
        for split in sampled:
            with contextlib.closing(self.frames(split, context, sample_bytes)) as batches:
                for frames in itertools.islice(batches, 1):
                    findings.observe(frames, self.record != "example", self.max_features)
                partial |= next(batches, None) is not None
        if context.first and not findings.records and not self.max_bad_rows:
            raise context.first
        return findings, partial

    def survey_split(self, split: Any) -> Findings | None:
        """None if the split's ends are in doubt."""
        findings, context = Findings(), Tolerant()
        for frames in self.frames(split, context):
            if split.raw:
                findings.records += len(frames.array)
            else:
                findings.observe(frames, self.record != "example", self.max_features)
        return None if split.is_likely and context.first else findings

    def revise_files(self, plan: SourcePlan, findings: Sequence[Any]) -> SourcePlan:
        if None in findings:
            walking = self.model_copy()
            walking._searches = False
            return walking.plan_files(self.list_files())
        total, before, splits = Findings(), Counter[str | None](), list[Any](plan.splits)
        for number, (split, survey) in enumerate(zip(splits, findings, strict=True)):
            total.extend(survey, self.max_features)
            if split.is_likely:
                first, rows = before[split.file], None if self.max_bad_rows else survey.records
                splits[number] = dataclasses.replace(
                    split, is_likely=False, first_record=first, rows=rows
                )
                before[split.file] += survey.records
        if splits and splits[0].raw:
            return dataclasses.replace(plan, splits=splits, guessed=False)
        return self._inferred(splits, total, guessed=False)

    def _inferred(self, splits: Sequence[Any], findings: Findings, guessed: bool) -> SourcePlan:
        if findings.look_foreign:
            raise DataError(NOT_AN_EXAMPLE, file=splits[0].file, record=1)
        declared = self._declared_schema()
        schema = findings.schema(declared)
        seen = "in the sampled records" if guessed else "in any record"
        return SourcePlan(
            schema=schema,
            splits=[dataclasses.replace(s, guess=schema if guessed else None) for s in splits],
            inputs={},
            guessed=guessed,
            warnings=[
                f"column '{name}' is declared, but no such feature is {seen}."
                for name in (findings.unseen(declared) if findings.records else ())
            ],
        )

    def frames(
        self, split: TFRecordSplit, context: Context, block_bytes: int | None = None
    ) -> Generator[Frames]:
        """The split's verified records, not decoded."""
        end = split.end
        if end is None and split.codec == "none" and storage.is_local(split.input.path):
            # Only a local file's listed size can be trusted to be its end.
            end = split.input.size
        with open_input(split.input, split.codec) as stream:
            if split.start:
                stream.seek(split.start)
            yield from framing.read_frames(
                stream,
                file=split.file,
                context=context,
                max_record_bytes=self.max_record_bytes,
                record=split.first_record,
                offset=split.start,
                end=end,
                block_bytes=block_bytes,
            )

    def read_split(
        self, split: Any, schema: pa.Schema, context: Context
    ) -> Iterator[pa.RecordBatch]:
        context = _Doubting(context) if split.is_likely else context
        return self._decoded(split, self.frames(split, context), schema, context)

    def _decoded(
        self,
        split: Any,
        stream: Iterable[Frames],
        schema: pa.Schema,
        context: Context,
        decoder_for: Callable[..., ExampleDecoder] = ExampleDecoder,
    ) -> Iterator[pa.RecordBatch]:
        if split.raw:
            for frames in stream:
                payloads = frames.payloads().cast(schema.field(0).type)
                yield pa.RecordBatch.from_arrays([payloads], schema=schema)
            return
        decoder = decoder_for(schema, sequence=self.record != "example", known=split.guess)
        declared = set(self._declared_schema().names)
        for frames in stream:
            batch, faults = decoder.decode_leniently(frames.array, framed=True)
            for fault in faults:
                certain = fault.column in declared or fault.reason == NOT_AN_EXAMPLE
                if split.guess is not None and not certain:
                    raise WrongGuessError(f"{split.file}: {fault.reason}")
                frames.reject(fault.row, fault.reason, fault.column, context)
            if batch.num_rows:
                yield batch
