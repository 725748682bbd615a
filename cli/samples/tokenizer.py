"""A toy tokenizer in Hugging Face's layout: a token for each byte and each word of the samples."""

from __future__ import annotations

import json
from typing import Any

from recordmill.cli.samples.files import Files
from recordmill.cli.samples.text import LOOKS, PEOPLE, PLACES, THINGS, VERBS

_SPECIAL = ["<|pad|>", "<|end|>", "<|start|>"]
_SMALL_WORDS = "the that near behind did do".split()
_FIRST_WORDS = "The What system user assistant".split()
_CHAT_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|start|>system\nBe helpful.<|end|>\n{% endif %}"
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for message in messages %}"
    "<|start|>{{ message.role }}\n"
    "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}"
    "{{ message.content }}"
    "{% for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def _byte_tokens() -> list[str]:
    """A byte-level vocabulary spells the bytes that do not print as letters from U+0100 on."""
    hidden = [*range(33), *range(127, 161), 173]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]


def _pair_template() -> dict[str, Any]:
    def piece(id: str, segment: int) -> dict[str, Any]:
        return {"SpecialToken" if id in _SPECIAL else "Sequence": {"id": id, "type_id": segment}}

    pair = [("<|start|>", 0), ("A", 0), ("<|end|>", 0), ("B", 1), ("<|end|>", 1)]
    return {
        "type": "TemplateProcessing",
        "single": [piece("A", 0)],
        "pair": [piece(*item) for item in pair],
        "special_tokens": {
            token: {"id": token, "ids": [id], "tokens": [token]}
            for id, token in enumerate(_SPECIAL)
        },
    }


def toy_tokenizer() -> Files:
    by_byte = _byte_tokens()
    words = [*_SMALL_WORDS, *PEOPLE, *VERBS, *LOOKS, *THINGS, *PLACES, "The"]
    tokens = [*_SPECIAL, *by_byte, *_FIRST_WORDS, *(by_byte[ord(" ")] + word for word in words)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": id, "content": token, "special": True, **flags}
            for id, token in enumerate(_SPECIAL)
        ],
        "pre_tokenizer": byte_level,
        "post_processor": _pair_template(),
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            # A word that the vocabulary holds is one token, and any other falls into its bytes.
            "ignore_merges": True,
            "vocab": {token: id for id, token in enumerate(tokens)},
            "merges": [],
        },
    }
    settings = {"pad_token": "<|pad|>", "eos_token": "<|end|>", "chat_template": _CHAT_TEMPLATE}
    return {
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps(settings, indent=1).encode(),
    }
