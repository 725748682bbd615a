"""Every template that TRL ships, against conversations of every shape.

`transformers` is the judge of what a template can express: it renders each conversation in every
form that some template takes.
"""

import datetime
import itertools
import json
import re
from typing import NamedTuple

import pytest

from recordmill.transforms.chat.chat_encoder import ChatEncoder, ChatSettings
from recordmill.transforms.chat.messages import ROLES, BadChatError
from recordmill.transforms.chat.shapes import Shape
from recordmill.transforms.text.tokenizer_files import load_tokenizer
from tests.support import text_judges
from tests.support.chat_cases import CHATS, TOKEN, VARIABLES, required_words, tokenizer_for, words
from tests.support.json_files import write_lines

pytestmark = pytest.mark.judged
TODAY = datetime.date.today()


class Result(NamedTuple):
    text: str
    mask: list
    """For each character, whether its token is trained on."""

    @property
    def trained(self):
        return runs(self.text, self.mask)


def runs(text, mask):
    pairs = itertools.groupby(zip(text, mask, strict=True), lambda pair: pair[1])
    return ["".join(character for character, _ in run) for is_on, run in pairs if is_on]


def decoded(tokenizer, ids, is_trained):
    pairs = itertools.groupby(zip(ids, is_trained, strict=True), lambda pair: pair[1])
    pieces = [(tokenizer.encoder.decode([id for id, _ in run]), is_on) for is_on, run in pairs]
    return Result("".join(text for text, _ in pieces), [on for text, on in pieces for _ in text])


def forms(chat):
    """The chat as each family of templates wants it."""

    def changed(message, as_text, null, key, content, role):
        message = json.loads(re.sub(r"call_0+(\d{9})", r"\1", json.dumps(message)))
        for number, call in enumerate(message.get("tool_calls", ())):
            arguments = call["function"]["arguments"]
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            call["function"]["arguments"] = json.dumps(arguments) if as_text else arguments
            call.setdefault("id", f"{number:09}")
        if message["role"] == "tool":
            message.setdefault("tool_call_id", f"{0:09}")
        text = message["content"] or ""
        text = text if isinstance(text, str) else "\n".join(part["text"] for part in text)
        thought = message.pop("thinking", None) or message.pop("reasoning_content", None)
        if thought and key == "inline":
            text = f"<think>{thought}</think>{text}"
        parts = [{"type": "text", "text": text}]
        if thought and key == "part":
            text = parts = [{"type": "thinking", "thinking": thought}, *parts]
        elif thought and key != "inline":
            message[key] = thought
        message["content"] = (parts if content == "parts" else text) if text else null
        return message | {"role": role} if message["role"] == "developer" else message

    keys = ["reasoning_content", "reasoning", "thinking", "part", "inline"]
    choices = itertools.product(
        [0, 1], ["", None], keys, ["text", "parts"], ["developer", "system"]
    )
    every = ([changed(message, *choice) for message in chat["messages"]] for choice in choices)
    return [(json.loads(one), chat.get("tools")) for one in dict.fromkeys(map(json.dumps, every))]


def outcomes(folder):
    """The templates, and by template and chat, our result and those of `transformers`."""
    files = sorted((text_judges.PACKAGES / "trl/chat_templates").glob("*.jinja"))
    templates, ours = {file.stem: file.read_text("utf-8") for file in files}, {}
    for name, source in templates.items():
        tokenizer = load_tokenizer(str(tokenizer_for(source, folder / "tokenizer")))
        encoder = ChatEncoder(ChatSettings((source, source), VARIABLES, TODAY, "plain"), tokenizer)
        for shape, record in CHATS.items():
            chat = Shape({}, ROLES).chat(json.loads(json.dumps(record)))
            answers = (n for n, one in enumerate(chat.messages) if one["role"] == "assistant")
            try:
                ids, is_trained, _ = encoder.tokens([encoder.example(chat, tuple(answers))])
                ours[name, shape] = decoded(tokenizer, ids.tolist(), is_trained.tolist())
            except BadChatError as bad:
                ours[name, shape] = str(bad)
    every = {shape: forms(chat) for shape, chat in CHATS.items()}
    chats = {key: every[key[1]] for key in ours}
    theirs = text_judges.ask(text_judges.transformers_renderings, templates, chats, VARIABLES)
    return templates, ours, {key: list(filter(None, found)) for key, found in theirs.items()}


def test_every_template(tmp_path):
    templates, ours, theirs = outcomes(tmp_path)
    assert len(templates) > 200
    accepted = {key: result for key, result in ours.items() if isinstance(result, Result)}
    for (name, shape), result in accepted.items():
        check_labels(f"{name}: {shape}", CHATS[shape], result)
    sound = {
        key: [text for text, _ in found if is_sound(key[1], text, templates[key[0]])]
        for key, found in theirs.items()
    }
    expressible = {
        key
        for key, texts in sound.items()
        if any(required_words(CHATS[key[1]]) <= words(text) for text in texts)
    }
    for key in ours.keys() - accepted.keys():
        check_cause(key, ours[key], key in expressible, sound[key])
    assert len(expressible & accepted.keys()) >= 0.95 * len(expressible) > 3000
    compared = [check_mask(key, result, theirs) for key, result in accepted.items()]
    assert sum(compared) > 1000


def is_sound(shape, text, template):
    """A dump of parts is no way to write them, nor are tags that the template does not know."""
    is_dumped = re.search(r"""["']type["']: ["'](text|thinking)["']""", text)
    is_foreign = "<think>" in text and "think>" not in template and shape != "inline reasoning"
    return not (is_dumped or is_foreign)


def check_labels(where, chat, result):
    trained, is_own = words(" ".join(result.trained)), re.compile("assistant|reasoning|value|name")
    assert required_words(chat) <= words(result.text), where
    assert trained == set(filter(is_own.search, words(chat["messages"]) & words(result.text))), (
        where
    )
    assert not re.search(r"""\bNone\b|\\"place|'place'|["']type["']: ["']text""", result.text), (
        where
    )
    for turn in result.trained:
        last = list(TOKEN.finditer(turn))[-1]
        assert words(turn) and not turn[last.end() :].strip(), where
        assert not re.search(r"(?i)think|/tool_call|call▁end", last[0]), where


def check_cause(key, reason, is_expressible, texts):
    assert not words(reason), key
    if "no stop token" in reason:
        assert any(
            re.search("<｜tool▁call▁end｜><｜tool▁outputs▁begin｜>", text) for text in texts
        ), key
    elif "no place for the reasoning" in reason:
        # Only as tags inside an answer, in a template that has a place which is switched off.
        thoughts = [text for text in texts if "Xreasoning" in text]
        assert all("<think>Xreasoning" in text for text in thoughts), key
        assert not thoughts or key[0].startswith("laguna"), key
    elif key[0].startswith("deepseek_r1") and key[1] == "call with reasoning":
        # It has a place for reasoning only in the content, and writes no call beside content.
        return
    else:
        assert not is_expressible, (key, reason)
    kinds = {"`tool_calls`": "name|value", "`tools`": "definition", "the reasoning": "reasoning"}
    for named, kind in kinds.items():
        if f"leaves out {named}" in reason.replace("the `", "`").replace("its `", "`"):
            wanted = {word for word in required_words(CHATS[key[1]]) if re.search(kind, word)}
            assert not any(wanted <= words(text) for text in texts), (key, reason)


def check_mask(key, result, theirs):
    """Against TRL's training template, where that gives the same text.

    They may differ in white space, in what the generation prompt holds (a header, an opening of
    reasoning), and in an end of text after the stop token. And a few of TRL's leave reasoning out.
    """
    found = theirs.get((f"{key[0]}_training", key[1]), ())
    if (spans := next((spans for text, spans in found if text == result.text), None)) is None:
        return False
    mask = [any(start <= at < end for start, end in spans) for at in range(len(result.text))]
    differing = [one != other for one, other in zip(mask, result.mask, strict=True)]
    headers = r"<assistant>|<\|(im_)?start\|>assistant|<\|turn>model"
    stated = rf"{headers}|</?think>|<\|channel>thought|<eos>|Xreasoning.*"
    for piece in runs(result.text, differing):
        assert not re.sub(stated, "", piece).strip(), (key, piece)
    return True


@pytest.mark.parametrize("name", ["gemma4", "glm4moe", "mistral_medium_3_5", "qwen2_5"])
def test_the_step_trains_on_the_assistant_alone(job, name):
    file = text_judges.PACKAGES / f"trl/chat_templates/{name}.jinja"
    tokenizer = load_tokenizer(str(tokenizer_for(file.read_text("utf-8"), "tokenizer")))
    chats = [CHATS[shape] for shape in ("turns", "parts", "tools", "parallel as objects")]
    step = {"type": "tokenize_chat", "tokenizer": "tokenizer", "template": str(file)}
    for chat, row in zip(chats, job.table(write_lines(chats), step).to_pylist(), strict=True):
        is_trained = [label != -100 for label in row["labels"]]
        check_labels(name, chat, decoded(tokenizer, row["input_ids"], is_trained))
