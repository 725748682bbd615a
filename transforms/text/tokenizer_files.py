"""A tokenizer's files, in a folder or on the Hugging Face Hub. Only the driver reads them."""

from __future__ import annotations

import functools
import json
from typing import TYPE_CHECKING, Any

from recordmill import machine
from recordmill.engine.compute.hashing import digest
from recordmill.engine.physical.build_context import BroadcastRef, BuildContext
from recordmill.engine.runtime.partition import BroadcastFile
from recordmill.errors import ConfigError
from recordmill.io_connectors import storage
from recordmill.options import absolute
from recordmill.transforms.text.hub import HUB_NAME, HubError, hub_file

if TYPE_CHECKING:
    from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

_MAIN, _SETTINGS = "tokenizer.json", "tokenizer_config.json"
_ADDED_TOKEN = dict.fromkeys(["single_word", "lstrip", "rstrip", "special"], False)


class TokenizerFiles:
    def __init__(self, name: str, revision: str) -> None:
        self._name, self._revision = name, revision
        self._found: dict[str, str | None] = {}
        places = f"{absolute(name)}/{_MAIN}", absolute(name)
        self._local = next(filter(storage.is_file, places), None)
        is_model = HUB_NAME.fullmatch(name)
        if not self._local and (name.endswith((".json", ".txt")) or not is_model):
            raise ConfigError("no such tokenizer.json file.", key="tokenizer")
        self.path = self._local or self._download()
        self.unreachable = False
        """Whether the Hub gave neither its settings nor word that there are none."""

    def _download(self) -> str:
        try:
            if path := hub_file(self._name, _MAIN, self._revision):
                return path
            cause = f"it has no {_MAIN}"
        except HubError as failure:
            cause = str(failure)
        reason = f"this is no local file, and the Hub did not give it ({cause})."
        raise ConfigError(reason, key="tokenizer")

    def _beside(self, name: str) -> str | None:
        if self._local:
            path = f"{storage.parent_of(self._local)}/{name}"
            # A file with another name may lie among those of another model.
            return path if storage.name_of(self._local) == _MAIN and storage.is_file(path) else None
        try:
            return hub_file(self._name, name, self._revision)
        except HubError:
            self.unreachable |= name == _SETTINGS
            return None

    def text(self, name: str) -> str | None:
        if name not in self._found:
            path = self._beside(name)
            self._found[name] = path and read_text(path, "tokenizer")
        return self._found[name]

    def settings(self, name: str = _SETTINGS) -> dict[str, Any]:
        try:
            return dict(json.loads(self.text(name) or "{}"))
        except (ValueError, TypeError) as damage:
            raise ConfigError(f"its {name} is damaged: {damage}.", key="tokenizer") from None

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.content.hex())

    @functools.cached_property
    def content(self) -> bytes:
        """tokenizer.json, with the tokens that only the settings list, as `transformers` has it."""
        content = storage.read_bytes(self.path)
        listed = self.settings().get("added_tokens_decoder") or {}
        known = {token.content for token in _checked(content).encoder.added_tokens.values()}
        try:
            missing = [
                _ADDED_TOKEN | {"normalized": not token.get("special")} | token | {"id": id}
                for id, token in sorted((int(id), token) for id, token in listed.items())
                if token["content"] not in known
            ]
        except (AttributeError, KeyError, TypeError, ValueError):
            reason = f"`added_tokens_decoder` in its {_SETTINGS} is damaged."
            raise ConfigError(reason, key="tokenizer") from None
        if not missing:
            return content
        parts = json.loads(content)
        parts["added_tokens"] = [*parts.get("added_tokens", ()), *missing]
        return json.dumps(parts, ensure_ascii=False).encode()

    def require_settings(self) -> None:
        self.settings()
        if self.unreachable:
            raise ConfigError(
                f"the Hub cannot be reached for {_SETTINGS}, which may add tokens or change the "
                "padding and the end token. Try again, or give the path of a folder or a "
                "tokenizer.json.",
                key="tokenizer",
            )

    def shipped(self, context: BuildContext) -> BroadcastRef:
        """For workers, as a `BatchTokenizer`."""
        return BroadcastRef(BroadcastFile(context.ship_bytes(self.content), load_tokenizer))

    @property
    def loaded(self) -> BatchTokenizer:
        return _checked(self.content)

    def special_token(self, key: str) -> str | None:
        """The text of a token such as `eos_token`, from the first file that names it."""
        for name in (_SETTINGS, "special_tokens_map.json"):
            if key in (settings := self.settings(name)):
                token = settings[key]
                return token.get("content") if isinstance(token, dict) else token
        id = self.settings("config.json").get(f"{key}_id")
        id = id[0] if isinstance(id, list) and id else id
        return self.loaded.encoder.id_to_token(id) if isinstance(id, int) and id >= 0 else None

    def special_id(self, key: str) -> int | None:
        token = self.special_token(key)
        return self.loaded.encoder.token_to_id(token) if token else None


def read_text(path: str, key: str) -> str:
    try:
        return storage.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{storage.display(path)} is not UTF-8. Save it so.", key=key) from None


def _checked(content: bytes) -> BatchTokenizer:
    try:
        return _load(content)
    except ValueError as invalid:
        reason = f"this is not a tokenizer.json that can be used: {str(invalid)[:200]}"
        raise ConfigError(reason, key="tokenizer") from None


def unload_tokenizers() -> None:
    """For a driver whose workers are processes, which load their own."""
    _load.cache_clear()
    machine.release_freed_memory()


def load_tokenizer(path: str) -> BatchTokenizer:
    return _load(storage.read_bytes(path))


@functools.lru_cache(maxsize=2)
def _load(content: bytes) -> BatchTokenizer:
    from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

    tokenizer = BatchTokenizer(content)
    # Parsing takes about twice the room of its result.
    machine.release_freed_memory()
    return tokenizer
