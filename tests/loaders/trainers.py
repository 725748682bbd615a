"""One rank of a training run, which logs the rows of each step: trainers.py KIND DATA FOLDER
[STOP]"""

import json
import os
import sys
import time

import torch

import recordmill
from recordmill.loaders.pytorch import TorchDataset


def log(entry):
    with open(f"{folder}/{os.environ['RANK']}-of-{os.environ['WORLD_SIZE']}.jsonl", "a") as file:
        print(json.dumps(entry), file=file)


def on_step(steps, batch):
    log([steps, batch["id"].tolist()])
    if [str(steps)] == stop:
        time.sleep(600)


def ddp():
    from examples import train_ddp

    log(["model", train_ddp.train(path, f"{folder}/checkpoint", on_step)])


def accelerate():
    from accelerate.data_loader import prepare_data_loader

    from examples import train_accelerate

    train_accelerate.train(path, on_step)
    data, place = recordmill.open_dataset(path), {"rank": int(os.environ["RANK"]), "world_size": 2}

    def read_prepared(dispatches):
        rows = TorchDataset(data, 16, remainder="drop", **place)
        loader = torch.utils.data.DataLoader(rows, batch_size=1)
        next(iter(prepare_data_loader(loader, dispatch_batches=dispatches, put_on_device=True)))

    ways = lambda: TorchDataset(data, 16), lambda: read_prepared(False), lambda: read_prepared(True)
    for way in ways:
        try:
            way()
        except recordmill.ConfigError as error:
            log(["refused", "Accelerate would" in str(error)])


def trainer():
    from transformers import TrainingArguments

    from examples.streaming_trainer import StreamingTrainer

    class Model(torch.nn.Linear):
        def forward(self, id, x, y):
            log([run.state.global_step + 1, id.tolist()])
            guess = super().forward(x.float()[:, None])[:, 0]
            return {"loss": torch.nn.functional.mse_loss(guess, y.float())}

    options = TrainingArguments(
        folder,
        per_device_train_batch_size=32 // int(os.environ["WORLD_SIZE"]),
        max_steps=int(stop[0]),
        save_steps=10,
        ignore_data_skip=True,
        seed=1,
        use_cpu=True,
        ddp_backend="gloo",
        report_to="none",
    )
    run = StreamingTrainer(Model(1, 1), options, train_dataset=recordmill.open_dataset(path))
    run.train(saved if os.path.exists(saved := f"{folder}/checkpoint-10") else None)


if __name__ == "__main__":
    kind, path, folder, *stop = sys.argv[1:]
    globals()[kind]()
