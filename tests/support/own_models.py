"""Classes and functions that stand for a user's models, and a toy ONNX classifier."""

import json
import os
import random
import signal
import time
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa

from recordmill.cli.samples import files
from recordmill.cli.samples.embedding_model import toy_model

EMBEDDER, CLASSIFIER = "embedder", "classifier"
TABLE = np.random.default_rng(0).integers(-8, 9, (512, 3)).astype(np.float32) / 16
TABLE[0] = 0


def generate(**config):
    """The classifier sums its tokens' rows of `TABLE`, which it keeps in a file of their own."""
    from onnx import TensorProto, helper, numpy_helper, save

    for folder in (EMBEDDER, CLASSIFIER):
        files.write(Path(folder), toy_model(random.Random(0)))
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["rows"]),
        helper.make_node("ReduceSum", ["rows"], ["logits"], axes=[1], keepdims=0),
    ]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, None)
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)
    graph = helper.make_graph(
        nodes, "toy", inputs, [output], [numpy_helper.from_array(TABLE, "table")]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 11)])
    Path(CLASSIFIER, "weights.bin").unlink(missing_ok=True)
    save(model, f"{CLASSIFIER}/model.onnx", save_as_external_data=True, location="weights.bin")
    labels = {"id2label": {0: "poor", 1: "fair", 2: "GOOD"}, "max_position_embeddings": 256}
    Path(CLASSIFIER, "config.json").write_text(json.dumps(labels | config))


class Doubler:
    def __call__(self, batch):
        return {"twice": batch["x"].to_numpy() * 2}


class Witness:
    """Notes each time that it is built, and says what each row's call was like."""

    def __init__(self, folder, device=None, pause=0):
        self.device, self.pause = device, pause
        Path(folder).mkdir(exist_ok=True)
        Path(folder, uuid.uuid4().hex).write_text(str(os.getpid()))

    def __call__(self, batch):
        time.sleep(self.pause)
        same = {
            "pid": os.getpid(),
            "device": self.device or "",
            "mates": str(batch["id"].to_pylist()),
        }
        return {name: [value] * len(batch) for name, value in same.items()}


class Fragile:
    def __init__(self, token=None):
        self.token, self.seen = token, set()

    def __call__(self, batch):
        words = batch["word"].to_pylist()
        if "raise" in words:
            raise ValueError(f"private content, and {self.token}")
        if "hang" in words:
            time.sleep(100)
        if "crash" in words:
            os.kill(os.getpid(), signal.SIGKILL)
        if "once" in words and not self.seen:
            self.seen.add("once")
            raise ConnectionError
        return {"size": list(map(len, words))}


class Unbuildable:
    def __init__(self):
        raise OSError("no weights")


class Noisy:
    def __call__(self, batch):
        return {"noise": [random.random() for _ in range(len(batch))]}


class Evens:
    def __call__(self, batch):
        return batch.filter(pa.array(batch["id"].to_numpy() % 2 == 0))
