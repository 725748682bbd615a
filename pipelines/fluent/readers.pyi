# Made from the steps' options by `make docs`.
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from recordmill.pipelines.fluent.values import Rows

def read_array_record(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    record: Literal['example', 'sequence_example', 'raw'] | None = None,
    max_record_bytes: int = 268435456,
    max_features: int = 100000,
    name: str | None = None,
) -> Rows:
    """Reads ArrayRecord files of Examples or raw bytes, verifying every checksum.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: The files themselves say how their records are compressed.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Column types by name. Other features get theirs from the manifest, or by
            inference.
        record: `example`, `sequence_example`, or `raw` for one bytes column named `record`. By
            default what the manifest says, or else Examples with any feature lists that they
            have.
        max_record_bytes: The largest record to accept. By default 256 MiB.
        max_features: The most feature names that inference accepts.
        name: What other steps and messages call it. By default, its type.
    """

def read_arrow(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Rows:
    """Reads Arrow IPC files and streams, Feather, and folders of `datasets.save_to_disk`.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Types to cast columns or their fields to. `timestamp` allows nanoseconds to be
            cut off.
        name: What other steps and messages call it. By default, its type.
    """

def read_avro(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Rows:
    """Reads Avro object container files.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Types to cast columns or their fields to. `timestamp` allows nanoseconds to be
            cut off.
        name: What other steps and messages call it. By default, its type.
    """

def read_checkpoint(
    path: str | os.PathLike[str],
    *,
    tensor: str,
    split_bytes: int = 33554432,
    name: str | None = None,
) -> Rows:
    """Reads one tensor of a TensorFlow checkpoint as rows of `row` and `value`.

    Args:
        path: A prefix, an `.index` file, a folder of checkpoints or a SavedModel.
        tensor: The tensor's name. `recordmill inspect` lists them.
        split_bytes: How much of the tensor one task reads. By default 32 MiB.
        name: What other steps and messages call it. By default, its type.
    """

def read_csv(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoting: bool | None = None,
    encoding: str = 'utf-8',
    skip_rows: int | None = None,
    units_row: bool | None = None,
    total_row: bool | None = None,
    null_values: Sequence[str] | Mapping[str, Sequence[str] | str] | None = None,
    decimal: Literal['.', ','] | None = None,
    date_format: str | Mapping[str, str] | None = None,
    list_delimiter: str = ',',
    max_line_bytes: int = 67108864,
    max_cell_bytes: int = 33554432,
    name: str | None = None,
) -> Rows:
    """Reads delimited text. Types that `schema` does not give are inferred from all rows.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Types by column name, or an EasyTransfer string. Other columns are inferred.
        header: Whether the first row names the columns. By default it must look as if it does.
        delimiter: Such as `;`, `::` or `tab`. By default comma, tab, semicolon or bar, told
            from each file.
        quoting: Whether `"` encloses cells. On by default, except for EasyTransfer's headerless
            TSV.
        encoding: Any encoding that Python knows, such as `utf-16` or `cp1252`.
        skip_rows: Lines to skip at the top of each file. By default, a title above the header.
        units_row: Whether a row of units or other notes follows the header, and is left out. By
            default, one that seems so stops the run.
        total_row: Whether each file ends in a row of totals, which is left out. By default it
            must be labelled as one, and add up.
        null_values: Texts that mean null: a list for all columns, text ones too, or a map of
            column to list.
        decimal: The decimal mark. The other one separates thousands. By default told from the
            values.
        date_format: A `strptime` format such as `%d/%m/%Y`, or a map of column to format.
        list_delimiter: What separates the items in a cell of a list column.
        max_line_bytes: The longest row, with any quoted line breaks. At most 512 MiB.
        max_cell_bytes: The longest cell. At most 512 MiB.
        name: What other steps and messages call it. By default, its type.
    """

def read_delta(
    table: str | os.PathLike[str],
    *,
    storage_options: Mapping[str, str | int | bool] | None = None,
    columns: str | Sequence[str] | None = None,
    partition: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    slice_id: int = 0,
    slice_count: int = 1,
    split_bytes: int | None = None,
    version: int | None = None,
    name: str | None = None,
) -> Rows:
    """Reads one version of a Delta table.

    Args:
        table: The table's folder, or its URL on an object store.
        storage_options: deltalake's options for an object store. Give a secret as
            `env:VARIABLE`.
        columns: The columns to read, in this order: names, ranges (`a..b`) or patterns. By
            default, all.
        partition: The partitions to read: `ds=1/hour=2`, `{ds: 1}` or a list. A missing one is
            an error.
        slice_id: Which slice of the rows to read, from 0.
        slice_count: How many slices the rows are cut into. Their sizes differ by at most one
            row.
        split_bytes: About how much one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        version: The version to read. By default, the latest when the job is planned.
        name: What other steps and messages call it. By default, its type.
    """

def read_events(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    name: str | None = None,
) -> Rows:
    """Reads TensorBoard scalars as rows of `file`, `wall_time`, `step`, `tag` and `value`.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        name: What other steps and messages call it. By default, its type.
    """

def read_excel(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    sheet: str | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    units_row: bool | None = None,
    total_row: bool | None = None,
    merged_cells: Literal['fill', 'first'] | None = None,
    allow_uncalculated: bool = False,
    null_values: str | Sequence[str] | Mapping[str, Sequence[str] | str] | None = None,
    decimal: Literal['.', ','] | None = None,
    date_format: str | Mapping[str, str] | None = None,
    name: str | None = None,
) -> Rows:
    """Reads one sheet of each workbook: xlsx, xlsm, xlsb, xls or ods. Needs the `excel` extra.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        sheet: A sheet's name, or else its number from 0. By default the first visible one.
        schema: Types by column name. Other columns are inferred.
        header: Whether the first row names the columns. By default it must look as if it does.
        skip_rows: Rows to skip at the top of each sheet. By default, a title above the header.
        units_row: Whether a row of units or other notes follows the header, and is left out. By
            default, one that seems so stops the run.
        total_row: Whether the sheet ends in a row of totals, which is left out. By default it
            must be labelled as one, and add up.
        merged_cells: Whether a merged range's value goes to each of its cells (`fill`) or to
            the `first` alone. By default such a range stops the run.
        allow_uncalculated: Take a formula that was never calculated as it is stored, which is
            null or 0.
        null_values: Values that mean null: a list for all columns, or a map of column to list.
        decimal: Read numbers that are stored as text, with this decimal mark.
        date_format: Read dates that are stored as text, by a `strptime` format, or a map of
            column to format.
        name: What other steps and messages call it. By default, its type.
    """

def read_files(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    pattern: str | None = None,
    extensions: str | Sequence[str] | None = None,
    max_file_bytes: int = 268435456,
    group_by: Literal['stem'] | None = None,
    members: Mapping[str, str | Sequence[str]] | None = None,
    optional: str | Sequence[str] | None = None,
    name: str | None = None,
) -> Rows:
    """Reads each file as one row, with the columns `path` and `content`.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: Decompress every file with this codec. By default the bytes are kept as
            they are.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        pattern: Matches the end of each path, and makes a column of each named part:
            `{label}/*.jpg`. A regular expression with `(?P<name>...)` groups also works.
        extensions: Read only files with one of these endings, in any letter case.
        max_file_bytes: The largest file to accept. By default 256 MiB.
        group_by: With `stem`, files of one name make one row: `stem`, and a column for each
            extension.
        members: With `group_by`: the columns, each with its extensions, as in `{image: [jpg,
            png], text: txt}`.
        optional: With `group_by`: the columns that may be null. A row that lacks another is
            bad.
        name: What other steps and messages call it. By default, its type.
    """

def read_fixed_length(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    record_bytes: int | None = None,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    hop_bytes: int = 0,
    partial_record: Literal['error', 'drop'] = 'error',
    fields: Sequence[Mapping[str, Any]] | None = None,
    allow_gaps: bool = False,
    allow_overlaps: bool = False,
    key: str | None = None,
    lines: bool = False,
    skip_rows: int = 0,
    max_line_bytes: int = 16777216,
    name: str | None = None,
) -> Rows:
    """Reads fixed-length binary records, or fixed-width text.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        record_bytes: The size of a record. Not needed with a manifest. With `lines`, the
            longest line.
        header_bytes: How much to skip at the start of each file.
        footer_bytes: How much to skip at the end of each file.
        hop_bytes: From the start of one record to the start of the next. 0 means
            `record_bytes`.
        partial_record: What to do with bytes that are left over after the last whole record.
        fields: Each `name`, `type`, `offset`, `length`, `byte_order` and `text`. With none, the
            whole record is one bytes column named `record`.
        allow_gaps: Accept bytes of a binary record that no field claims.
        allow_overlaps: Accept fields that share bytes.
        key: The name of an added column that holds `file:index`, counted from 0 in each file.
        lines: Records are lines of UTF-8 text, which may be short. Offsets count characters.
        skip_rows: With `lines`, how many to skip at the start of each file.
        max_line_bytes: With `lines`, where to give up looking for a line break.
        name: What other steps and messages call it. By default, its type.
    """

def read_frame(
    frame: Any,
    *,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    split_bytes: int | None = None,
    name: str | None = None,
) -> Rows:
    """Reads the frame that `recordmill.run` was given in `inputs`, under this step's `name`.

    Args:
        frame: A pandas or Polars frame, an Arrow table, or any other Arrow stream.
        schema: Types to cast columns to.
        split_bytes: About how much one task reads. By default 32 MiB.
        name: What other steps and messages call it. By default, its type.
    """

def read_iceberg(
    table: str,
    *,
    catalog: Mapping[str, str | int | bool] | None = None,
    columns: str | Sequence[str] | None = None,
    partition: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    slice_id: int = 0,
    slice_count: int = 1,
    split_bytes: int | None = None,
    snapshot_id: int | None = None,
    name: str | None = None,
) -> Rows:
    """Reads one snapshot of an Iceberg table.

    Args:
        table: `namespace.name` in the catalog, or the path of a table's folder or metadata
            file.
        catalog: pyiceberg's catalog properties, with the catalog's `name` and secrets as
            `env:VARIABLE`. A folder stands for a SQLite catalog in it. For a named table the
            default is `./warehouse`.
        columns: The columns to read, in this order: names, ranges (`a..b`) or patterns. By
            default, all.
        partition: The partitions to read: `ds=1/hour=2`, `{ds: 1}` or a list. A missing one is
            an error.
        slice_id: Which slice of the rows to read, from 0.
        slice_count: How many slices the rows are cut into. Their sizes differ by at most one
            row.
        split_bytes: About how much one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        snapshot_id: The snapshot to read. By default, the current one when the job is planned.
        name: What other steps and messages call it. By default, its type.
    """

def read_json(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    encoding: str = 'utf-8',
    max_line_bytes: int = 67108864,
    max_depth: int = 32,
    at: str | None = None,
    name: str | None = None,
) -> Rows:
    """Streams one JSON array of objects from each file, with the types of `read_jsonl`.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Types by key, or by path as in `messages[].tool_calls`. Others are inferred.
        encoding: Any encoding that Python knows, such as `utf-16` or `cp1252`.
        max_line_bytes: The longest line, or item of an array. At most 512 MiB.
        max_depth: How deeply objects and arrays may nest. At most 60.
        at: The key of the array in an outer object, such as `data` or `result.items`.
        name: What other steps and messages call it. By default, its type.
    """

def read_jsonl(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    encoding: str = 'utf-8',
    max_line_bytes: int = 67108864,
    max_depth: int = 32,
    name: str | None = None,
) -> Rows:
    """Reads one JSON object a line. Types not in `schema` are inferred from all rows.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Types by key, or by path as in `messages[].tool_calls`. Others are inferred.
        encoding: Any encoding that Python knows, such as `utf-16` or `cp1252`.
        max_line_bytes: The longest line, or item of an array. At most 512 MiB.
        max_depth: How deeply objects and arrays may nest. At most 60.
        name: What other steps and messages call it. By default, its type.
    """

def read_megatron(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    column: str | None = None,
    name: str | None = None,
) -> Rows:
    """Reads each document as a list of token ids. `path` may be the prefix of a `.bin` and `.idx`.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: Megatron's files are never compressed.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        column: The column's name. By default what the manifest says, or else `input_ids`.
        name: What other steps and messages call it. By default, its type.
    """

def read_odps(
    table: str,
    *,
    endpoint: str | None = None,
    tunnel_endpoint: str | None = None,
    retries: int = 12,
    columns: str | Sequence[str] | None = None,
    partition: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    slice_id: int = 0,
    slice_count: int = 1,
    split_bytes: int | None = None,
    name: str | None = None,
) -> Rows:
    """Reads a MaxCompute table through the Tunnel, as row ranges of one download per partition.

    Args:
        table: `odps://project/tables/name`, with `/ds=1` after it for a partition.
        endpoint: The service's URL. Required, here or in `ODPS_ENDPOINT`.
        tunnel_endpoint: The Tunnel's URL. By default `ODPS_TUNNEL_ENDPOINT`, or what the
            service says.
        retries: How often to repeat a throttled or failed request. Waits double from 0.25 s to
            64 s.
        columns: The columns to read, in this order: names, ranges (`a..b`) or patterns. By
            default, all.
        partition: The partitions to read: `ds=1/hour=2`, `{ds: 1}` or a list. A missing one is
            an error.
        slice_id: Which slice of the rows to read, from 0.
        slice_count: How many slices the rows are cut into. Their sizes differ by at most one
            row.
        split_bytes: About how much one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        name: What other steps and messages call it. By default, its type.
    """

def read_orc(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Rows:
    """Reads ORC files, and of each only the columns that the job uses.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Types to cast columns or their fields to. `timestamp` allows nanoseconds to be
            cut off.
        name: What other steps and messages call it. By default, its type.
    """

def read_parquet(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    keep_legacy_calendar: bool = False,
    name: str | None = None,
) -> Rows:
    """Reads Parquet files, and of each only the columns that the job uses.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: Not needed: Parquet records the compression of its pages.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Types to cast columns or their fields to. `timestamp` allows nanoseconds to be
            cut off.
        keep_legacy_calendar: Read early dates and times in Spark's legacy calendar as they are
            stored, some days off.
        name: What other steps and messages call it. By default, its type.
    """

def read_sql(
    url: str,
    *,
    table: str | None = None,
    query: str | float | bool | None = None,
    parameters: Sequence[bool | int | float | str | Sequence[bool | int | float | str | None] | None] | Mapping[str, bool | int | float | str | Sequence[bool | int | float | str | None] | None] | None = None,
    split_by: str | None = None,
    split_bytes: int | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    version: str | None = None,
    name: str | None = None,
) -> Rows:
    """Reads a table or a query from PostgreSQL or SQLite. Needs the `sql` extra.

    Args:
        url: `postgresql://user@host/database`, `sqlite:///file`, or `env:NAME` for a variable's
            value.
        table: A table or view, as `name` or `schema.name`, spelt as it is stored.
        query: One `select`, in place of `table`.
        parameters: Values bound to the query: a list for `$1` or `?`, or a map for `:name`.
        split_by: A column, best indexed, whose ranges are read in parallel. Rows then come in
            its order. A query that may give other rows each time is read by one task.
        split_bytes: With `split_by`: about how much one task reads. By default 32 MiB.
        schema: Types to cast columns to.
        version: Any text that changes when the rows do. Without it, a job is never up to date.
        name: What other steps and messages call it. By default, its type.
    """

def read_text(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    by: Literal['line', 'paragraph', 'file'] = 'line',
    encoding: str = 'utf-8',
    max_line_bytes: int = 67108864,
    name: str | None = None,
) -> Rows:
    """Reads plain text into the column `text`. Every line end becomes `\\n`.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        by: What a row is. An empty line is a row too. Paragraphs are parted by blank lines.
        encoding: Any encoding that Python knows, such as `utf-16` or `cp1252`.
        max_line_bytes: The longest line, paragraph or file. At most 512 MiB.
        name: What other steps and messages call it. By default, its type.
    """

def read_tfrecord(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    record: Literal['example', 'sequence_example', 'raw'] | None = None,
    max_record_bytes: int = 268435456,
    max_features: int = 100000,
    name: str | None = None,
) -> Rows:
    """Reads TFRecord files, verifying every checksum.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        schema: Column types by name. Other features get theirs from the manifest, or by
            inference.
        record: `example`, `sequence_example`, or `raw` for one bytes column named `record`. By
            default what the manifest says, or else Examples with any feature lists that they
            have.
        max_record_bytes: The largest record to accept. By default 256 MiB.
        max_features: The most feature names that inference accepts.
        name: What other steps and messages call it. By default, its type.
    """

def read_warc(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    max_page_bytes: int = 33554432,
    name: str | None = None,
) -> Rows:
    """Reads the pages of a crawl: `html` from WARC files, or `text` from WET files.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        max_page_bytes: A larger page, stored or decoded, is a bad row. At most 512 MiB.
        name: What other steps and messages call it. By default, its type.
    """

def read_webdataset(
    path: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]],
    *,
    compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] | None = None,
    max_bad_rows: int = 0,
    bad_row_content: bool = False,
    split: str | None = None,
    split_bytes: int | None = None,
    origin: bool | str = False,
    require_partitions: Mapping[str, str | int | Sequence[str | int]] | None = None,
    key: str | None = None,
    members: Mapping[str, str] | Sequence[str] | None = None,
    schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
    max_member_bytes: int = 268435456,
    name: str | None = None,
) -> Rows:
    """Reads tar shards: a row for each sample, and a column for each extension.

    Args:
        path: A file, folder, glob, list file or URL, or a list of these.
        compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`. By default it is told from
            the content.
        max_bad_rows: How many unreadable rows may go to `_rejects/` before the run fails.
        bad_row_content: Also keep there the start of each, with all its columns. It is
            published with the dataset.
        split: Of a folder with several splits, as on the Hugging Face Hub: the one to read.
        split_bytes: How much input one task reads. By default 32 MiB, or more above 1.2 TiB of
            input.
        origin: Add the columns `file`, and `line` or `record`. A name such as `src` gives
            `src_file`.
        require_partitions: Partition key to the values that must have a file, such as `{dt:
            "${day-7..day}"}`. Those before the input's first may be missing.
        key: The name of the column of keys. By default what the manifest says, or else
            `__key__`.
        members: The extensions to read, or a column's name for each: `{jpg: image}`. By default
            all.
        schema: Column types by name. Without a manifest, `txt` is text, `cls` a number, `json`
            is json and the rest are bytes.
        max_member_bytes: The largest member to accept. By default 256 MiB.
        name: What other steps and messages call it. By default, its type.
    """
