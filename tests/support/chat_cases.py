"""Made-up conversations in every shape, and a judge of what a template makes of them.

A word such as `Xuser1x` marks each text, by who wrote it.
"""

import json
import re
from pathlib import Path

from tests.support.models import byte_pairs

WORD = re.compile(r"X(system|user|tool|assistant|reasoning|name|value|definition)\d+x")
TOKEN = re.compile(r"<[^<>\s]{1,64}>|\[/?[A-Z_]{1,32}\]")
VARIABLES = {"bos_token": "<bos>", "eos_token": "<eos>"}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def user(n):
    return say("user", f"Xuser{n}x, is it “so”?")


def assistant(n, **more):
    return say("assistant", f"Xassistant{n}x, it is.", **more)


def parts(role, *numbers):
    return say(role, [{"type": "text", "text": f"X{role}{n}x and so on."} for n in numbers])


def calling(*numbers, as_text=False, content=None, ids=True, **more):
    def call(n):
        arguments = {"place": f"Xvalue{n}x", "days": n}
        function = {
            "name": f"Xname{n}x",
            "arguments": json.dumps(arguments) if as_text else arguments,
        }
        return ({"id": f"call_{n:024}"} if ids else {}) | {"type": "function", "function": function}

    return say("assistant", content, tool_calls=[call(n) for n in numbers], **more)


def result(n, ids=True):
    return say("tool", f"Xtool{n}x degrees", **({"tool_call_id": f"call_{n:024}"} if ids else {}))


def tools(*numbers):
    properties = {
        "place": {"type": "string", "description": "Where"},
        "days": {"type": "integer", "description": "How long"},
    }
    parameters = {"type": "object", "properties": properties, "required": ["place"]}
    described = (
        {"name": f"Xname{n}x", "description": f"Xdefinition{n}x", "parameters": parameters}
        for n in numbers
    )
    return [{"type": "function", "function": function} for function in described]


def thought(n, key="reasoning_content"):
    return {key: f"Xreasoning{n}x, I think."}


def inline(n):
    return say("assistant", f"<think>\nXreasoning{n}x\n</think>\n\nXassistant{n}x, it is.")


_SYSTEM = say("system", "Xsystem1x, be brief.")
_CHATS = {
    "plain": [user(1), assistant(1)],
    "turns": [user(1), assistant(1), user(2), assistant(2)],
    "system": [_SYSTEM, user(1), assistant(1), user(2), assistant(2)],
    "developer": [_SYSTEM | {"role": "developer"}, user(1), assistant(1)],
    "ends with the user": [user(1), assistant(1), user(2)],
    "spaces": [
        say("user", " Xuser1x\n"),
        say("assistant", "\nXassistant1x \n"),
        user(2),
        assistant(2),
    ],
    "one part": [parts("user", 1), parts("assistant", 1)],
    "parts": [parts("system", 1, 2), parts("user", 1, 2), parts("assistant", 1, 2)],
    "reasoning": [user(1), assistant(1, **thought(1))],
    "thinking": [user(1), assistant(1, **thought(1, "thinking"))],
    "earlier reasoning": [user(1), assistant(1, **thought(1)), user(2), assistant(2, **thought(2))],
    "inline reasoning": [user(1), inline(1), user(2), inline(2)],
    "last call": [user(1), calling(1)],
    "call as text": [user(1), calling(1, as_text=True), result(1), assistant(1)],
    "call as object": [
        user(1),
        calling(1, content=""),
        result(1),
        assistant(1),
        user(2),
        assistant(2),
    ],
    "call without ids": [user(1), calling(1, ids=False), result(1, ids=False), assistant(1)],
    "call with words": [user(1), calling(1, content="Xassistant2x"), result(1), assistant(1)],
    "call with reasoning": [user(1), calling(1, **thought(1)), result(1), assistant(1)],
    "calls in turn": [user(1), calling(1), result(1), calling(2), result(2), assistant(1)],
    "parallel as text": [user(1), calling(1, 2, as_text=True), result(1), result(2), assistant(1)],
    "parallel as objects": [user(1), calling(1, 2), result(1), result(2), assistant(1)],
    "result in parts": [user(1), calling(1), result(1) | parts("tool", 1), assistant(1)],
}
CHATS = {name: {"messages": messages} for name, messages in _CHATS.items()}
CHATS["tools"] = {"messages": _CHATS["call as text"], "tools": tools(1, 2)}
CHATS["system and tools"] = {"messages": [_SYSTEM, *_CHATS["calls in turn"]], "tools": tools(1, 2)}


def words(value):
    return {
        match[0] for match in WORD.finditer(value if isinstance(value, str) else json.dumps(value))
    }


def required_words(chat):
    """All but the reasoning of earlier turns, which a template may strip."""
    earlier = {word for word in words(chat["messages"][:-1]) if "reasoning" in word}
    return words(chat) - earlier


def tokenizer_for(template, folder):
    """Saves a tokenizer of bytes whose special tokens are those that the template spells."""
    tokens = sorted({*TOKEN.findall(template), *VARIABLES.values()})
    tokens = [token for token in tokens if not re.search(r"""["'{}\\]""", token.replace('|"|', ""))]
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "tokenizer.json").write_text(json.dumps(byte_pairs(tokens)))
    Path(folder, "tokenizer_config.json").write_text(json.dumps(VARIABLES))
    return Path(folder, "tokenizer.json")
