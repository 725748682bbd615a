"""A chat template in Jinja's sandbox."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from recordmill.transforms.chat.messages import BadChatError, Message

BLOCK_EDGES = "_recordmill_block_start", "_recordmill_block_end"
"""Variables that are written around each `generation` block. They are empty by default."""
_MOST_CHARACTERS = 64 << 20
_LOOP_FACTS = frozenset(["first", "last", "index", "index0"])
_DICT_ATTRIBUTES = frozenset(dir(dict))


class TemplateFailedError(BadChatError):
    """The template raised. Unlike other bad chats' messages, this one may quote the chat."""


class _GenerationBlocks(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.Name(edge, "load")]) for edge in BLOCK_EDGES)
        return [node.set_lineno(line) for node in (start, nodes.Scope(body), end)]


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # The commonest lookups. Jinja's own way to them takes most of a rendering's time.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in _LOOP_FACTS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own sorts keys and escapes for HTML, and models were not trained on that."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    """Raises `jinja2.TemplateSyntaxError`. Threads may share it."""

    def __init__(self, source: str, date: datetime.date | None) -> None:
        sandbox = _Sandbox(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationBlocks, "jinja2.ext.loopcontrols"],
        )
        del sandbox.globals["lipsum"], sandbox.filters["random"]
        sandbox.filters["tojson"] = _to_json
        sandbox.globals["raise_exception"] = _refuse
        if date:
            sandbox.globals["strftime_now"] = date.strftime
        self._template = sandbox.from_string(source)
        self._defaults = {**sandbox.globals, "documents": None, **dict.fromkeys(BLOCK_EDGES, "")}
        self.source = source

    def render(
        self,
        messages: Sequence[Message],
        tools: list[Any] | None,
        variables: Mapping[str, Any],
        prompting: bool = False,
    ) -> str:
        given = {"messages": messages, "tools": tools, "add_generation_prompt": prompting}
        context = self._template.new_context({**self._defaults, **variables, **given}, shared=True)
        pieces, size = [], 0
        try:
            for piece in self._template.root_render_func(context):
                pieces.append(piece)
                if (size := size + len(piece)) > _MOST_CHARACTERS:
                    _refuse(f"it gives over {_MOST_CHARACTERS:,} characters")
        except Exception as failure:  # A template can raise whatever an expression can.
            advice = ". There is no clock: give a `date`" if "strftime_now" in str(failure) else ""
            raise TemplateFailedError(
                f"the chat template failed: {str(failure).rstrip('.')}{advice}"
            ) from None
        return "".join(pieces)
