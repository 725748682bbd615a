"""Keeps text that spells out a special token from becoming one.

Before the template sees such a text, a noncharacter takes the place of the token's first
character. What still spells a token in the rendering was then written by the template.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from recordmill.transforms.chat.dialect import END_THINK, THINK
from recordmill.transforms.chat.messages import BadChatError, Chat
from recordmill.transforms.chat.turns import any_of
from recordmill.transforms.text import library
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer

_STAND_INS = [chr(code) for code in range(0xFDD3, 0xFDF0)]
_STAND_INS += [chr(plane << 16 | code) for plane in range(17) for code in (0xFFFE, 0xFFFF)]


class SpecialText:
    """`in_frames` are tokens that part turns, which some tokenizers do not call special."""

    def __init__(self, tokenizer: BatchTokenizer, in_frames: Collection[str]) -> None:
        self._tokenizer = tokenizer
        self._tokens = {
            id: token
            for id, token in tokenizer.encoder.added_tokens.items()
            if (token.special or token.content in in_frames)
            and token.content.strip()
            and token.content not in (THINK, END_THINK)
        }
        contents = [token.content for token in self._tokens.values()]
        self._pattern = any_of(contents)
        self._firsts = sorted({content[0] for content in contents})
        self._stand_ins = dict(zip(self._firsts, _STAND_INS, strict=False))
        self._restoring = str.maketrans({new: old for old, new in self._stand_ins.items()})
        self._aliases = {token.content: f"\ufdd0{id}\ufdd2" for id, token in self._tokens.items()}

    def is_in(self, chat: Chat) -> bool:
        for text in _texts(chat):
            for first in self._firsts:
                if first in text and self._pattern.search(text):
                    return True
        return False

    def hidden(self, chat: Chat) -> Chat:
        return Chat(*map(self._hidden, (chat.messages, chat.tools, chat.variables)))

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._hidden(key): self._hidden(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._hidden, value))
        while isinstance(value, str) and self._pattern.search(value):
            value = self._pattern.sub(self._stand_in, value)
        return value

    def _stand_in(self, token: re.Match[str]) -> str:
        if token[0][0] not in self._stand_ins:
            raise BadChatError("a message spells out a special token that cannot be kept text")
        return self._stand_ins[token[0][0]] + token[0][1:]

    def ids(self, text: str) -> NDArray[np.int32]:
        """Of the rendering of a `hidden` chat, or a part of it."""
        encoder, real_ids = self._aliased
        aliased = self._pattern.sub(lambda token: self._aliases[token[0]], text)
        (encoding,) = encoder.encode([aliased.translate(self._restoring)])
        return real_ids.take(np.from_dlpack(encoding.ids_dlpack).tolist() if len(encoding) else [])

    def require_kept_text(self, text: str) -> None:
        if any(ascii(stand_in)[1:-1] in text for stand_in in self._stand_ins.values()):
            raise BadChatError(
                "a message spells out a special token where the chat template escapes text"
            )
        # A vocabulary may also hold such a token as an ordinary piece.
        tokens = self._tokens.keys() - self._unknown
        written = map(self._tokenizer.encoder.token_to_id, self._pattern.findall(text))
        if np.isin(self.ids(text), list(tokens)).sum() > sum(id in tokens for id in written):
            raise BadChatError(
                "a message spells out a special token that this tokenizer cannot write as text"
            )

    @functools.cached_property
    def _unknown(self) -> set[int]:
        """What a character that the vocabulary lacks becomes."""
        return set(self.ids("\ufdd1").tolist())

    @functools.cached_property
    def _aliased(self) -> tuple[library.Encoder, NDArray[np.int32]]:
        """A tokenizer that knows these tokens only by other names, and the real id for each."""
        parsed = library.parse(self._tokenizer.content)
        parsed.add_special_tokens(
            [_like(token, token.content, True) for token in self._tokens.values()]
        )
        kept = self._tokenizer.encoder.added_tokens.items()
        parsed.add_tokens(
            [_like(token, self._aliases[token.content], False) for token in self._tokens.values()]
            + [_like(t, t.content, False) for id, t in kept if t.special and id not in self._tokens]
        )
        encoder = library.Encoder(parsed, specials_as_text=True)
        real_ids = np.arange(encoder.size, dtype=np.int32)
        for id, token in self._tokens.items():
            real_ids[encoder.token_to_id(self._aliases[token.content])] = id
        return encoder, real_ids


def _like(token: Any, content: str, special: bool) -> Any:
    flags = {name: getattr(token, name) for name in ("lstrip", "rstrip", "normalized")}
    return tokenizers.AddedToken(content, special=special, **flags)


def _texts(chat: Chat) -> list[str]:
    texts = [one["content"] for one in chat.messages if len(one) == 2]
    if len(texts) == len(chat.messages) and not (chat.tools or chat.variables):
        with contextlib.suppress(TypeError):
            return ["\n".join(texts)]
    texts = []
    pending: list[Any] = [chat.messages, chat.tools, chat.variables]
    while pending:
        if isinstance(value := pending.pop(), str):
            texts.append(value)
        elif isinstance(value, dict | list):
            pending += [*value, *value.values()] if isinstance(value, dict) else value
    return texts
