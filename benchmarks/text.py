"""The steps for language models, on 500 MB. datatrove would take hours for that, and gets less."""

from benchmarks.chats import beside_judges, tokenize_chat
from benchmarks.measure import OUT, in_turns, inside, recordmill, steps
from benchmarks.results import costs, versus, within_memory
from benchmarks.text_data import corpus, one_page

MEGABYTES, PEER_MEGABYTES = 500, 5
_UNIT = "CPU s per GB"


def _datatrove(job, *words):
    return beside_judges(inside("text_peers.py", job, corpus(PEER_MEGABYTES), OUT, *words))


def _reader():
    return {"type": "read_jsonl", "path": [corpus(MEGABYTES) / name for name in ("web", "other")]}


def _compared(what, ours, peers, peer_megabytes=PEER_MEGABYTES):
    ours, *others = in_turns(ours, *peers.values())
    for name, theirs in zip(peers, others, strict=True):
        figures = 1000 * ours.cpu / MEGABYTES, 1000 * theirs.cpu / peer_megabytes
        yield within_memory(versus(what, *figures, name, _UNIT), ours)


def quality():
    names = ["gopher_repetition", "gopher", "c4", "fineweb"]
    ours = steps(_reader(), {"type": "text_quality", "rules": names}, to="jsonl")
    yield from _compared(
        "All four sets of rules", ours, {"datatrove": _datatrove("quality", *names)}
    )


def near():
    step = {"type": "deduplicate_near"}
    peers = {
        f"datatrove, words by {kind}": _datatrove("near", kind) for kind in ("spaces", "spacy")
    }
    yield from _compared("Near duplicates", steps(_reader(), step, to="jsonl"), peers)
    jobs = (
        steps({"type": "read_jsonl", "path": one_page(n)}, step, to="jsonl")
        for n in (200_000, 2_000_000)
    )
    few, many = in_turns(*jobs, repeats=1)
    yield costs("2 million copies of a page against 200,000", many.megabytes, few.megabytes, "MB")


def pretrain():
    inputs = (f"--set={name}={corpus(MEGABYTES) / name}" for name in ("web", "other", "evals"))
    ours = recordmill("run", "pretrain", *inputs, f"--set=output={OUT}")
    yield from _compared("`pretrain`", ours, {"datatrove": _datatrove("pretrain")})


def documents():
    step = {"type": "tokenize", "tokenizer": "openai-community/gpt2", "text": "text"}
    step |= {"append_eos": True, "outputs": "input_ids"}
    bare = {"a bare script": inside("text_peers.py", "tokenize", corpus(MEGABYTES), OUT)}
    for workers in (2, 1):
        ours = steps(_reader(), step, to="megatron", workers=workers)
        yield from _compared(f"JSONL to Megatron, {workers} worker(s)", ours, bare, MEGABYTES)


CASES = [quality, near, pretrain, documents, tokenize_chat]
