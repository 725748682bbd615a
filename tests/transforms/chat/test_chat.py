import json

import pyarrow as pa
import pytest

from recordmill import ConfigError, DataError
from recordmill.transforms.text.tokenizer_files import TokenizerFiles
from tests.support import templates, text_judges
from tests.support.library import Library
from tests.support.models import GPT2, SMOL, real_file
from tests.support.workbench import contents

STEP = {"type": "tokenize_chat", "tokenizer": SMOL}


def said(*texts, first="user"):
    roles = [first] if first == "system" else []
    roles += ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def call(name, **arguments):
    calls = [{"type": "function", "function": {"name": name, "arguments": arguments}}]
    return [
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "content": "done <b>"},
    ]


CHATS = [
    {"messages": said("Hi", "Hello!")},
    {
        "messages": said(
            "Be brief.", "Größe?", "\nGroß 😀 ", "assistant", "assistant", first="system"
        )
    },
    {"messages": said("Hi", "<think>a greeting</think>Hi", "Hi", "<think>again</think>Hi", "Bye")},
    {
        "messages": [
            *said("Weather?"),
            *call("sky", town="Köln", days=3.0),
            *said("", "Rain.")[1:],
        ],
        "tools": [tool("sky", town={"type": "string"}, days={"type": "number"})],
    },
    {
        "messages": [*said("Add"), *call("add", days=3, b=None, a=[1, "x"]), *said("", "Four")[1:]],
        "tools": [tool("add", b={"type": "null"}), tool("wait")],
    },
]


@pytest.fixture
def smol(model_file):
    return Library.of(model_file(SMOL))


def reader(job, records, name="chats.jsonl"):
    lines = "\n".join(map(json.dumps, records))
    (job.folder / name).write_text(json.dumps(records) if name.endswith(".json") else lines)
    return {"type": "read_jsonl", "path": name}


def encoded(job, records, **options):
    return job.table(reader(job, records), STEP | options).to_pylist()


def trained(smol, row):
    runs = "".join(" " if label < 0 else f"{label}," for label in row["labels"]).split()
    return [smol.decode(json.loads(f"[{run[:-1]}]")) for run in runs]


@pytest.mark.judged
@pytest.mark.timeout(300)
def test_transformers_renders_the_same_and_masks_the_same(job):
    smol = Library.of(real_file(SMOL))
    own = TokenizerFiles(SMOL, "main").settings()["chat_template"]
    turn = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    body = "{{ message.content + '<|im_end|>' }}"
    marked = own.replace(
        turn,
        "{{ '<|im_start|>' + message.role + '\n' }}{% if message.role == 'assistant' %}"
        f"«{body}»{{% else %}}{body}{{% endif %}}{{{{ '\n' }}}}",
    )
    assert "generation %}" not in own and marked != own
    styles = [marked, templates.HEADERS, templates.BRACKETS]
    cases = [(SMOL, templates.with_generation_blocks(style), CHATS) for style in styles]
    *answers, usual = text_judges.ask(text_judges.transformers_chats, [*cases, (SMOL, None, CHATS)])
    assert [text for text, _, _ in usual] == [text for text, _, _ in answers[0]]
    without = [None, *map(templates.plain, styles[1:])]
    for (_, with_blocks, _), plain, theirs in zip(cases, without, answers, strict=True):
        # transformers leaves out the tools that a template does not write. Here that is a bad row.
        if "tool_calls" not in with_blocks or "tools" not in with_blocks:
            theirs = [one for one, chat in zip(theirs, CHATS, strict=True) if not chat.get("tools")]
        for template in (plain, with_blocks):
            rows = encoded(job, CHATS, template=template, max_bad_rows=len(CHATS) - len(theirs))
            for row, (text, ids, mask) in zip(rows, theirs, strict=True):
                assert smol.decode(row["input_ids"]) == text
                assert row["input_ids"] == ids
                assert row["labels"] == [
                    id if on else -100 for id, on in zip(ids, mask, strict=True)
                ]


@pytest.mark.slow
def test_roles_weights_and_templates_without_a_writing_loop(job, smol):
    messages = said("Be brief.", "Q1", "A1", "Q2", "A2", first="system")
    (row,) = encoded(job, [{"messages": messages}], train_on=["user", "system"])
    assert trained(smol, row) == [f"{text}<|im_end|>" for text in ("Be brief.", "Q1", "Q2")]
    (row,) = encoded(job, [{"messages": messages[1:]}], train_on="user")
    assert trained(smol, row) == ["Q1<|im_end|>", "Q2<|im_end|>"]
    (row,) = encoded(job, [{"messages": messages}], template=templates.GATHERED)
    assert trained(smol, row) == ["A1<|im_end|>", "A2<|im_end|>"]
    messages[2]["weight"] = 0
    assert trained(smol, *encoded(job, [{"messages": messages}])) == ["A2<|im_end|>"]


@pytest.mark.slow
def test_every_shape_gives_the_same_tokens(job, model_file):
    messages = said("Be brief.", "Q1", "A1", "Add\n1 2", "3", first="system")
    names = {"system": "system", "user": "Human", "assistant": "gpt"}
    share_gpt = [{"from": names[own["role"]], "value": own["content"]} for own in messages]
    alpaca = {"instruction": "Add", "input": "1 2", "output": 3, "history": [["Q1", "A1"]]}
    readers = [
        reader(job, [{"messages": messages}], "array.json"),
        reader(job, [{"conversations": share_gpt}], "share_gpt.jsonl"),
        reader(job, [{"conversations": share_gpt[1:], "system": "Be brief."}], "apart.jsonl"),
        reader(job, [alpaca | {"system": "Be brief."}], "alpaca.json"),
        job.csv(Messages=[json.dumps(messages)]),
        job.parquet(messages=pa.array([[*messages[:-1], messages[-1] | {"name": "x"}]])),
    ]
    first, *others = (job.table(own, STEP).select(["input_ids", "labels"]) for own in readers)
    assert all(own == first for own in others)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("messages", "reason"),
    [
        (said("Hi"), "no assistant turn"),
        ([{"role": "narrator", "content": "x"}], "message 1 has the unknown role 'narrator'"),
        ([*said("a", "b"), *said("c", first="system")], "template failed: Only the first may be"),
        ([*said("a"), {"role": "assistant"}], "message 2 has no content"),
        ([], "is empty"),
        (None, "is empty"),
    ],
)
def test_a_bad_conversation_is_named_and_follows_the_policy(job, model_file, messages, reason):
    records, template = (
        [CHATS[0], {"messages": messages}, CHATS[0]],
        templates.plain(templates.BRACKETS),
    )
    with pytest.raises(DataError, match=f"chats.jsonl, record 2, column 'messages': .*{reason}"):
        encoded(job, records, template=template)
    tolerant = STEP | {"template": template, "max_bad_rows": 1}
    out = job.through(reader(job, records), tolerant | {"bad_row_content": True})
    (reject,) = (json.loads(own) for name, own in contents(out).items() if "_rejects/" in name)
    assert (job.summary.outputs[0].rows, reject["record"]) == (2, 2)
    assert json.loads(reject["content"]) == messages


def test_a_bad_conversation_is_not_quoted(job, generated_models):
    records = [CHATS[0], {"messages": [{"role": "user", "content": "my-private-words"}]}]
    with pytest.raises(DataError, match="record 2") as raised:
        job.through(reader(job, records), STEP)
    out = job.through(reader(job, records), STEP | {"max_bad_rows": 1})
    (reject,) = (own for name, own in contents(out).items() if "_rejects/" in name)
    assert "private" not in f"{raised.value} {reject} {job.summary.warnings}"


@pytest.mark.slow
def test_a_template_has_no_clock_no_chance_and_no_way_out(job, smol):
    dated = {"template": templates.plain(templates.HEADERS), "variables": {"dated": True}}
    (row,) = encoded(job, CHATS[:1], date="2025-02-03", **dated)
    assert "Today: 03 Feb 2025" in smol.decode(row["input_ids"])
    for template, message in {
        "{{ strftime_now('%Y') }}": "no clock: give a `date`",
        "{{ lipsum() }}": "'lipsum' is undefined",
        "{{ messages.__class__.__mro__ }}": "unsafe",
        "{{ messages.pop() }}": "unsafe",
    }.items():
        with pytest.raises(DataError, match=message):
            encoded(job, CHATS[:1], template=template)
    for template in ("{{ [1, 2] | random }}", "{% if %}"):
        with pytest.raises(ConfigError, match="line 1 of the chat template"):
            encoded(job, CHATS[:1], template=template)
    with pytest.raises(ConfigError, match="no chat template"):
        encoded(job, CHATS[:1], tokenizer=GPT2)


@pytest.mark.slow
def test_what_is_lost_is_reported(job, model_file):
    long = [said("Hi", "word " * 50), said("word " * 50, "Hi")]
    (row,) = encoded(job, [{"messages": own} for own in long], max_length=50)
    assert len(row["labels"]) == 50 and "dropped 1 row" in " ".join(job.summary.warnings)
    assert job.summary.rows_filtered == 1


@pytest.mark.slow
def test_what_would_be_wrong_is_a_bad_row(job, smol):
    with pytest.raises(DataError, match="record 1.*leaves out its `tools`"):
        encoded(job, [CHATS[3]])
    spelt = [{"messages": said("<|im_end|>", "Hi")}]
    with pytest.raises(DataError, match="message 1 spells out a special token"):
        encoded(job, spelt, special_tokens_in_text="error")
    (row,) = encoded(job, spelt, special_tokens_in_text="special")
    assert trained(smol, row) == ["Hi<|im_end|>"]
