import pyarrow.compute as pc


def add_double(batch):
    return batch.append_column("double", pc.multiply(batch["id"], 2))


def evens(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["id"], 1), 0))
