"""Messages are brought to the form that a template takes, and the result is checked."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordmill import ConfigError, DataError
from recordmill.cli.main import exit_code
from recordmill.transforms.chat.chat_encoder import ChatEncoder, ChatSettings
from recordmill.transforms.chat.messages import ROLES, BadChatError
from recordmill.transforms.chat.shapes import Shape
from recordmill.transforms.text.batch_tokenizer import BatchTokenizer
from tests.support import text_judges
from tests.support.chat_cases import CHATS, say
from tests.support.json_files import write_lines
from tests.support.library import Library
from tests.support.models import SMOL, byte_pairs, generated_file

START, END = "<|im_start|>", "<|im_end|>"
TOKENIZER = BatchTokenizer(json.dumps(byte_pairs([START, END, "<|user|>", "<|tool|>"])).encode())
STEP = {"type": "tokenize_chat", "tokenizer": SMOL}


def loop(body):
    turn = f"{START}{{{{ m.role }}}}\n{body}{END}\n"
    prompt = f"{{% if add_generation_prompt %}}{START}assistant\n{{% endif %}}"
    return f"{{% for m in messages %}}{turn}{{% endfor %}}{prompt}"


def calls(body):
    return loop(f"{{{{ m.content }}}}{{% for c in m.tool_calls or [] %}}{body}{{% endfor %}}")


PLAIN = loop("{{ m.content }}")
AS_JSON = calls("{{ c.function.name }}{{ c.function.arguments | tojson }}")
ASKED = say("user", "Q")


def call(arguments, content=None):
    return say(
        "assistant", content, tool_calls=[{"function": {"name": "f", "arguments": arguments}}]
    )


def tokens(template, messages, tokenizer=TOKENIZER):
    settings = ChatSettings((template, template), {"eos_token": END}, None, "plain")
    encoder, chat = ChatEncoder(settings, tokenizer), Shape({}, ROLES).chat({"messages": messages})
    answers = tuple(n for n, one in enumerate(chat.messages) if one["role"] == "assistant")
    return encoder.tokens([encoder.example(chat, answers)])


def trained(template, *messages):
    ids, is_trained, _ = tokens(template, list(messages))
    return TOKENIZER.encoder.decode(ids[is_trained].tolist())


@pytest.mark.parametrize("arguments", [{"a": "é"}, '{"a":"\\u00e9"}'])
@pytest.mark.parametrize(
    "body",
    [
        "{{ c.function.name }}{{ c.function.arguments | tojson }}",
        "{{ c.function.name + c.function.arguments }}",
        "{{ c.function.name }}{{ c.function.arguments }}",
        "{{ c.name }}{{ c.arguments | tojson }}",
        "{{ raise_exception('id') if c.id | length != 9 }}{{ c.function.name }}"
        "{{ c.function.arguments | tojson }}",
    ],
)
def test_arguments_come_out_as_json_once(body, arguments):
    assert trained(calls(body), ASKED, call(arguments)) == 'f{"a": "é"}' + END


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("{{ m.content | trim }}", "a\nb"),
        ("{{ m.content if m.content is string }}", "a\nb"),
        ("{{ m.content[0].text }}", "a\nb"),
        ("{% for part in m.content %}{{ part.text }}{% endfor %}", "ab"),
    ],
)
def test_parts_become_what_the_template_takes(body, wanted):
    parts = [{"type": "text", "text": "a"}, {"type": "output_text", "text": "b"}]
    assert trained(loop(body), ASKED, say("assistant", parts)) == wanted + END


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_reasoning_and_roles_find_their_places(key):
    template = loop("{{ m.thinking or '' }}{{ m.content }}")
    ids, _, _ = tokens(
        template, [say("developer", "D"), ASKED, say("assistant", "A", **{key: "R"})]
    )
    wanted = f"{START}system\nD{END}\n{START}user\nQ{END}\n{START}assistant\nRA{END}\n"
    assert TOKENIZER.encoder.decode(ids.tolist()) == wanted


def test_empty_keys_of_other_rows_hide_nothing():
    parts = loop("{{ m.thinking }}{% for p in m.content %}{{ p.text or '<image>' }}{% endfor %}")
    asked = say("user", [{"type": "image", "text": None}, {"type": "text", "text": "Q"}])
    answer = say("assistant", "A", reasoning_content="", thinking="R")
    assert trained(parts, asked, answer) == f"RA{END}"


def test_a_turn_that_only_the_next_one_ends_is_trained_with_that_token():
    template = (
        "{% for m in messages %}{{ {'user': '<|user|>', 'tool': '<|tool|>'}.get(m.role, '<bot>') }}"
        "{{ m.content }}{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>"
        "{% endfor %}{% endfor %}"
    )
    written = '<call>{"name": "f", "arguments": {}}</call><|tool|>'
    chat = [ASKED, call({}), say("tool", "T"), say("assistant", "A"), ASKED, call({})]
    assert trained(template, *chat) == f"{written}A<|user|>{written}"
    assert trained(template, ASKED, say("assistant", "A")) == "A<|user|>"


def test_a_result_inside_the_assistants_turn_is_not_trained_on():
    template = calls(
        "{{ c.function.name }}<|tool|>{{ c.function.name }}:{{ messages[2].content }};"
    ).replace("in messages %}", "in messages if m.role != 'tool' %}")
    chat = [ASKED, call({}), say("tool", "T"), say("assistant", "A")]
    with pytest.raises(BadChatError, match="ends message 2 with no stop token"):
        trained(template.replace("<|tool|>", " "), *chat)
    assert trained(template, *chat) == f"f<|tool|>A{END}"


@pytest.mark.parametrize(
    ("template", "message", "reason"),
    [
        (PLAIN, call({"a": "secret"}), "leaves out the `tool_calls` of message 2"),
        (
            PLAIN,
            say("assistant", "A", reasoning="secret"),
            "no place for the reasoning of message 2",
        ),
        (
            PLAIN,
            say("assistant", [{"type": "image", "url": "secret"}]),
            "`image` part of message 2",
        ),
        (AS_JSON, call("{secret"), "arguments in message 2 are not a JSON object"),
        (loop("{{ m.content[:20] }}"), say("assistant", "secret" * 9), "the text of message 2"),
        (
            loop("{{ m.content.split('</think>')[-1] }}"),
            say("assistant", "<think>secret</think>A"),
            "leaves out the reasoning of message 2",
        ),
        (loop("{{ m.content }}{{ m.content | length }}"), say("assistant", "secret"), "told apart"),
        (loop("{{ raise_exception(m.content) }}"), say("assistant", "secret"), "template failed"),
    ],
)
def test_a_bad_conversation_names_its_cause_and_not_its_content(template, message, reason):
    with pytest.raises(BadChatError, match=reason) as raised:
        trained(template, say("user", "secret"), message)
    assert "secret" not in str(raised.value)


PIECES = [START, END, "assistant", "\n", " ", "a", "é", "<", "<b>", "</think>", "\\ufdd0", "😀"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


@given(texts=st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3), trims=st.booleans())
def test_whatever_the_messages_say_they_stay_text(texts, trims):
    """Against a model that encodes each turn by itself."""
    messages = [
        say(*one) for pair in texts for one in zip(("user", "assistant"), pair, strict=True)
    ]
    template = loop("{{ m.content | trim }}" if trims else "{{ m.content }}")
    ids, is_trained, _ = tokens(template, messages)
    said = [(one["role"], one["content"].strip() if trims else one["content"]) for one in messages]
    decode = TOKENIZER.encoder.decode
    assert decode(ids.tolist()) == "".join(f"{START}{role}\n{text}{END}\n" for role, text in said)
    assert ids[ids < 4].tolist() == [0, 1] * len(messages)
    assert decode(ids[is_trained].tolist()) == "".join(text + END for _, text in said[1::2])


def test_a_token_that_parts_turns_stays_text_even_if_it_is_not_called_special():
    file = byte_pairs([START, END])
    file["added_tokens"][0]["special"] = False
    tokenizer = BatchTokenizer(json.dumps(file).encode())
    ids, _, _ = tokens(AS_JSON, [say("user", START), call(json.dumps({START: END}))], tokenizer)
    assert ids[ids < 2].tolist() == [0, 1, 0, 1]


def texts(job, records, *before, column="labels", **options):
    reader = write_lines(records) if isinstance(records, list) else records
    table = job.table(reader, *before, STEP | options)
    decode = Library.of(generated_file(SMOL)).decode
    return [decode([id for id in ids if id >= 0]) for ids in table[column].to_pylist()]


TWO_TURNS = [say("user", "Q1"), say("assistant", "A1"), say("user", "Q2"), say("assistant", "A2")]


@pytest.mark.slow
def test_which_turns_make_rows(job, generated_models):
    chats = [{"messages": TWO_TURNS}]
    assert texts(job, chats, train_on="last") == [f"A2{END}"]
    assert texts(job, chats, per_turn=True) == [f"A1{END}", f"A2{END}"]
    assert job.summary.steps[1]["rows_added"] == 1
    first = f"{START}user\nQ1{END}\n{START}assistant\n"
    second = f"{first}A1{END}\n{START}user\nQ2{END}\n{START}assistant\n"
    prompts = {"prompt_only": True, "template": PLAIN, "column": "input_ids"}
    assert texts(job, chats, **prompts) == [second]
    assert texts(job, [{"prompt": "Q1"}], **prompts) == [first]
    assert texts(job, chats, per_turn=True, **prompts) == [first, second]
    assert texts(job, chats, per_turn=True, max_length=12, **prompts) == [first]
    assert "labels" not in job.table(write_lines(chats), STEP | {"prompt_only": True}).column_names


@pytest.mark.slow
def test_per_turn_keeps_the_reasoning_that_a_template_strips(job, generated_models):
    template = loop("{{ m.reasoning_content if loop.last }}{{ m.content }}")
    chats = [
        {"messages": [one | {"thinking": "R"} if n % 2 else one for n, one in enumerate(TWO_TURNS)]}
    ]
    assert texts(job, chats, template=template) == [f"A1{END}RA2{END}"]
    assert texts(job, chats, template=template, per_turn=True) == [f"RA1{END}", f"RA2{END}"]


def test_an_answer_that_is_json_stays_an_answer(job, generated_models):
    answer = '[{"role": "chef", "value": 1}]'
    assert texts(job, [{"instruction": "Q", "output": answer}]) == [answer + END]


@pytest.mark.slow
def test_weights_and_variables_of_a_row(job, generated_models):
    weighted = [one | {"loss_weight": float(n > 1)} for n, one in enumerate(TWO_TURNS)]
    assert texts(job, [{"messages": weighted}]) == [f"A2{END}"]
    rows = [{"messages": TWO_TURNS, "chat_template_kwargs": one} for one in ({"mood": "b"}, None)]
    variables = {"mood": "a", "add_generation_prompt": True}
    options = {"template": "{{ mood }}" + PLAIN, "variables": variables, "column": "input_ids"}
    found = texts(job, rows, **options)
    assert [text[0] for text in found] == ["b", "a"] and found[0].endswith(f"{START}assistant\n")


@pytest.mark.slow
def test_a_struct_adds_no_arguments_and_json_keeps_its_nulls(job, generated_models):
    chats = [[ASKED, call(arguments, "")] for arguments in ({"a": "x"}, {"b": 4})]
    reader = job.parquet(messages=pa.array(chats))
    assert texts(job, reader, template=AS_JSON) == ['f{"a": "x"}' + END, 'f{"b": 4}' + END]
    with_null = [{"messages": [ASKED, call({"a": None})]}]
    assert texts(job, with_null, template=AS_JSON) == ['f{"a": null}' + END]


@pytest.mark.slow
@pytest.mark.parametrize(
    "merge", [{"type": "concat"}, {"type": "mix", "weights": {"a": 1, "b": 1}}]
)
def test_sources_with_and_without_calls_go_together_and_through_sql(job, generated_models, merge):
    system, answer = say("system", "S"), say("assistant", "A")
    files = {"a": [system, ASKED, answer], "b": [system, ASKED, call({"n": 3, "m": 3.0})]}
    for name, messages in files.items():
        (job.folder / f"{name}.jsonl").write_text(json.dumps({"messages": messages}))
    first, second = (
        {"type": "read_jsonl", "name": name, "path": f"{name}.jsonl"} for name in files
    )
    kept = "list_filter(messages, lambda m: m.role <> 'system')"
    for more in ([], [{"type": "derive", "columns": {"messages": kept}}]):
        steps = [second, merge | {"input": ["a", "b"]}, *more]
        found = texts(job, first, *steps, template=AS_JSON, column="input_ids")
        ends = sorted(text.rpartition("assistant\n")[2] for text in found)
        assert ends == [f"A{END}\n", 'f{"n": 3, "m": 3.0}' + f"{END}\n"]
        assert all(("system" in text) != bool(more) for text in found)


@pytest.mark.slow
def test_normalize_chat_gives_one_type_and_changes_no_token(job, generated_models):
    normalize = {"type": "normalize_chat"}
    shapes = [
        list(CHATS.values()),
        [{"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}],
        [{"instruction": "Q", "input": "", "output": "A", "system": "S"}],
        [{"prompt": TWO_TURNS[:3], "completion": TWO_TURNS[3:]}],
    ]
    template = "{{ tools | tojson }}" + AS_JSON.replace(
        "{{ m.content", "{{ m.thinking }}{{ m.content"
    )
    assert len({job.table(write_lines(rows), normalize).schema for rows in shapes}) == 1
    for rows, column in zip(shapes * 2, ["input_ids"] * 4 + ["labels"] * 4, strict=True):
        options = {"template": template, "column": column}
        assert texts(job, rows, normalize, **options) == texts(job, rows, **options)
    with pytest.raises(DataError, match="record 1.*message 1 has a part that is not text"):
        job.table(write_lines([{"messages": [say("user", [{"type": "image"}])]}]), normalize)


@pytest.mark.slow
def test_text_steps_take_messages_less_a_shared_system_prompt(job):
    rules = say("system", " ".join(f"rule{n}" for n in range(300)))
    answers = [" ".join(f"{word}{n}" for n in range(20)) for word in ("a", "b", "a")]
    rows = [
        {"id": n, "messages": [rules, ASKED, say("assistant", text)]}
        for n, text in enumerate(answers)
    ]

    def kept(*steps):
        return job.table(*steps)["id"].to_pylist()

    reader, items = write_lines(rows), job.parquet(item=[answers[1]]) | {"name": "items"}
    assert kept(reader, {"type": "deduplicate_near"}) == [0, 1]
    assert kept(items, reader, {"type": "decontaminate", "against": "items"}) == [0, 2]
    quality = {"type": "text_quality", "rules": "gopher"}
    limits = {"min_stop_words": 0, "min_mean_word_length": 1}
    assert kept(reader, quality | {"set": limits | {"min_words": 21}}) == [0, 1, 2]
    with pytest.raises(ConfigError, match="`c4` rewrites pages"):
        kept(reader, quality | {"rules": "c4"})


@pytest.mark.slow
def test_labels_are_not_lost_on_their_way(job, generated_models):
    rows = [{"messages": [say("user", text), say("assistant", "A")]} for text in ("q" * 99, "q")]
    with pytest.raises(ConfigError, match="no place for `labels`"):
        job.through(write_lines(rows), STEP, to="megatron")
    pack = {"type": "pack", "length": 32, "method": "best_fit", "add": "seq_lengths"}
    for too_long, members in {"truncate": 1, "split": 2}.items():
        packs = job.table(write_lines(rows), STEP, pack | {"too_long": too_long}).to_pylist()
        assert sum(len(one["seq_lengths"]) for one in packs) == members
        assert job.summary.rows_filtered == 2 - members


@pytest.mark.slow
def test_cat_shows_the_mask(job, generated_models, capsys):
    chats = [{"messages": [say("user", "Q\x1b"), say("assistant", "é")]}]
    out = job.through(write_lines(chats), STEP | {"template": PLAIN})
    assert not exit_code(["cat", str(out), "--decode", SMOL])
    assert capsys.readouterr().out == (
        "--- row 1, input_ids: 14 tokens, 3 trained\n"
        f"{START}user\nQ\\x1b{END}\n{START}assistant\n⟦é{END}⟧\n\n"
    )
    assert exit_code(["cat", "in.jsonl", "--decode", SMOL]) == 2
    assert "needs a column `input_ids`" in capsys.readouterr().err


@pytest.mark.judged
def test_both_versions_of_tokenizers_give_the_same_ids(job):
    said = [
        "Größe 😀 1234\n\n5",
        f" a{END}b",
        "中文 don't\t",
        "<think>x</think> y",
        "So, it is. " * 500,
    ]
    rows = [
        {"text": text, "messages": [say("user", text), say("assistant", text)]} for text in said
    ]
    plain = {
        "type": "tokenize",
        "tokenizer": SMOL,
        "text": "text",
        "special_tokens_in_text": "plain",
    }
    steps = [write_lines(rows), plain, {"type": "derive", "columns": {"ids": "input_ids"}}, STEP]
    config = {"steps": [*steps, {"type": "write_parquet", "path": "old"}]}
    version, old = text_judges.ask(text_judges.recordmill_rows, config)
    assert version.startswith("0.23") and old == job.table(*steps).to_pylist()
