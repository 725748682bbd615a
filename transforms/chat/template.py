"""A chat template in Jinja's sandbox, which also tells what text each message became."""

from __future__ import annotations

import datetime
import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from recordmill.transforms.chat.shapes import BadChatError, Chat

Span = tuple[int, int]
_TRACKER = "_recordmill_tracker"
_GENERATION = -1
_MOST_CHARACTERS = 64 << 20


@dataclass
class Rendered:
    text: str = ""
    turns: dict[int, list[Span]] = field(default_factory=dict)
    """By a message's number, what was written while a loop was at it."""
    generated: list[Span] = field(default_factory=list)
    """What was written in `generation` blocks."""


class _Tracker:
    def __init__(self, chat: Chat) -> None:
        self._numbers = {id(message): number for number, message in enumerate(chat.messages)}
        self.loops: dict[int, int] = {}

    def __call__(self, loop: int, item: Any) -> None:
        self.loops.pop(loop, None)
        if item is True and loop == _GENERATION:
            self.loops[loop] = _GENERATION
        elif id(item) in self._numbers:
            self.loops[loop] = self._numbers[id(item)]


def _tracking(loop: int, item: nodes.Expr) -> nodes.ExprStmt:
    return nodes.ExprStmt(
        nodes.Call(nodes.Name(_TRACKER, "load"), [nodes.Const(loop), item], [], None, None)
    )


class _GenerationBlocks(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        edges = (_tracking(_GENERATION, nodes.Const(inside)) for inside in (True, False))
        return [next(edges), nodes.Scope(body), next(edges)]


class _TrackedLoops(NodeTransformer):
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def visit_For(self, loop: nodes.For) -> list[nodes.Node]:
        self.generic_visit(loop)
        if not isinstance(loop.target, nodes.Name):
            return [loop]
        number = next(self._numbers)
        loop.body.insert(0, _tracking(number, nodes.Name(loop.target.name, "load")))
        return [loop, _tracking(number, nodes.Const(None))]


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own sorts keys and escapes for HTML, and models were not trained on that."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    """Raises `jinja2.TemplateSyntaxError`. Threads may share it."""

    def __init__(
        self, source: str, variables: Mapping[str, Any], date: datetime.date | None
    ) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationBlocks, "jinja2.ext.loopcontrols"],
        )
        del sandbox.globals["lipsum"], sandbox.filters["random"]
        sandbox.filters["tojson"] = _to_json
        sandbox.globals["raise_exception"] = _refuse
        if date:
            sandbox.globals["strftime_now"] = date.strftime
        tree = _TrackedLoops().visit(sandbox.parse(source))
        tree.set_lineno(1)
        tree.set_environment(sandbox)
        self._template = sandbox.from_string(tree)
        self.source, self.variables = source, variables

    def render(self, chat: Chat, prompting: bool = False) -> Rendered:
        tracker, rendered, pieces, end = _Tracker(chat), Rendered(), [], 0
        for piece in self._pieces(chat, prompting, tracker):
            pieces.append(piece)
            start, end = end, end + len(piece)
            if end > _MOST_CHARACTERS:
                raise BadChatError(f"the template gives over {_MOST_CHARACTERS:,} characters")
            if not (piece and tracker.loops):
                continue
            if _GENERATION in tracker.loops:
                _extend(rendered.generated, start, end)
            owners = (own for own in reversed(tracker.loops.values()) if own != _GENERATION)
            if (owner := next(owners, None)) is not None:
                _extend(rendered.turns.setdefault(owner, []), start, end)
        rendered.text = "".join(pieces)
        return rendered

    def _pieces(self, chat: Chat, prompting: bool, tracker: _Tracker) -> Iterator[str]:
        given = {"messages": chat.messages, "tools": chat.tools, "add_generation_prompt": prompting}
        try:
            yield from self._template.generate(
                {"documents": None, **self.variables, **given, _TRACKER: tracker}
            )
        except Exception as failure:  # A template can raise whatever an expression can.
            advice = ". There is no clock: give a `date`" if "strftime_now" in str(failure) else ""
            raise BadChatError(
                f"the chat template failed: {str(failure).rstrip('.')}{advice}"
            ) from None


def _extend(spans: list[Span], start: int, end: int) -> None:
    spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
