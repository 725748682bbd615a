"""When a write does not fit into a folder. `replacing.py` says which rows it may remove."""

from __future__ import annotations

from recordmill.contracts import Run
from recordmill.errors import OutputConflictError
from recordmill.io_connectors import storage
from recordmill.io_connectors.datasets.hive import is_partition_folder
from recordmill.io_connectors.datasets.locating import Locator
from recordmill.io_connectors.datasets.manifest import Manifest
from recordmill.io_connectors.datasets.replacing import OVERWRITE_ADVICE


def refuse_inside_dataset(folder: str) -> None:
    if root := Locator().partitioned_above(folder):
        raise OutputConflictError(
            f"{storage.display(folder)} is a partition of {storage.display(root)}. Write to that "
            "folder, with `partition_by`."
        )


def refuse_other_shards(folder: str) -> None:
    if any(name.startswith("part-") for name in storage.children(folder)):
        raise OutputConflictError(
            f"{storage.display(folder)} already holds part-* files that recordmill did not write, "
            f"and will not delete. {OVERWRITE_ADVICE}"
        )


def refuse_taken(folder: str, old: Manifest, run: Run) -> None:
    """Another run may have taken the same files since an incremental one was planned."""
    if old.fingerprint != run.fingerprint and not old.inputs.keys().isdisjoint(run.inputs):
        raise OutputConflictError(
            f"another run has added these files to {storage.display(folder)}. Run the job again."
        )


def refuse_mended(folder: str, old: Manifest, run: Run) -> None:
    """An incremental run must not add the files that another job has put into its partitions."""
    others = (write.provenance for write in old.writes if not old.is_incremental(write))
    loaded = {name for made in others if made for name in made.inputs}
    if again := loaded.intersection(run.provenance.inputs if run.provenance else ()):
        raise OutputConflictError(
            f"another job has already put the rows of {min(again)} into {storage.display(folder)}. "
            "Move that file away, or rebuild the dataset with --force."
        )


def refuse_other_folders(folder: str, old: Manifest | None) -> None:
    """Raises for a partition folder that the manifest does not list, and so would hide."""
    listed = {shard.path.partition("/")[0] for shard in old.shards} if old else set()
    for name, facts in storage.children(folder).items():
        is_unlisted = facts["type"] == "directory" and name not in listed
        if is_unlisted and is_partition_folder(name) and storage.children(f"{folder}/{name}"):
            raise OutputConflictError(
                f"{storage.display(folder)} holds {name}, which is no part of a dataset that "
                "recordmill partitioned. Move it away, or choose another path."
            )


def refuse_unlike(folder: str, new: Manifest, left: Manifest) -> None:
    """All partitions of a dataset have one format and schema."""
    now, then = layout_of(new), layout_of(left)
    for what in {**then, **now} if left.shards else ():
        if now.get(what) != then.get(what):
            raise OutputConflictError(
                f"{what} is {now.get(what, 'missing')} here, and {then.get(what, 'missing')} in "
                f"the other partitions of {storage.display(folder)}. Make them agree, as by "
                "declaring types in the reader's `schema`, or write to another path."
            )


def layout_of(manifest: Manifest) -> dict[str, object]:
    columns = manifest.schema | manifest.partition_by
    return {
        "the format": manifest.format,
        "`partition_by`": ", ".join(manifest.partition_by),
        **{f"column '{name}'": kind for name, kind in columns.items()},
        "the column order": ", ".join(manifest.schema),
        "`compression`": manifest.compression,
        **{f"`{key}`": value for key, value in manifest.options.items()},
    }
