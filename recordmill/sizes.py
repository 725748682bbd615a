"""How much a task holds at once, and the limits on what it must hold whole."""

from __future__ import annotations

from dataclasses import dataclass

_KIB, _MIB = 1 << 10, 1 << 20


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """In bytes, unless the name says otherwise. Code reads them through `resources.sizes()`.

    They decide where batches and partitions end, and so the last digit of a float sum and the
    number of unassigned shards. That is why they do not follow the machine: a job gives the same
    bytes with any `--memory`. Tests shrink them, so that a few rows take the paths of a large job.
    """

    # Batches and partitions
    batch: int = 4 * _MIB
    """Large enough that Python's cost per batch vanishes, small enough for the CPU's cache."""
    largest_batch: int = 32 * _MIB
    """A reader cuts a batch whose rows decode to more than it expected."""
    small_batch: int = 256 * _KIB
    """Smaller ones are joined as they are read."""
    joined_batch_per_column: int = 256 * _KIB
    """Calls for dozens of columns cost more than joining batches, so that fewer are needed."""
    partition: int = 32 * _MIB
    inputs_per_partition: int = 512
    splits_read_together: int = 16
    """From so many tiny splits on, a source is asked for them all at once."""
    splits_mapped_apart: int = 256
    """In a source of up to so many splits, a costly step gets even tiny ones one by one."""

    # Reading files
    split: int = 32 * _MIB
    """The default of `split_bytes`, unless that makes too many splits."""
    remote_block: int = 8 * _MIB
    """What one request fetches of a remote file that is read in order."""
    text_block: int = 2 * _MIB
    """CSV and JSON are parsed in blocks of this size."""
    type_sample: int = 1 * _MIB
    """Types are guessed from this much input."""
    json_head: int = 4 * _KIB
    """The start of a file, which tells a JSON array from JSON Lines."""
    json_lookahead: int = 64 * _KIB
    """A key on the path to a JSON array must fit in this."""
    json_items_at_once: int = 1 << 20
    """A longer JSON list is examined, and written, in parts."""
    fewest_flat_rows: int = 2000
    """Arrow decodes smaller Parquet row groups: our kernel would not repay its set-up."""
    most_empty_items: int = 1 << 20
    """How many array items of no bytes an Avro block may claim."""
    largest_workbook: int = 2048 * _MIB

    # Writing files
    arrow_file_batch: int = 4 * _MIB
    parquet_page: int = 1 * _MIB
    parquet_dictionary: int = 1 * _MIB
    largest_compressed_block: int = 4 * _MIB
    """Caps each codec's own block size. Reading one row costs a block."""
    upload_part: int = 16 * _MIB
    parts_per_growth: int = 1000
    """Parts grow by `upload_part` each time so many times that size has been sent. S3's 10,000
    parts then reach its largest object."""

    # Shuffles
    spill_piece: int = 1 * _MIB
    scatter_run: int = 48 * _MIB
    """What a task holds before it writes a spill file, with one piece for each bucket."""
    buckets: int = 1024
    """The most pieces in one file. With more cells than this, neighbours first travel together."""
    cell: int = 56 * _MIB
    """What a cell should take in memory, unless that makes too many. Twice this is cut again."""
    fewest_cells: int = 1
    most_cells: int = 40_000
    """The bounds of the first guess at a shuffle's cells. Measured sizes correct it."""
    hashed_partition: int = 8 * _MIB
    """Small cells share a task, and then a file. Larger ones would outgrow the CPU's cache."""
    sort: int = 160 * _MIB
    """This much is sorted in memory, which can take twice the room. More is divided on disk."""
    broadcast: int = 64 * _MIB
    """Each worker process holds this much of a join's right side until the job ends."""
    unencoded_columns: int = 100
    """Up to so many columns of plain numbers cross a shuffle as they are."""
    shown_input: int = 64 << 20
    """A notebook goes through no more than this to show the first rows of a value."""
    streamed_shard: int = 64 * _MIB
    """From this size on, one shard in order is written with no spill."""
    read_ahead: int = 64 * _MIB

    # What Beam is given
    tasks_through_beam: int = 256
    """The tasks of a longer stage are listed in a file."""
    function_in_graph: int = 32 * _KIB

    # Steps
    query: int = 16 * _MIB
    """DuckDB takes milliseconds to plan a query, so several batches share one."""
    group_block: int = 16 * _MIB
    """Short of memory, DuckDB's `first` and `last` lose the order of their input. So a query gets
    only this much, and then the rest of its last group."""
    partial_aggregate_block: int = 48 * _MIB
    aggregate_memory: str = "400MB"
    query_memory: str = "250MB"
    """For `sql` and `window`. With one large key, DuckDB takes up to twice what it is given."""
    timeline_block: int = 8 * _MIB
    index_group_rows: int = 1 << 15
    """Of a stored index: the least that a lookup reads."""
    band_block: int = 16 * _MIB
    largest_group: int = 256 * _MIB
    largest_window: int = 64 * _MIB
    remembered_ids: int = 1 << 22
    """Up to so many rows from one task of a `sql` step, a row's id depends on its values alone."""
    most_candidates: int = 10_000_000
    sketch_points: int = 1 << 16
    """Quantiles are exact up to this many distinct values in a column, and near it beyond."""
    compact_vocabulary_values: int = 2_000_000
    """From here on, memory counts for more than a second cache miss."""
    packed_tokens: int = 1 << 19
    pack_window_tokens: int = 1 << 22
    pack_window_packs: int = 16
    """With `best_fit`: at most so many tokens are packed together, or else so many packs."""

    # Loaders and reports
    recent_batches: int = 96 * _MIB
    """The decoded batches that random access keeps."""
    large_column: int = 512 * _KIB
    """Batches with larger columns are sliced, not copied, into training batches."""
    smallest_shuffled_block: int = 16 * _KIB
    tiny_dataset: int = 1 * _MIB
    """A smaller dataset is shuffled globally, not by blocks. Saved stream states rely on the order
    that follows from this and `smallest_shuffled_block`, so never change their defaults."""
    profiled_values: int = 100_000
    """The size of a report's sample of each column."""
