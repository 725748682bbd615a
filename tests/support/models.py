"""Tokenizers of well-known models, and small generated ones of the same kinds."""

import json
import string
from pathlib import Path

BERT, CASED = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
GPT2, ROBERTA, T5 = "openai-community/gpt2", "FacebookAI/roberta-base", "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_LETTERS = string.ascii_letters + string.digits + string.punctuation
_WORDS = "hello world one two three four five six seven yes cafe word red fox".split()
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{% if loop.first and message.role != 'system' %}<|im_start|>system\nHelp.<|im_end|>\n"
    "{% endif %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _numbered(tokens):
    return {token: id for id, token in enumerate(dict.fromkeys(tokens))}


def _tokenizer(special, **parts):
    """The special tokens have the first ids."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": id, "content": own, "special": True} | flags for id, own in enumerate(special)]
    return {"version": "1.0", "added_tokens": added, **parts}


def _template(special, single, pair):
    """Each is written as `token:segment ...`, with A and B for the texts."""

    def pieces(text):
        parts = (piece.split(":") for piece in text.split())
        return [
            {"SpecialToken" if id in special else "Sequence": {"id": id, "type_id": int(segment)}}
            for id, segment in parts
        ]

    listed = {own: {"id": own, "ids": [id], "tokens": [own]} for id, own in enumerate(special)}
    return {
        "type": "TemplateProcessing",
        "single": pieces(single),
        "pair": pieces(pair),
        "special_tokens": listed,
    }


def _word_pieces(lowercase):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    tokens = [*special, *_LETTERS, *(f"##{letter}" for letter in _LETTERS), *_WORDS, "é", "中"]
    cleaning = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": _numbered(tokens)}
    return _tokenizer(
        special,
        normalizer={"type": "BertNormalizer", "lowercase": lowercase} | cleaning,
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor=_template(special, "[CLS]:0 A:0 [SEP]:0", "[CLS]:0 A:0 [SEP]:0 B:1 [SEP]:1"),
        model={"type": "WordPiece", "max_input_chars_per_word": 100} | model,
    )


def byte_pairs(special, post_processor=_BYTES):
    hidden = [*range(33), *range(127, 161), 173]
    single = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    words = [single[ord(" ")] + word for word in _WORDS] + ["system", "user", "assistant"]
    merges = dict.fromkeys((word[:n], word[n]) for word in words for n in range(1, len(word)))
    vocabulary = _numbered([*special, *single, *map("".join, merges)])
    return _tokenizer(
        special,
        pre_tokenizer=_BYTES,
        post_processor=post_processor,
        decoder=_BYTES,
        model={"type": "BPE", "vocab": vocabulary, "merges": list(merges)},
    )


def _unigrams():
    special = ["<pad>", "</s>", "<unk>"]
    pieces = [*special, "▁", *_LETTERS, *(f"▁{word}" for word in _WORDS)]
    return _tokenizer(
        special,
        pre_tokenizer={"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        post_processor=_template(special, "A:0 </s>:0", "A:0 </s>:0 B:0 </s>:0"),
        model={"type": "Unigram", "unk_id": 2, "vocab": [[own, -1.0] for own in pieces]},
    )


def _generated():
    """Each model's tokenizer and settings."""
    roberta = _BYTES | {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]}
    of_chats = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    of_chats += ["<repo_name>", "<file_sep>", "<issue_closed>"]
    ends = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|im_end|>"}
    return {
        BERT: (_word_pieces(lowercase=True), {}),
        CASED: (_word_pieces(lowercase=False), {}),
        GPT2: (byte_pairs(["<|endoftext|>"]), {"eos_token": "<|endoftext|>"}),
        ROBERTA: (byte_pairs(["<s>", "</s>"], roberta), {}),
        T5: (_unigrams(), {"eos_token": "</s>"}),
        SMOL: (byte_pairs(of_chats), ends | {"chat_template": _CHAT_TEMPLATE}),
    }


def generate():
    """Makes a folder for each model here. A step prefers a folder to the Hub's model."""
    for model, (tokenizer, settings) in _generated().items():
        Path(model).mkdir(parents=True)
        Path(model, "tokenizer.json").write_text(json.dumps(tokenizer))
        Path(model, "tokenizer_config.json").write_text(json.dumps(settings))


def generated_file(model):
    return Path(model, "tokenizer.json")


def real_file(model):
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(model, "tokenizer.json"))
