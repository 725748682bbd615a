"""Fits y = w * x + b to a dataset with the columns `x` and `y`: train_torch.py DATASET"""

import sys

import torch
from torch.utils.data import DataLoader

import recordmill
from recordmill.loaders.pytorch import TorchDataset


def train(path, epochs=20):
    data = TorchDataset(recordmill.open_dataset(path), batch_size=16, shuffle=True, seed=1)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for epoch in range(epochs):
        data.set_epoch(epoch)
        for batch in DataLoader(data, batch_size=None):
            guess = model(batch["x"].float()[:, None])[:, 0]
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(guess, batch["y"].float()).backward()
            optimizer.step()
    return model.weight.item(), model.bias.item()


if __name__ == "__main__":
    print("w = {:.2f}, b = {:.2f}".format(*train(sys.argv[1])))
