"""Fits y = w * x + b: accelerate launch train_accelerate.py DATASET"""

import sys

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

import recordmill
from recordmill.loaders.pytorch import TorchStream


def train(path, on_step=lambda steps, batch: None):
    accelerator = Accelerator()
    # With tensor parallelism, give the rank and size of the data-parallel group.
    share = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
    data = TorchStream(
        recordmill.open_dataset(path), global_batch_size=32, seed=1, epochs=3, **share
    )
    model = torch.nn.Linear(1, 1)
    # Not the loader: each process already has its own rows.
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for steps, batch in enumerate(DataLoader(data, batch_size=None), 1):
        x, y = (batch[name].float().to(accelerator.device) for name in "xy")
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(x[:, None])[:, 0], y))
        optimizer.step()
        on_step(steps, batch)


if __name__ == "__main__":
    train(sys.argv[1])
