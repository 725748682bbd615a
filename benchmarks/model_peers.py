"""Embedding a Parquet file's texts with one ONNX file: python model_peers.py PEER MODEL IN OUT"""

import os
import sys

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers

BATCH, LENGTH, WIDTH = 64, 256, 384


class Model:
    def __init__(self, folder, threads=0):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx", options)
        self.tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile()

    def embed(self, texts):
        limits = {"padding": tokenizers.Padding(), "truncation": tokenizers.Truncation(LENGTH)}
        encodings = self.tokenizer.encode_batch(texts, **limits)
        ids = np.array([one.ids for one in encodings])
        mask = np.array([one.attention_mask for one in encodings])
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = np.einsum("rt,rtd->rd", mask.astype(np.float32), self.session.run(None, given)[0])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def sorted_script(folder, source, out):
    table, model = pq.read_table(source), Model(folder, threads=1)
    texts = table["text"].to_pylist()
    order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
    vectors = np.empty((len(texts), WIDTH), np.float32)
    for start in range(0, len(order), BATCH):
        rows = order[start : start + BATCH]
        vectors[rows] = model.embed([texts[row] for row in rows])
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH)
    os.makedirs(out)
    pq.write_table(table.append_column("embedding", column), f"{out}/part.parquet")


def daft_class(folder, source, out):
    os.environ.update(DAFT_ANALYTICS_ENABLED="0", DO_NOT_TRACK="1", DAFT_RUNNER="native")
    import daft

    @daft.cls
    class Embedder:
        def __init__(self):
            self.model = Model(folder)

        @daft.method.batch(
            return_dtype=daft.DataType.embedding(daft.DataType.float32(), WIDTH), batch_size=BATCH
        )
        def embed(self, texts):
            return list(self.model.embed(texts.to_pylist()))

    frame = daft.read_parquet(source)
    frame.with_column("embedding", Embedder().embed(frame["text"])).write_parquet(out)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
