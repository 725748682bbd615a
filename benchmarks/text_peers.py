"""datatrove, datasets and a bare tokenizer, each on one thread and timed after its set-up."""

import json
import os
import sys
from pathlib import Path

from clock import clock

os.environ |= {"TOKENIZERS_PARALLELISM": "false", "LOGURU_LEVEL": "ERROR"}
GPT2 = "openai-community/gpt2"


def run(*steps, rank=0, tasks=1):
    documents = None
    for step in steps:
        documents = step(documents, rank, tasks)
    for _ in documents or ():
        pass


def reader(folder):
    from datatrove.pipeline.readers import JsonlReader

    return JsonlReader(str(folder), glob_pattern="[wo]*/*.jsonl", add_file_path=False)


def writer(folder):
    from datatrove.pipeline.writers import JsonlWriter

    return JsonlWriter(str(folder), compression=None)


def words(kind):
    """spaCy's are its default. Cutting at spaces is far faster, and enough for hashing."""
    from datatrove.utils.word_tokenizers import WordTokenizer, load_word_tokenizer

    class AtSpaces(WordTokenizer):
        word_tokenize = staticmethod(str.split)
        sent_tokenize = span_tokenize = None

    chosen = load_word_tokenizer("en") if kind == "spacy" else AtSpaces()
    chosen.word_tokenize("Load it now.")
    return chosen


def rules(names, out=None):
    from datatrove.pipeline import filters

    kinds = {
        "gopher_repetition": filters.GopherRepetitionFilter,
        "gopher": filters.GopherQualityFilter,
        "c4": lambda **own: filters.C4QualityFilter(filter_no_terminal_punct=False, **own),
        "fineweb": filters.FineWebQualityFilter,
    }
    spacy = words("spacy")
    return [
        kinds[name](language=spacy, exclusion_writer=out and writer(out / name)) for name in names
    ]


def quality(source, out, *names):
    steps = [reader(source), *rules(names), writer(out)]
    with clock():
        run(*steps)


def find_near_copies(before, out, kind):
    """Gives the step that drops them."""
    from datatrove.pipeline.dedup import minhash

    run(*before, minhash.MinhashDedupSignature(f"{out}/signatures", language=kind))
    for band in range(14):
        buckets = minhash.MinhashDedupBuckets(
            f"{out}/signatures", f"{out}/pairs", lines_to_buffer=-1
        )
        run(buckets, rank=band, tasks=14)
    run(minhash.MinhashDedupCluster(f"{out}/pairs", f"{out}/gone", lines_to_buffer=-1))
    return minhash.MinhashDedupFilter(f"{out}/gone")


def near(source, out, kind):
    import datatrove.pipeline.dedup.minhash  # noqa: F401

    chosen, read, write = words(kind), reader(source), writer(f"{out}/kept")
    with clock():
        run(read, find_near_copies([read], out, chosen), write)


def pretrain(source, out):
    """It has no step to mix by shares, and MinHash finds its exact copies too."""
    import numpy as np
    from datatrove.pipeline.decont import n_grams
    from datatrove.pipeline.tokens import MegatronDocumentTokenizer
    from datatrove.utils.hashing import create_hash_func
    from datatrove.utils.text import ngrams, simplify_text

    out, config, plain = Path(out), n_grams.NGramsDecontConfig(n_grams=13), words("spaces")
    items = [
        json.loads(line)["question"]
        for line in Path(source, "evals/0.jsonl").read_text().splitlines()
    ]
    grams = (gram for item in items for gram in ngrams(simplify_text(item).split(), 13))
    hashes = map(create_hash_func(config.hash_config), map(" ".join, grams))
    (out / "index").mkdir(parents=True)
    np.fromiter(hashes, np.uint64).tofile(out / "index/evals.index.hashes")
    unseen = n_grams.NGramsDecontFilter(str(out / "index"), config, language=plain)
    unseen.load_index_hashes()
    tokens = MegatronDocumentTokenizer(str(out / "train"), tokenizer_name_or_path=GPT2)
    tokens.tokenizer.encode("Load it now.")
    first = [reader(source), *rules(["gopher", "gopher_repetition"], out), writer(out / "good/web")]
    with clock():
        distinct = find_near_copies(first, out, plain)
        run(reader(out / "good"), distinct, unseen, tokens)


def tokenize(source, out):
    import gc

    import numpy as np
    import tokenizers

    library = tokenizers.Tokenizer.from_pretrained(GPT2).compile()
    tokenizers.set_max_threads(1)
    gc.freeze()
    end = np.array([library.token_to_id("<|endoftext|>")])
    Path(out).mkdir()
    with clock(), open(f"{out}/tokens.bin", "wb") as tokens:
        for path in sorted(Path(source).glob("[wo]*/*.jsonl")):
            with open(path, "rb") as file:
                while lines := file.readlines(1 << 20):
                    encodings = library.encode_batch([json.loads(line)["text"] for line in lines])
                    ids = [
                        part for own in encodings for part in (np.from_dlpack(own.ids_dlpack), end)
                    ]
                    tokens.write(np.concatenate(ids).astype(np.uint16))


def chats(source, out, model):
    """In batches, which is its fastest way. TRL's template has the blocks that masks need."""
    import datasets
    import transformers
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    template = Path(trl.__file__).with_name("chat_templates") / "smollm2_training.jinja"
    options = {"chat_template": template.read_text(), "return_assistant_tokens_mask": True}

    def encode(batch):
        tokens = tokenizer.apply_chat_template(batch["messages"], return_dict=True, **options)
        return {name: tokens[name] for name in ("input_ids", "assistant_masks")}

    with clock():
        rows = datasets.Dataset.from_json(source, cache_dir=out).map(encode, batched=True)
    assert any(rows[0]["assistant_masks"])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
