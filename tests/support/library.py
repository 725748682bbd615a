"""The `tokenizers` library as a judge, in either of its versions."""

import tokenizers

IS_ONE = hasattr(tokenizers.Tokenizer, "compile")


class Library:
    def __init__(self, text):
        self._tokenizer = tokenizers.Tokenizer.from_str(text)
        self._running = self._tokenizer.compile() if IS_ONE else self._tokenizer

    @classmethod
    def of(cls, file):
        return cls(file.read_text("utf-8"))

    def decode(self, ids):
        return self._running.decode(ids, skip_special_tokens=False)

    def encode_as_stored(self, inputs):
        """With the file's own padding and truncation."""
        return self._running.encode_batch(inputs)

    def encode(self, inputs, width=None, limit=None, pad_id=0):
        if IS_ONE:
            padding = width and tokenizers.Padding(length=width, pad_id=pad_id)
            truncation = limit and tokenizers.Truncation(limit)
            return self._running.encode_batch(inputs, padding=padding, truncation=truncation)
        library = self._tokenizer
        library.enable_padding(length=width, pad_id=pad_id) if width else library.no_padding()
        library.enable_truncation(limit) if limit else library.no_truncation()
        return library.encode_batch(inputs)
