"""Other people's libraries, as judges. They need other versions of ours, so they run apart."""

import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

PACKAGES = Path(sys.prefix) / "judges"


def environment():
    """Of a process that has the judges' packages, and so `tokenizers` 0.23, beside recordmill."""
    assert PACKAGES.is_dir(), "run `make dev`"
    path = os.pathsep.join(filter(None, [str(PACKAGES), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "USE_TF": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}


def ask(judge, *arguments):
    """What a function of this file returns, in a process that has the judges' packages."""
    env = environment()
    question = pickle.dumps((judge.__name__, arguments))
    done = subprocess.run([sys.executable, __file__], input=question, capture_output=True, env=env)
    assert not done.returncode, done.stderr.decode()[-3000:]
    return pickle.loads(done.stdout)


def datatrove_verdicts(texts):
    """By set of rules: each text's reason for going or None, and the text as it is left."""
    from datatrove.data import Document
    from datatrove.pipeline import filters

    def verdict(rules, text):
        document = Document(text, "")
        result = rules.filter(document)
        return None if result is True else result[1], document.text

    sets = {
        "gopher": filters.GopherQualityFilter(),
        "gopher_repetition": filters.GopherRepetitionFilter(),
        "c4": filters.C4QualityFilter(),
        "fineweb": filters.FineWebQualityFilter(),
    }
    return {name: [verdict(rules, text) for text in texts] for name, rules in sets.items()}


def datatrove_crawl(source, out, hosts, method):
    """The ids of the pages that it keeps."""
    from datatrove_crawl import prepared
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    model = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    return prepared(source, "*.warc.gz", out, hosts, model.classify, method)()


def fasttext_model(lines, path, texts):
    """Trains and saves a classifier. Gives its labels and probabilities for the texts."""
    import fasttext

    Path(f"{path}.txt").write_text("\n".join(lines))
    sizes = {"dim": 8, "bucket": 2000, "minn": 2, "maxn": 3, "epoch": 100, "lr": 1}
    model = fasttext.train_supervised(f"{path}.txt", thread=1, verbose=0, **sizes)
    model.save_model(path)
    return [(labels[0], float(scores[0])) for labels, scores in map(model.predict, texts)]


def transformers_chats(cases):
    """For each tokenizer, template and chats: each chat's text, ids and mask."""
    from transformers import AutoTokenizer

    def applied(tokenizer, template, chat):
        given = {"tools": chat.get("tools"), "chat_template": template}
        text = tokenizer.apply_chat_template(chat["messages"], tokenize=False, **given)
        tokens = tokenizer.apply_chat_template(
            chat["messages"], return_dict=True, return_assistant_tokens_mask=True, **given
        )
        return text, tokens["input_ids"], tokens["assistant_masks"]

    loaded = {name: AutoTokenizer.from_pretrained(name) for name, _, _ in cases}
    return [[applied(loaded[name], own, chat) for chat in chats] for name, own, chats in cases]


def transformers_renderings(templates, chats, variables):
    """For each template and chat: the text and its `generation` spans, or None if it raises."""
    from transformers.utils.chat_template_utils import render_jinja_template

    def rendered(template, messages, tools):
        try:
            (text,), (spans,) = render_jinja_template(
                [messages], tools, None, template, return_assistant_tokens_mask=True, **variables
            )
        except Exception:
            return None
        return text, spans

    return {
        key: [rendered(templates[key[0]], *chat) for chat in forms] for key, forms in chats.items()
    }


def trl_preferences(tokenizer, pairs):
    """The ids that TRL's DPO trainer makes of pairs in its own shape."""
    import types

    import datasets
    import transformers
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    trainer = types.SimpleNamespace(_tokenizer=tokenizer)
    options = types.SimpleNamespace(dataset_num_proc=None, max_length=None)
    rows = datasets.Dataset.from_list(pairs)
    made = trl.DPOTrainer._prepare_dataset(trainer, rows, tokenizer, options, "train")
    return made.select_columns(["prompt_ids", "chosen_ids", "rejected_ids"]).to_list()


def recordmill_rows(config):
    """Runs a job here, and gives the version of `tokenizers` and the rows."""
    import tokenizers

    import recordmill

    (output,) = recordmill.run(config, workers=1).outputs
    return tokenizers.__version__, recordmill.open_dataset(output.path).to_arrow().to_pylist()


def trl_training(folder, tokenizer):
    """Trains a tiny model for a step. Gives the loss, and the batch made of the first row."""
    import datasets
    import transformers
    import trl

    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=1, **sizes)
    files = sorted(map(str, Path(folder).glob("part-*.parquet")))
    rows = datasets.Dataset.from_parquet(files, cache_dir=f"{folder}-cache")
    options = trl.SFTConfig(
        f"{folder}-model",
        dataset_kwargs={"skip_prepare_dataset": True},
        padding_free=True,
        max_length=None,
        max_steps=1,
        per_device_train_batch_size=1,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
    )
    model = transformers.LlamaForCausalLM(config)
    trainer = trl.SFTTrainer(model, options, train_dataset=rows, processing_class=tokenizer)
    batch, names = trainer.data_collator([rows[0]]), ("input_ids", "labels", "position_ids")
    return trainer.train().training_loss, {name: batch[name].tolist() for name in names}


def megatron_documents(prefixes):
    """For each prefix: the dtype, the documents and their boundaries."""
    from unittest import mock

    # The reader itself needs none of the GPU code that its package imports.
    for name in ("datasets.object_storage_utils", "msc_utils", "utils"):
        sys.modules[f"megatron.core.{name}"] = stand_in = mock.Mock()
        stand_in.is_object_storage_path.return_value = False
        stand_in.MultiStorageClientFeature.is_enabled.return_value = False
    file = PACKAGES / "megatron/core/datasets/indexed_dataset.py"
    spec = importlib.util.spec_from_file_location("indexed_dataset", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return [
        (own[0].dtype.name, [ids.tolist() for ids in own[:]], own.document_indices.tolist())
        for own in map(module.IndexedDataset, prefixes)
    ]


def sentence_embeddings(model, texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model, device="cpu").encode(texts)


def exported_scores(model, folder, texts, pairs):
    """Each text's scores by label. The model is saved in the folder, with an ONNX file."""
    import torch
    from transformers import pipeline

    classify = pipeline("text-classification", model, device="cpu")
    given = (
        [{"text": a, "text_pair": b} for a, b in zip(texts, pairs, strict=True)] if pairs else texts
    )
    scores = classify(given, top_k=None, truncation=True)
    classify.tokenizer.save_pretrained(folder)
    classify.model.config.save_pretrained(folder)
    example = dict(classify.tokenizer(["a b c", "a"], padding=True, return_tensors="pt"))
    names = [n for n in ("input_ids", "attention_mask", "token_type_ids") if n in example]
    names = names if pairs else names[:2]

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = classify.model

        def forward(self, *inputs):
            return self.model(**dict(zip(names, inputs, strict=True))).logits

    torch.onnx.export(
        Logits().eval(),
        tuple(example[name] for name in names),
        f"{folder}/model.onnx",
        input_names=names,
        output_names=["logits"],
        dynamic_axes={name: {0: "rows", 1: "tokens"} for name in names},
        dynamo=False,
    )
    return [{one["label"]: one["score"] for one in own} for own in scores]


if __name__ == "__main__":
    name, arguments = pickle.load(sys.stdin.buffer)
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        pickle.dump(globals()[name](*arguments), answer)
