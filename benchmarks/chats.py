"""`tokenize_chat` with its checks on, beside `datasets.map` over `apply_chat_template`."""

import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import OUT, in_turns, inside, steps
from benchmarks.results import versus, within_memory
from benchmarks.text_data import chats

MODEL, CHATS = "HuggingFaceTB/SmolLM2-135M-Instruct", 200_000


def beside_judges(job):
    """The job with `transformers`, TRL and `tokenizers` 0.23 on its path."""
    settings = f"PYTHONPATH={Path(sys.prefix, 'judges')}", "HF_HUB_DISABLE_TELEMETRY=1"
    return replace(job, command=["/usr/bin/env", *settings, *job.command])


def tokenize_chat():
    file = chats(CHATS)
    step = {"type": "tokenize_chat", "tokenizer": MODEL}
    ours = steps({"type": "read_jsonl", "path": file}, step, to="parquet")
    peer = beside_judges(inside("text_peers.py", "chats", file, OUT, MODEL))
    *costs, theirs = in_turns(ours, beside_judges(ours), peer)
    for version, cost in zip(("1.x", "0.23"), costs, strict=True):
        what = f"`tokenize_chat` on {CHATS:,} chats, with `tokenizers` {version}"
        yield within_memory(versus(what, cost.cpu, theirs.cpu, "`datasets.map`", "CPU s"), cost)
