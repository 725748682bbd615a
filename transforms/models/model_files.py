"""A model's files, in a folder or on the Hugging Face Hub. Only the driver looks for them."""

from __future__ import annotations

import json
from typing import Any

from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.options import absolute
from recordmill.transforms.text.hub import HUB_NAME, HubError, hub_file

_USUAL_GRAPHS = ("model.onnx", "onnx/model.onnx")


class ModelFiles:
    def __init__(self, name: str, revision: str = "main") -> None:
        self.name, self._revision = name, revision
        self._graph = absolute(name) if storage.is_file(absolute(name)) else None
        self.folder = absolute(name) if storage.exists(absolute(name)) else None
        if self._graph:
            self.folder = storage.parent_of(self._graph).removesuffix("/onnx")
        if not self.folder and (name.endswith(".onnx") or not HUB_NAME.fullmatch(name)):
            raise ConfigError("no such file or folder.", key="model")

    def path(self, file: str) -> str | None:
        if self.folder:
            return path if storage.is_file(path := f"{self.folder}/{file}") else None
        try:
            return hub_file(self.name, file, self._revision)
        except HubError as failure:
            reason = (
                f"{self.name} is no local folder, and the Hub did not give its {file} ({failure})."
            )
            raise ConfigError(reason, key="model") from failure

    def graph(self, file: str | None) -> tuple[str, str]:
        """The ONNX file's name in the model, and its path."""
        if self._graph:
            return self._graph.removeprefix(f"{self.folder}/"), self._graph
        for name in [file] if file else _USUAL_GRAPHS:
            if path := self.path(name):
                return name, path
        raise ConfigError(
            f"{self.name} has no {file or ' or '.join(_USUAL_GRAPHS)}. Name its ONNX file with "
            "`file`, or export one, as with `optimum-cli export onnx`.",
            key="file" if file else "model",
        )

    def settings(self, file: str) -> Any:
        """An empty mapping if there is no such file."""
        try:
            return json.loads(storage.read_bytes(path)) if (path := self.path(file)) else {}
        except ValueError as damage:
            raise ConfigError(f"its {file} is damaged: {damage}.", key="model") from None

    def original(self) -> ModelFiles | None:
        """The model on the Hub of which this one says that it is an export."""
        name = str(self.settings("config.json").get("_name_or_path", ""))
        is_other = not self.folder and name != self.name and "/" in name
        return ModelFiles(name) if is_other and HUB_NAME.fullmatch(name) else None
