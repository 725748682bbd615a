"""What `embed` and `classify` share: a model's files, and running it on a text."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import pyarrow as pa
import pydantic

from recordmill.engine.compute.batch import with_fields
from recordmill.engine.compute.fields import FieldPath, columns_of
from recordmill.engine.logical.bound_step import BoundStep, Column, Servable, StepResources, reading
from recordmill.engine.logical.step import KEEPS_SOME, ONE_TO_ONE, Fingerprint, Signature, step
from recordmill.engine.physical.build_context import BuildContext
from recordmill.engine.physical.builder import PlanBuilder
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.checksums import checksum_of
from recordmill.options import APPLIED_FILE, absolute, require_extra
from recordmill.transforms.models.model_files import ModelFiles
from recordmill.transforms.models.model_step import USUAL_BATCH_SIZE, ModelStep
from recordmill.transforms.models.onnx import DEVICE, Head, TextModel, weights_files
from recordmill.transforms.models.running import Running
from recordmill.transforms.text.tokenizer_files import TokenizerFiles

_LONGEST = 1 << 20
# These number their positions from 2.
_SHIFTED = ("roberta", "xlm-roberta", "camembert", "mpnet")


class _Graph(NamedTuple):
    name: str
    path: str
    weights: list[str]
    """The names of the files that it takes weights from."""
    checksum: tuple[int, str]


@step
class OnnxStep(ModelStep):
    model: Annotated[str, APPLIED_FILE]
    """A model's name on the Hugging Face Hub, its folder, or an ONNX file."""
    text: str = "text"
    """The column of texts. A null is a bad row."""
    revision: str = "main"
    """The model's branch, tag or commit."""
    file: str | None = None
    """Its ONNX file. By default `model.onnx` or `onnx/model.onnx`."""
    tokenizer: Annotated[str | None, APPLIED_FILE] = None
    """As for `tokenize`. By default, the model's own."""
    weights: Annotated[str | None, APPLIED_FILE] = None
    """If the ONNX file keeps its weights in another, that one. By default it lies beside."""
    max_length: Annotated[int, pydantic.Field(ge=4, le=_LONGEST)] | None = None
    """Only so many tokens of a text are read, and longer ones are counted. By default, as many
    as the model's files say."""
    pad_id: pydantic.NonNegativeInt | None = None
    """By default, the model's own padding token."""

    def __post_init__(self) -> None:
        require_extra("models", "onnxruntime", "tokenizers", "huggingface_hub")
        for device in self.devices or ():
            if not DEVICE.fullmatch(device):
                raise ConfigError(f"'{device}' is not `cpu`, `cuda` or `cuda:N`.", key="devices")

    def signature(self) -> Signature:
        return Signature(rows=KEEPS_SOME if self.max_bad_rows else ONE_TO_ONE)

    def fingerprint(self) -> Fingerprint:
        return Fingerprint([super().fingerprint().options, self._settled, *self._checksums])

    @functools.cached_property
    def _checksums(self) -> list[Any]:
        return [self._tokenizer.digest, self._graph.checksum, *map(checksum_of, self._paths[1:])]

    def _from_files(self) -> dict[str, Any]:
        """The step's own options, with what the model's files say for those that are not given."""
        raise NotImplementedError

    @functools.cached_property
    def _settled(self) -> dict[str, Any]:
        pad_id = self._config.get("pad_token_id") or 0 if self.pad_id is None else self.pad_id
        said = self._from_files()
        length = self.max_length or said.get("max_length") or self._longest()
        return said | {"max_length": length, "pad_id": pad_id}

    def _longest(self) -> int:
        positions = self._config.get("max_position_embeddings")
        if positions and self._config.get("model_type") in _SHIFTED:
            positions -= 2
        said = [positions, self._tokenizer.settings().get("model_max_length")]
        if not (lengths := [int(one) for one in said if one and one <= _LONGEST]):
            raise ConfigError("the model's files give no longest text. Give it.", key="max_length")
        return min(lengths)

    @functools.cached_property
    def _files(self) -> ModelFiles:
        return ModelFiles(self.model, self.revision)

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        return dict(self._files.settings("config.json"))

    @functools.cached_property
    def _tokenizer(self) -> TokenizerFiles:
        if self.tokenizer:
            return TokenizerFiles(self.tokenizer, "main")
        if not self._files.path("tokenizer.json"):
            raise ConfigError(f"{self.model} has no tokenizer.json. Name one.", key="tokenizer")
        return TokenizerFiles(self._files.folder or self.model, self.revision)

    @functools.cached_property
    def _graph(self) -> _Graph:
        name, path = self._files.graph(self.file)
        content = storage.read_bytes(path)
        return _Graph(name, path, weights_files(content), checksum_of(content))

    @functools.cached_property
    def _paths(self) -> list[str]:
        """Of the graph, and of its weights if they lie apart."""
        name, graph, weights, _ = self._graph
        match weights:
            case []:
                return [graph]
            case [_] if self.weights and storage.is_file(absolute(self.weights)):
                return [graph, absolute(self.weights)]
            case [one] if (
                not self.weights
                and "/" not in one
                and (path := self._files.path(posixpath.join(posixpath.dirname(name), one)))
            ):
                return [graph, path]
        reason = "the model's weights must be in its ONNX file, or in one file that can be found."
        raise ConfigError(reason, key="weights")

    def _bound(
        self, given: pa.Schema, texts: Sequence[FieldPath], made: pa.Field, head: Head
    ) -> BoundStep:
        (graph, *weights), settled = self._paths, self._settled
        self._tokenizer.require_settings()
        model = TextModel(
            texts=texts,
            prompt=settled.get("prompt", ""),
            lowercase=settled.get("lowercase", False),
            max_length=settled["max_length"],
            pad_id=settled["pad_id"],
            into=made.name,
            head=head,
        )
        running = Running(
            model=model,
            schema=with_fields(given, [made]),
            inputs=list(dict.fromkeys(columns_of(texts))),
            only_adds=True,
            batch_by=texts[-1],
            **self._running_options(USUAL_BATCH_SIZE),
        )

        def build(context: BuildContext, builder: PlanBuilder) -> PlanBuilder:
            files = [context.ship(path, str) for path in (graph, *weights)]
            files.insert(1, self._tokenizer.shipped(context))
            return functools.reduce(PlanBuilder.applying, files, running.build(builder, files))

        return BoundStep(
            schema=running.schema,
            reads=[reading(running.inputs)],
            columns={made.name: Column.of(running.inputs, definition=[self.model, settled])},
            serving=Servable(
                lambda: running.for_requests([graph, self._tokenizer.path, *weights]),
                lambda: self._served_options() | settled | {"file": None},
            ),
            resources=StepResources(is_costly=True),
            drop_reason="it is a bad row",
            build=build,
        )
