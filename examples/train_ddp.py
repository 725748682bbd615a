"""Fits y = w * x + b, and resumes on any number of processes.

torchrun --nproc-per-node 2 train_ddp.py DATASET CHECKPOINT
"""

import os
import sys

import torch
from torch.utils.data import DataLoader

import recordmill
from recordmill.loaders.pytorch import TorchStream


def train(path, checkpoint, on_step=lambda steps, batch: None):
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    data = TorchStream(recordmill.open_dataset(path), global_batch_size=32, seed=1, epochs=3)
    model, done = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if os.path.exists(checkpoint):
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        data.load_state_dict(saved["data"])
        done = saved["steps"]
    for steps, batch in enumerate(DataLoader(data, batch_size=None, num_workers=1), done + 1):
        guess = model(batch["x"].float()[:, None])[:, 0]
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(guess, batch["y"].float()).backward()
        optimizer.step()
        if steps % 10 == 0 and torch.distributed.get_rank() == 0:
            state = {"model": model.state_dict(), "data": data.state_after(steps), "steps": steps}
            torch.save(state, f"{checkpoint}.new")
            os.replace(f"{checkpoint}.new", checkpoint)
        on_step(steps, batch)
    torch.distributed.destroy_process_group()
    return model.module.weight.item(), model.module.bias.item()


if __name__ == "__main__":
    print(train(*sys.argv[1:]))
