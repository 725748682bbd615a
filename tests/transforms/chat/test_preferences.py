import json

import pytest

from recordmill import DataError
from tests.support.chat_cases import say
from tests.support.json_files import write_lines
from tests.support.library import Library
from tests.support.models import SMOL, generated_file

pytestmark = pytest.mark.usefixtures("generated_models")
STEP = {"type": "tokenize_preference", "tokenizer": SMOL}
EARLIER = [say("user", "Hi"), say("assistant", "Hello")]
ASKED = [*EARLIER, say("user", "Fish?")]
GOOD, BAD = [say("assistant", "Yes, cod")], [say("assistant", "Yes, oak")]
SHARE_GPT = [
    {"from": {"user": "human"}.get(m["role"], "gpt"), "value": m["content"]} for m in ASKED
]
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Fish?\n\nAssistant: Yes, "
WHOLE = {"chosen": ASKED + GOOD, "rejected": ASKED + BAD}
SHAPES = {
    "a prompt and answers": {"prompt": ASKED, "chosen": GOOD, "rejected": BAD},
    "whole conversations": WHOLE,
    "the question beside them": {"prompt": "Fish?", "messages": ASKED + GOOD} | WHOLE,
    "the prompt beside them": {"prompt": ASKED} | WHOLE,
    "the better one beside them": {"messages": ASKED + GOOD} | WHOLE,
    "the better one and answers": {"messages": ASKED + GOOD, "chosen": GOOD, "rejected": BAD},
    "as JSON text": {key: json.dumps(value) for key, value in WHOLE.items()},
    "transcripts": {"chosen": TRANSCRIPT + "cod", "rejected": TRANSCRIPT + "oak"},
    "ShareGPT": {
        "conversations": SHARE_GPT,
        "chosen": {"from": "gpt", "value": "Yes, cod"},
        "rejected": {"from": "gpt", "value": "Yes, oak"},
    },
    "Alpaca": {"instruction": "Fish?", "input": "", "history": [["Hi", "Hello"]]}
    | {"chosen": "Yes, cod", "rejected": "Yes, oak"},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_parts_at_the_answer(job, shape):
    (row,) = job.table(write_lines([SHAPES[shape]]), STEP).to_pylist()
    decode = Library.of(generated_file(SMOL)).decode
    turns = [say("system", "Help."), *ASKED]
    prompt = "".join(f"<|im_start|>{one['role']}\n{one['content']}<|im_end|>\n" for one in turns)
    assert [decode(row[f"{name}_ids"]) for name in ("prompt", "chosen", "rejected")] == [
        f"{prompt}<|im_start|>assistant\n",
        "Yes, cod<|im_end|>\n",
        "Yes, oak<|im_end|>\n",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        (WHOLE | {"rejected": [*EARLIER, say("user", "secret"), *BAD]}, "differ, from message 3"),
        (WHOLE | {"prompt": "secret"}, "prompt differs from the one"),
        (WHOLE | {"chosen": ASKED + GOOD + EARLIER}, "`chosen` goes on with a user message"),
        (WHOLE | {"rejected": None}, "in `rejected`, message 1 has no content"),
        ({"chosen": "secret", "rejected": "b"}, "has no prompt"),
    ],
)
def test_a_bad_pair_is_named_and_follows_the_policy(job, pair, reason):
    with pytest.raises(DataError, match=f"record 2.*{reason}") as raised:
        job.table(write_lines([WHOLE, pair]), STEP)
    assert "secret" not in str(raised.value)
    assert len(job.table(write_lines([WHOLE, pair]), STEP | {"max_bad_rows": 1})) == 1


def test_ties_and_long_pairs_are_dropped_and_counted(job):
    tie, long = ({**WHOLE, "rejected": ASKED + one} for one in (GOOD, [say("assistant", "x" * 99)]))
    assert len(job.table(write_lines([WHOLE, tie, long]), STEP | {"max_length": 99})) == 1
    assert job.summary.rows_filtered == 2 and len(job.summary.warnings) == 2
