# Made from the steps' options by `make docs`.
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from recordmill.pipelines.fluent.values import Job, Rows

class StepMethods:
    def assign_shards(
        self,
        num_shards: int | Mapping[str, Any] | None = None,
        *,
        rows_per_shard: int | Mapping[str, Any] | None = None,
        bytes_per_shard: str | int | Mapping[str, Any] | None = None,
        by: Literal['order', 'round_robin', 'key', 'file'] = 'order',
        key: str | Sequence[str] | None = None,
        shuffle: bool = False,
        seed: int | None = None,
        keep_together: str | Sequence[str] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Assigns every row to a shard. Give one of the three sizes.

        Args:
            num_shards: How many shards to write.
            rows_per_shard: How many rows a shard holds.
            bytes_per_shard: How large a shard is on disk, as a number or as in `128MB`.
            by: What decides a row's shard.
            key: The columns for `by: key`.
            shuffle: With `by: order`, shuffle all rows first. Otherwise shuffle the rows of each
                shard.
            seed: By default, the job's seed.
            keep_together: Rows that agree in these columns stay in one shard, adjacent and in their
                order. `shuffle` then shuffles the groups.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def audio(
        self,
        column: str = 'content',
        *,
        sample_rate: int | None = None,
        mono: bool = False,
        encode_as: Literal['flac', 'wav'] | None = None,
        max_seconds: float = 3600,
        max_bad_rows: int = 0,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Decodes each clip whole, and adds its true `seconds`, `sample_rate` and `channels`.

        Args:
            column: Encoded clips, or lists of them. One that needs no change keeps its bytes.
            sample_rate: Resample to this many samples a second.
            mono: Keep only the mean of the channels.
            encode_as: The format of the result. By default a changed WAV stays one, and others
                become FLAC.
            max_seconds: A longer clip is a bad row, and is decoded no further.
            max_bad_rows: How many rows with a broken, cut or too long clip may go to `_rejects/`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def auto_shard(
        self,
        num_workers: int,
        *,
        index: int,
        policy: str | int = 'auto',
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Keeps this job's part of the input. Wherever it stands, it moves up to the source.

        Args:
            num_workers: How many jobs share the input.
            index: Which of them this is, from 0.
            policy: `file`, `data`, `auto` (file if that can work, else data), `hint` or `off`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def block_urls(
        self,
        column: str = 'url',
        *,
        against: str | Rows | None = None,
        against_column: str | None = None,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Drops each row whose URL's host, or a parent of that host, is on a list.

        Args:
            column: The column of URLs. A row with no host stays.
            against: The step that gives the hosts. In Python, pass its rows as the second input.
            against_column: Its column of hosts. By default the only string, or `host`, `domain`,
                `url` or `text`.
            dropped: A folder for the dropped rows, as Parquet with a column `reason`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def bucketize(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        fit_on: str | Rows | None = None,
        path: str | os.PathLike[str] | None = None,
        num_buckets: int | None = None,
        edges: Sequence[float] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces a number with the count of edges that it reaches. Null and NaN become null.

        Args:
            columns: Names, ranges or patterns, replaced in place. With `path` alone: all that the
                file has.
            fit_on: The step whose rows are learnt from, such as `parts.train`. With neither this
                nor `path`: the part `train` or, with no split above, the step's own input.
            path: Where the fitted file is kept. Without `fit_on`, it is read from there.
            num_buckets: Fit edges that make this many buckets, as equally full as repeated values
                allow.
            edges: Use these rising edges, and fit nothing.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def cast(
        self,
        columns: Mapping[str, str],
        *,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Changes column types. Only a cast to a float may round; any other loss fails the run.

        Args:
            columns: Name, range or pattern to type.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def check(
        self,
        min_rows: int | None = None,
        *,
        max_rows: int | None = None,
        columns: Mapping[str, Mapping[str, Any]] | None = None,
        like: str | os.PathLike[str] | None = None,
        max_row_change: float | None = None,
        like_required: bool = True,
        unique: str | Sequence[str] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Passes the rows on, and fails the run before anything is published if a condition fails.

        Args:
            min_rows: The fewest rows to accept.
            max_rows: The most rows to accept.
            columns: Name, range or pattern to `max_null_rate`, `min`, `max`, `allowed`, `min_mean`,
                `max_mean` and `max_drift`.
            like: An earlier dataset, whose columns and types these rows must have.
            max_row_change: How far the row count may differ from that dataset's, as a share of it.
            like_required: If false, a missing earlier dataset or statistic is only a warning, as on
                a first day.
            unique: Columns in which no two rows may agree. Nulls are equal to each other.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def chunk(
        self,
        tokenizer: str,
        *,
        length: int,
        text: str = 'text',
        overlap: int = 0,
        revision: str = 'main',
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Cuts each text into pieces, and adds their number `chunk` and their `start` and `end`.

        Args:
            tokenizer: As for `tokenize`.
            length: The most tokens in a piece, with those that the tokenizer adds.
            text: The column to cut. The others are repeated. An empty or null text stays one row.
            overlap: Up to about this many tokens of a piece's end also start the next.
            revision: The model's branch, tag or commit.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def classify(
        self,
        model: str,
        *,
        batch_size: int | None = None,
        concurrency: int | None = None,
        devices: str | Sequence[str] | None = None,
        max_bad_rows: int = 0,
        retries: int = 0,
        timeout: float | None = None,
        text: str = 'text',
        revision: str = 'main',
        file: str | None = None,
        tokenizer: str | None = None,
        weights: str | None = None,
        max_length: int | None = None,
        pad_id: int | None = None,
        into: str = 'score',
        label: int | str | None = None,
        text_pair: str | None = None,
        activation: Literal['softmax', 'sigmoid', 'none'] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds the probability that a model gives one label, or a regression's value.

        Args:
            model: A model's name on the Hugging Face Hub, its folder, or an ONNX file.
            batch_size: The most rows in one call. For a model or a class, 64 by default.
            concurrency: How many copies run at once on a machine. By default one for each device,
                or worker.
            devices: Such as `[cuda:0, cuda:1]`. The copies are given them in turn.
            max_bad_rows: How many rows on which it raises, hangs or crashes may go to `_rejects/`.
            retries: How often a failed call is repeated, after pauses that double from 0.1 s up to
                30 s.
            timeout: The seconds after which a call counts as failed, and its process is ended.
            text: The column of texts. A null is a bad row.
            revision: The model's branch, tag or commit.
            file: Its ONNX file. By default `model.onnx` or `onnx/model.onnx`.
            tokenizer: As for `tokenize`. By default, the model's own.
            weights: If the ONNX file keeps its weights in another, that one. By default it lies
                beside.
            max_length: Only so many tokens of a text are read, and longer ones are counted. By
                default, as many as the model's files say.
            pad_id: By default, the model's own padding token.
            into: The new column, a `float32`.
            label: The label's name or number. A model with one output needs none.
            text_pair: The column of each pair's second text, as for a reranker.
            activation: By default as `transformers`' pipeline has it: `none` for a regression,
                `sigmoid` for one output or for labels that may hold together, and else `softmax`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def concat(
        self,
        *others: Rows | Sequence[Rows],
        fill_missing: bool = False,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """The rows of each input in turn. Columns line up by name.

        Args:
            others: The inputs after this one.
            fill_missing: Fill a column that an input lacks with null, instead of refusing it.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def decontaminate(
        self,
        text: str = 'text',
        *,
        against: str | Rows | None = None,
        against_columns: str | Sequence[str] | None = None,
        ngram: int = 13,
        min_words: int = 8,
        short_items: Literal['error', 'skip'] = 'error',
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Drops each document that shares a run of words with an item of an evaluation set.

        Args:
            text: The column of documents or conversations. By default `text`, or else `messages`.
            against: The step that gives the items. In Python, pass its rows as the second input.
            against_columns: Its columns to look for, each by itself. By default all with text, even
                in lists.
            ngram: How many words in a row must be equal. Case, accents and punctuation do not
                count.
            min_words: A text of fewer than `ngram` words is looked for whole, if it has at least
                this many.
            short_items: What happens to an item whose texts are all too short for both `ngram` and
                `min_words`.
            dropped: A folder for the dropped rows, as Parquet with `reason` and the first `match`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def deduplicate(
        self,
        key: str | Sequence[str] | None = None,
        *,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        index: str | os.PathLike[str] | None = None,
        index_as: str | None = None,
        id: str | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Drops each row whose key an earlier row has. Nulls are equal to each other.

        Args:
            key: The columns to compare. By default, all.
            dropped: A folder for the dropped rows, as Parquet with a column `reason`.
            index: A folder with the hashes of earlier runs, whose rows win. This run's are added
                with its outputs.
            index_as: This run's name in the index. It replaces a run of that name. By default, a
                rerun is told by its inputs and outputs.
            id: The column by which `duplicate_of` names a row. With `index`, by default `id` or
                `url`, or else the run's name.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def deduplicate_lines(
        self,
        text: str = 'text',
        *,
        by: Literal['line', 'paragraph'] = 'line',
        max_repeats: int = 1,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Removes each line that has come too often before, in its own document or an earlier one.

        Args:
            text: The column of documents. One that loses all its words is dropped.
            by: What is compared, less the spaces around its lines. Blank lines part paragraphs. One
                with no letter, such as `}` or `---`, always stays.
            max_repeats: How often one may stand in the result. The first so many stay.
            dropped: A folder for the dropped rows, as Parquet with a column `reason`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def deduplicate_near(
        self,
        text: str = 'text',
        *,
        ngram: int = 5,
        bands: int = 14,
        rows: int = 8,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        index: str | os.PathLike[str] | None = None,
        index_as: str | None = None,
        id: str | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Of documents that share most of their wording, keeps the first.

        Args:
            text: The column of documents or conversations. By default `text`, or else `messages`.
                One with fewer than `ngram` words always stays.
            ngram: How many words in a row are compared.
            bands: Documents of similarity s match with the chance 1 - (1 - s^rows)^bands.
            rows: How many hashes make a band.
            dropped: A folder for the dropped rows, as Parquet with a column `reason`.
            index: A folder with the hashes of earlier runs, whose rows win. This run's are added
                with its outputs.
            index_as: This run's name in the index. It replaces a run of that name. By default, a
                rerun is told by its inputs and outputs.
            id: The column by which `duplicate_of` names a row. With `index`, by default `id` or
                `url`, or else the run's name.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def deduplicate_semantic(
        self,
        column: str = 'embedding',
        *,
        similarity: float = 0.95,
        probes: int = 4,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Drops each row whose vector is close to that of an earlier row, kept or not.

        Args:
            column: Lists of numbers, all of one length. A row whose list is null, zero or not
                finite stays.
            similarity: The least cosine of two duplicates.
            probes: In how many clusters each row is compared. More miss fewer pairs, and take
                longer.
            dropped: A folder for the dropped rows, as Parquet with a column `reason`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def derive(
        self,
        columns: Mapping[str, str | float | bool],
        *,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds or replaces columns. Every expression sees the row as it came in.

        Args:
            columns: Name to expression. With `_` in the expression, the name may be a range or a
                pattern.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def embed(
        self,
        model: str,
        *,
        batch_size: int | None = None,
        concurrency: int | None = None,
        devices: str | Sequence[str] | None = None,
        max_bad_rows: int = 0,
        retries: int = 0,
        timeout: float | None = None,
        text: str = 'text',
        revision: str = 'main',
        file: str | None = None,
        tokenizer: str | None = None,
        weights: str | None = None,
        max_length: int | None = None,
        pad_id: int | None = None,
        into: str = 'embedding',
        pooling: Literal['mean', 'cls', 'max', 'lasttoken', 'model'] | None = None,
        normalize: bool | None = None,
        dimensions: int | None = None,
        prompt: str | None = None,
        lowercase: bool | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds each text's embedding, as `sentence-transformers` would give it.

        Args:
            model: A model's name on the Hugging Face Hub, its folder, or an ONNX file.
            batch_size: The most rows in one call. For a model or a class, 64 by default.
            concurrency: How many copies run at once on a machine. By default one for each device,
                or worker.
            devices: Such as `[cuda:0, cuda:1]`. The copies are given them in turn.
            max_bad_rows: How many rows on which it raises, hangs or crashes may go to `_rejects/`.
            retries: How often a failed call is repeated, after pauses that double from 0.1 s up to
                30 s.
            timeout: The seconds after which a call counts as failed, and its process is ended.
            text: The column of texts. A null is a bad row.
            revision: The model's branch, tag or commit.
            file: Its ONNX file. By default `model.onnx` or `onnx/model.onnx`.
            tokenizer: As for `tokenize`. By default, the model's own.
            weights: If the ONNX file keeps its weights in another, that one. By default it lies
                beside.
            max_length: Only so many tokens of a text are read, and longer ones are counted. By
                default, as many as the model's files say.
            pad_id: By default, the model's own padding token.
            into: The new column, a list of `float32` of one length.
            pooling: How the tokens' vectors become one. `model` takes the output
                `sentence_embedding`. This and the next four are by default what the model's files
                say.
            normalize: Scale each vector to length 1.
            dimensions: How many numbers to keep, before any scaling.
            prompt: Goes before each text, such as `"passage: "`.
            lowercase: Lower each text first.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def explode(
        self,
        columns: str | Sequence[str],
        *,
        position: str | None = None,
        keep_empty: bool = False,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Makes a row of each item of a list, and repeats the other columns.

        Args:
            columns: The lists, whose items take their places. Those of one row must be equally
                long.
            position: The name of a new column for each item's place in its list, from 0.
            keep_empty: Give a row of nulls for an empty or null list, instead of dropping the row.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def extract_html(
        self,
        column: str = 'html',
        *,
        into: str = 'text',
        method: Literal['resiliparse', 'trafilatura'] = 'resiliparse',
        max_bytes: int = 8388608,
        max_depth: int = 512,
        max_bad_rows: int = 0,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds each page's main text, without menus, scripts and comments.

        Args:
            column: Pages, as strings or as bytes in any encoding. A column `content_type` may name
                that.
            into: The new column. A page with no main text gives an empty one.
            method: The library. `trafilatura` is far slower, and leaves less boilerplate.
            max_bytes: A larger page is a bad row.
            max_depth: A page whose tags nest deeper is a bad row.
            max_bad_rows: How many rows whose page is binary or past a limit may go to `_rejects/`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def fill_null(
        self,
        columns: Mapping[str, Any],
        *,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces nulls with a value.

        Args:
            columns: Name, range or pattern to value. A column of unknown type takes the value's
                type.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def filter(
        self,
        where: str | float | bool,
        *,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Keeps the rows for which a condition is true.

        Args:
            where: A SQL condition. A row for which it is null is dropped.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def flatten(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces a struct with its fields, named as in `user.age`, at any depth.

        Args:
            columns: Names, ranges or patterns. By default, every column that holds a struct.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def group_by(
        self,
        key: str | Sequence[str] | None = None,
        *,
        columns: Mapping[str, str | float | bool] | None = None,
        order_by: str | Sequence[str] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """One row for each key: the key's columns, and then the aggregates. Null is a key too.

        Args:
            key: The columns to group by. With none, all rows are one group.
            columns: Name to SQL aggregate, such as `count(*)`, `avg(rating)` or `list(movie_id)`.
            order_by: The order that `list`, `first` and `last` follow, as for `sort`. Then input
                order counts.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def hash(
        self,
        columns: str | Sequence[str],
        *,
        buckets: int,
        seed: int = 0,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces each value, or each item of a list, with its key hash modulo `buckets`.

        Args:
            columns: Names, ranges or patterns. Null stays null.
            buckets: How many buckets there are.
            seed: The hash's seed. It does not follow the job's, so that serving can repeat it.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def history(
        self,
        time: str | Mapping[str, str],
        *,
        from_: str | Rows | None = None,
        key: str | Sequence[str] | Mapping[str, str] | None = None,
        columns: Mapping[str, Mapping[str, Any] | str],
        dates: Literal['start', 'end'] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds aggregates of the same key's earlier rows. A row sees neither itself nor its ties.

        Args:
            time: The column that orders the rows: a timestamp, date or number, never null.
            from_: The step whose earlier rows are aggregated. By default, the input itself. `key`
                and `time` may then map the input's names to its names.
            key: The columns that say whose history it is. A null key has none. By default,
                everyone's.
            columns: Name to `value` (a SQL aggregate), `last`, `within`, `delay` and `where`.
            dates: Where a date is compared with a timestamp: as for `join`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def image(
        self,
        column: str = 'content',
        *,
        resize: Sequence[Any] | int | None = None,
        max_side: int | None = None,
        crop: Sequence[Any] | int | None = None,
        resample: Literal['bilinear', 'nearest'] | None = None,
        rgb: bool = False,
        encode_as: Literal['jpeg', 'png'] | None = None,
        quality: int = 95,
        max_pixels: int = 64000000,
        max_bad_rows: int = 0,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Turns each picture upright, and adds its true `format`, `height`, `width` and `channels`.

        Args:
            column: Encoded pictures, or lists of them. One that needs no change keeps its bytes.
            resize: `[height, width]`, or one number for the shorter side, keeping the shape.
            max_side: Instead: shrink a picture whose longer side is more than this. None is
                enlarged.
            crop: Then keep `[height, width]` of the middle, or a square. A smaller picture is a bad
                row.
            resample: `nearest` keeps the classes of a grey or colour mask. Palette pictures always
                get it.
            rgb: Convert every picture to one frame of three 8-bit channels, with white behind it.
            encode_as: The format of the result. By default a changed JPEG stays one, and others
                become PNG, or TIFF where PNG cannot hold their pixels.
            quality: For JPEGs that are written.
            max_pixels: A larger picture is a bad row, and is not decoded.
            max_bad_rows: How many undecodable pictures may go to `_rejects/` before the run fails.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def impute(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        fit_on: str | Rows | None = None,
        path: str | os.PathLike[str] | None = None,
        method: Literal['mean', 'median', 'most_frequent'] = 'mean',
        indicator: bool = False,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces null and NaN with a value that it learns. A mean or a median makes a float.

        Args:
            columns: Names, ranges or patterns, replaced in place. With `path` alone: all that the
                file has.
            fit_on: The step whose rows are learnt from, such as `parts.train`. With neither this
                nor `path`: the part `train` or, with no split above, the step's own input.
            path: Where the fitted file is kept. Without `fit_on`, it is read from there.
            method: `most_frequent` also takes text, booleans and times. Of several, it takes the
                least.
            indicator: Add a column `C_missing` for each column `C`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def include(
        self,
        path: str,
        *,
        set: Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Rows:
        """Stands for the steps of another file, whose first reads what this step does.

        Args:
            path: A YAML file with `steps`, and perhaps `params`. A relative path starts at this
                config.
            set: Values for its parameters.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def join(
        self,
        *others: Rows | Sequence[Rows],
        key: str | Sequence[str] | Mapping[str, str] | None = None,
        how: Literal['inner', 'left', 'semi', 'anti', 'outer', 'cross'] = 'inner',
        keep: Literal['error', 'first', 'last', 'all'] = 'error',
        prefix: str = '',
        matched: str | None = None,
        max_unmatched_rate: float | None = None,
        time: str | Mapping[str, str] | None = None,
        match: Literal['before', 'after', 'nearest'] | None = None,
        within: int | float | str | None = None,
        inclusive: bool | None = None,
        dates: Literal['start', 'end'] | None = None,
        complete_until: int | float | str | None = None,
        unfinished: Literal['error', 'drop', 'null', 'keep'] = 'error',
        max_added_rows: int = 100000000,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Gives each row of the left input the columns of its match in the right.

        Args:
            others: The inputs after this one.
            key: The columns that must be equal: names, or left name to right name. Null never
                matches.
            how: `inner` drops a row with no match and `left` gives it nulls. `semi` and `anti` add
                no columns, and keep the rows with a match or those without. `outer` is `left`, and
                then the right's rows with no match. `cross` pairs every row with every other, and
                takes no key.
            keep: With several matches: fail, take the `first` or `last` in the right's order, or
                give a row for `all` of them.
            prefix: Put before the names of the right's columns.
            matched: The name of a new column that says whether the row has a match.
            max_unmatched_rate: Fail if a larger share of the left's rows has no match.
            time: Match by this column too: a name, or left name to right name.
            match: `before`, the default: the latest right row that is earlier. `after`: the
                earliest one at or after the left's time. `nearest`: the closer of the two, or else
                the earlier.
            within: How far apart the times may be at most, as in `30m`.
            inclusive: Whether equal times match. By default they do, except for `before`.
            dates: Where a date is matched with a timestamp: whether it stands for its day's
                `start`, as the day from which a price holds, or its `end`, as that of a daily
                total.
            complete_until: With `match: after` and `within`: up to when the right input has all its
                rows. By default, the latest time in either input.
            unfinished: What becomes of a row with no match whose window reaches past that time.
                With `null`, its `matched` is null. `keep` treats it like any row with no match.
            max_added_rows: With `how: cross`: fail if the result would have so many more rows than
                the left.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def k_core(
        self,
        min_rows: Mapping[str, int],
        *,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Drops rows until each value that is left has enough. A row with a null there is dropped.

        Args:
            min_rows: Column to the fewest rows that each of its values must have, as in `{user: 5,
                item: 5}`.
            dropped: A folder for the dropped rows, as Parquet with a column `reason`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def language(
        self,
        text: str = 'text',
        *,
        keep: str | Sequence[str] | None = None,
        min_score: float = 0,
        model: str | os.PathLike[str] | None = None,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds each document's likeliest `language`, and its probability as `language_score`.

        Args:
            text: The column of documents or conversations. By default `text`, or else `messages`.
            keep: The languages that stay, as the model spells them, such as `[en, de]`. By default
                all.
            min_score: A document with a lower score is dropped. One with no letters is `und`, and
                scores 0.
            model: A fastText file, such as `lid.176.bin`. By default the model of py3langid.
            dropped: A folder for the dropped rows, as Parquet with both columns and `reason`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def limit(
        self,
        rows: int,
        *,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Keeps the first rows. One worker reads until it has them.

        Args:
            rows: How many to keep.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def load_files(
        self,
        path_column: str,
        *,
        root: str | os.PathLike[str],
        column: str = 'content',
        max_file_bytes: int = 268435456,
        max_bad_rows: int = 0,
        watch: bool = True,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds the bytes of the file that each row names.

        Args:
            path_column: The column of paths, or of lists of them, below `root`. A null gives a
                null.
            root: The folder or URL. A path or link that leads out of it makes a bad row.
            column: The new column's name.
            max_file_bytes: The largest file to accept. By default 256 MiB.
            max_bad_rows: How many rows whose file cannot be had may go to `_rejects/` before the
                run fails.
            watch: List all of `root` first, so that a changed file makes the job stale.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def mix(
        self,
        *others: Rows | Sequence[Rows],
        weights: Mapping[str, float],
        measure: str | float | bool | None = None,
        total: float | None = None,
        max_repeats: int | None = None,
        source_column: str | None = None,
        shuffle: bool = True,
        fill_missing: bool = False,
        seed: int | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Draws from each input so that it makes up its share. Columns line up by name.

        Args:
            others: The inputs after this one.
            weights: Each input's share, by its name. They need not add up to 1. In Python, in the
                inputs' order.
            measure: How much a row counts, as in `len(input_ids)`. By default 1.
            total: The measure of the result. By default as much as the inputs give, repeated
                `max_repeats` times at most.
            max_repeats: How often a row may appear after its first time. By default never or, with
                `total`, as often as that takes.
            source_column: A new column for the name of each row's input.
            shuffle: If false, the inputs follow one another.
            fill_missing: Fill a column that an input lacks with null, instead of refusing it.
            seed: By default, the job's seed.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def negatives(
        self,
        column: str,
        *,
        from_: str | Rows | None = None,
        count: int = 1,
        exclude_seen_by: str | Sequence[str] | None = None,
        popularity_power: float = 0,
        into: str = 'negatives',
        seed: int | None = None,
        same: str | Sequence[str] | Mapping[str, str] | None = None,
        time: str | Mapping[str, str] | None = None,
        dates: Literal['start', 'end'] | None = None,
        log_probability: bool | str | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds a list of distinct values drawn at random, never the row's own.

        Args:
            column: The column whose values are drawn.
            from_: The step in whose `column` the values are found. By default, the input itself.
            count: How many to draw for each row. It gets fewer if no more are left.
            exclude_seen_by: Never draw a value that rows with the same key have, in the input or in
                `from`.
            popularity_power: A value's chance goes by its row count in `from` to this power. With
                0, all are alike.
            into: The new column's name.
            seed: By default, the job's seed.
            same: Draw only values that `from` has beside the row's values of these columns. Names,
                or the input's name to that in `from`.
            time: Draw only values that `from` has at an earlier time than the row's.
            dates: Where a date is compared with a timestamp: as for `join`.
            log_probability: The name of a new list with the logarithm of each draw's chance, given
                the row's earlier draws. `true` stands for `into` and `_log_probability`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def normalize_chat(
        self,
        tools: str | None = None,
        *,
        roles: Mapping[str, str] | None = None,
        max_bad_rows: int = 0,
        bad_row_content: bool = False,
        messages: str | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces the columns of a conversation, in any shape, by `messages` and `tools` of one fixed
        type. Tools and arguments are JSON text.

        Args:
            tools: The column of tool definitions. By default `tools`, if there is one.
            roles: More names of roles, and what each is called in the template.
            max_bad_rows: How many unusable conversations may go to `_rejects/` before the run
                fails.
            bad_row_content: Also keep there the start of each conversation. It is published with
                the dataset.
            messages: The column of messages. By default, as for `tokenize_chat`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def pack(
        self,
        length: int,
        *,
        columns: str | Sequence[str] | None = None,
        method: Literal['concat', 'best_fit'] = 'concat',
        remainder: Literal['drop', 'keep'] = 'drop',
        too_long: Literal['error', 'truncate', 'split', 'drop'] | None = None,
        add: str | Sequence[str] | None = None,
        padding: Literal['remove', 'keep'] = 'remove',
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Joins rows of tokens into packs of one length. Columns that are not packed are left out.

        Args:
            length: How many tokens a pack holds.
            columns: The lists to pack, which are equally long in each row. By default `input_ids`,
                and `labels` if there are any. There, each member's first token becomes -100.
            method: `concat` cuts one stream into full packs. `best_fit` cuts no row that fits, and
                never pads.
            remainder: What `concat` does with the last tokens, which fill no pack.
            too_long: What happens to a longer row than `length`. By default `split` with `concat`,
                and `error` with `best_fit`.
            add: `seq_lengths` has the length of each member. `position_ids` start at 0 in each.
            padding: `remove` leaves out the tokens whose `attention_mask` or `input_mask` is 0, and
                refuses rows of one length that have neither. `keep` packs all that the lists hold.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def python(
        self,
        function: str | Callable[..., Any],
        *,
        batch_size: int | None = None,
        concurrency: int | None = None,
        devices: str | Sequence[str] | None = None,
        max_bad_rows: int = 0,
        retries: int = 0,
        timeout: float | None = None,
        arguments: Mapping[str, Any] | None = None,
        schema: Mapping[str, str] | str | pa.Schema | Mapping[str, Any] | None = None,
        adds: Mapping[str, str] | str | None = None,
        batch_by: str | None = None,
        key: str | Sequence[str] | None = None,
        order_by: str | Sequence[str] | None = None,
        depends_on: str | Sequence[str] | os.PathLike[str] | Sequence[os.PathLike[str]] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Calls a function with each `pyarrow.RecordBatch`. It returns a batch, table or dict.

        Args:
            function: `module:function`, importable on every worker or found in the working
                directory. In Python, also the function or class itself, or a lambda.
            batch_size: The most rows in one call. For a model or a class, 64 by default.
            concurrency: How many copies run at once on a machine. By default one for each device,
                or worker.
            devices: Such as `[cuda:0, cuda:1]`. The copies are given them in turn.
            max_bad_rows: How many rows on which it raises, hangs or crashes may go to `_rejects/`.
            retries: How often a failed call is repeated, after pauses that double from 0.1 s up to
                30 s.
            timeout: The seconds after which a call counts as failed, and its process is ended.
            arguments: Keyword arguments for each call, or for building a class. Give a secret as
                `env:VARIABLE`.
            schema: All columns of the result. By default they are found by a call with no rows.
            adds: Instead: it returns only these columns, with a row for each row, and the others
                stay.
            batch_by: A text, list or number. Rows of like length share a batch, and the order is
                restored.
            key: Each batch then holds whole groups of rows that agree in these columns, one after
                another.
            order_by: With `key`: the order within a group, as for `sort`. Then input order counts.
            depends_on: Files, folders or globs that the function reads. A change makes the job
                stale.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def redact(
        self,
        text: str = 'text',
        *,
        kinds: str | Sequence[str] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces addresses, numbers and keys with `[EMAIL]`, `[IP]` and so on, and counts them.

        Args:
            text: The column of documents.
            kinds: Any of `email`, `ip`, `phone`, `card` and `key`. By default all.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def resample(
        self,
        time: str,
        *,
        key: str | Sequence[str] | None = None,
        every: int | float | str,
        columns: Mapping[str, str | float | bool],
        fill: Literal['null', 'zero', 'previous'] | Mapping[str, Literal['null', 'zero', 'previous'] | None] | None = 'null',
        max_added_rows: int = 100000000,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """One row for each period from a key's first to its last: the key, the start and aggregates.

        Args:
            time: A timestamp, date or number, never null. It becomes the period's start.
            key: The columns that say which series a row is in. Null is a key too. By default there
                is one.
            every: A period's length, as in `1h`, `1d`, `1w`, `3mo` or `1y`. Days are those of UTC,
                and weeks start on Monday.
            columns: Name to SQL aggregate, such as `sum(sales)`. `first` and `last` go by time.
            fill: What a period with no rows gets: for all columns, or by column.
            max_added_rows: Fail if more periods than this are empty.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def row_number(
        self,
        column: str = 'row',
        *,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds each row's position, from 0, so that predictions can be matched to their rows.

        Args:
            column: The new column's name.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def sample(
        self,
        fraction: float,
        *,
        key: str | Sequence[str] | None = None,
        where: str | float | bool | None = None,
        seed: int | None = None,
        weight: bool | str | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Keeps each row, or each key with all its rows, by a seeded chance.

        Args:
            fraction: The chance of being kept.
            key: Rows that agree in these columns are kept or dropped together.
            where: Only rows for which this is true can be dropped, as in `label = 0`.
            seed: By default, the job's seed.
            weight: The name of a new column with one over the row's chance. `true` stands for
                `weight`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def scale(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        fit_on: str | Rows | None = None,
        path: str | os.PathLike[str] | None = None,
        method: Literal['z_score', 'min_max'] = 'z_score',
        key: str | Sequence[str] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Rescales numbers, as float32. Null and NaN are not fitted on, and stay as they are.

        Args:
            columns: Names, ranges or patterns, replaced in place. With `path` alone: all that the
                file has.
            fit_on: The step whose rows are learnt from, such as `parts.train`. With neither this
                nor `path`: the part `train` or, with no split above, the step's own input.
            path: Where the fitted file is kept. Without `fit_on`, it is read from there.
            method: To mean 0 and (population) deviation 1, or to the range from 0 to 1.
            key: Rows that agree in these columns get a scale of their own. Null is a key too, and
                one that was not fitted on gets the scale of all rows.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def select(
        self,
        columns: str | Sequence[str | Mapping[str, str]] | None = None,
        *,
        drop: str | Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Keeps, orders and renames columns. A struct's field, as in `meta.url`, becomes a column.

        Args:
            columns: Names, ranges (`I1..I13`), patterns (`C*`) and renamings (`{new: old}`). By
                default, all.
            drop: Names, ranges and patterns to leave out.
            rename: Old name to new name.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def sequences(
        self,
        columns: str | Sequence[str],
        *,
        key: str | Sequence[str] | None = None,
        order_by: str | Sequence[str] | None = None,
        length: int,
        horizon: int = 1,
        stride: int = 1,
        min_length: int | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Makes a row of each window. `C` lists the values before a point, and `C_next` those from it.

        Args:
            columns: The columns to list.
            key: The columns that say whose sequence it is. A null key has none. By default,
                everyone's.
            order_by: The order of a key's rows, as for `sort`, but never null. Then input order
                counts.
            length: How many values come before the point, at most.
            horizon: How many come from the point on. A point with fewer in its own part gives no
                row.
            stride: How many rows lie from one point to the next.
            min_length: A point with fewer values before it gives no row. By default, `length`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def sessionize(
        self,
        time: str,
        *,
        key: str | Sequence[str] | None = None,
        gap: int | float | str,
        into: str = 'session',
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Numbers each key's sessions from 0. A pause longer than `gap` starts one.

        Args:
            time: The column that orders the rows: a timestamp, date or number, never null.
            key: The columns that say whose sessions they are. A null key has none. By default,
                everyone's.
            gap: The longest pause within a session, as in `30m`.
            into: The new column's name.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def shard_hint(
        self,
        num_workers: int | None = None,
        *,
        index: int | None = None,
        policy: str | int = 'hint',
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Marks where an `auto_shard` with `policy: hint` takes every Nth row.

        Args:
            num_workers: How many jobs share the input.
            index: Which of them this is, from 0.
            policy: `off` keeps every row.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def sort(
        self,
        by: str | Sequence[str],
        *,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Orders all rows, across shards. Ties keep their input order, and nulls come last.

        Args:
            by: The columns to compare, each with an optional ` desc`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def split(
        self,
        fractions: Mapping[str, Any] | None = None,
        *,
        key: str | Sequence[str] | None = None,
        stratify: str | Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
        seed: int | None = None,
        allow_empty: bool = False,
        last: Mapping[str, Any] | None = None,
        order_by: str | Sequence[str] | None = None,
        rest: str | None = None,
        min_rows: int | None = None,
        time: str | None = None,
        at: Mapping[str, Any] | None = None,
        embargo: int | float | str | None = None,
        folds: int | None = None,
        fold: int | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Divides the rows into named parts. In Python it gives a dict of collections.

        Args:
            fractions: Part to its share. The shares add up to 1.
            key: Rows that agree in these columns share a part, whatever else the data holds. With
                `last`, they are the rows whose last ones are held out.
            stratify: Each value of these columns is divided by the fractions, exactly to one row.
                With `key`, the keys that have the same set of values are, exactly to one key.
            where: Part to SQL condition. One must hold for each row; `otherwise` takes the rest.
            seed: By default, the job's seed.
            allow_empty: Accept a part with no rows, and write it.
            last: Part to how many of each key's last rows it takes. The last part named takes the
                latest.
            order_by: With `last`: the order of a key's rows, as for `sort`. Then input order
                counts.
            rest: With `last`: the part that takes all other rows. By default, `rest`.
            min_rows: With `last`: a key with fewer rows stays in the rest. By default, one more
                than are taken.
            time: With `at`: a timestamp, date or number, never null.
            at: Part to the time at which it starts. `train` has the rows before the first.
            embargo: With `at`: drop the rows that lie this long before a start. By default, as far
                as any column looks ahead.
            folds: Divide the rows into so many equal folds, as `fractions` would.
            fold: The fold, from 0, that is the part `eval`. The others are `train`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def sql(
        self,
        query: str | float | bool,
        *others: Rows | Sequence[Rows],
        key: str | Sequence[str] | None = None,
        max_added_rows: int = 100000000,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Runs a DuckDB query. It may use no files, clock or chance.

        Args:
            others: The inputs after this one.
            query: One SELECT.
            key: Columns of every input. The query then runs on many tasks, and must join, group and
                partition by them.
            max_added_rows: Fail once a task has given so many more rows than it got.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def target_encode(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        fit_on: str | Rows | None = None,
        path: str | os.PathLike[str] | None = None,
        target: str | None = None,
        smoothing: float = 10.0,
        folds: int = 5,
        seed: int | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces each value with the smoothed mean of `target` over its rows, as float32.

        Args:
            columns: Names, ranges or patterns, replaced in place. With `path` alone: all that the
                file has.
            fit_on: The step whose rows are learnt from, such as `parts.train`. With neither this
                nor `path`: the part `train` or, with no split above, the step's own input.
            path: Where the fitted file is kept: as Parquet if it ends in `.parquet`, and else as
                JSON. Without `fit_on`, it is read from there.
            target: The number or bool column to average. Rows where it is null are not learnt from.
            smoothing: So many rows with the overall mean are added to each value. An unknown one
                gets that mean.
            folds: Into how many random parts the rows of `fit_on` fall.
            seed: By default, the job's.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def text_quality(
        self,
        text: str = 'text',
        *,
        rules: str | Sequence[str] | None = None,
        set: Mapping[str, bool | float | Sequence[str] | None] | None = None,
        language: str | None = None,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Drops each document that breaks a quality rule. docs/text.md lists the rules.

        Args:
            text: The column of documents or conversations. By default `text`, or else `messages`.
            rules: The sets to apply, in this order: `gopher`, `gopher_repetition`, `c4`, `fineweb`.
                By default the first two. `c4` also removes lines from the documents that stay.
            set: Other limits, by rule, as in `{min_words: 20}`. Null switches a rule off.
            language: A code such as `de`, or a column of codes. Rules on words then suit each
                document's language. By default, English is told from all others by a guess.
            dropped: A folder for the dropped rows, as Parquet with the first broken rule as
                `reason`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def tokenize(
        self,
        tokenizer: str,
        *,
        text: str,
        text_pair: str | None = None,
        max_length: int | None = None,
        pad: bool = True,
        pad_id: int | None = None,
        revision: str = 'main',
        append_eos: bool = False,
        eos_id: int | None = None,
        outputs: str | Sequence[str] | None = None,
        special_tokens_in_text: Literal['special', 'plain'] | None = None,
        padding_side: Literal['left', 'right'] | None = None,
        truncation_side: Literal['left', 'right'] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds the token ids of a text or a pair of texts, and their mask and segment ids.

        Args:
            tokenizer: A model's name on the Hugging Face Hub, or a `tokenizer.json` or the folder
                that holds it.
            text: The column to tokenise.
            text_pair: The column of each pair's second text.
            max_length: Truncate to this many tokens, the longer text of a pair first, and pad up to
                it.
            pad: If false, lists keep their own lengths.
            pad_id: By default, the tokenizer's own padding token.
            revision: The model's branch, tag or commit.
            append_eos: End every row with the end token, even a truncated one. It is never doubled.
            eos_id: By default, the tokenizer's own end token.
            outputs: The columns to add, by default `input_ids`, `input_mask` and `segment_ids`. The
                last two can also be had as `attention_mask` and `token_type_ids`.
            special_tokens_in_text: Whether a text that spells out a special token means that token,
                or is `plain` text. Unless this is set, the first such text stops the run.
            padding_side: `left` or `right`. By default what the tokenizer's files say, or else
                `right`.
            truncation_side: The same, for the end at which a text is cut.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def tokenize_chat(
        self,
        tokenizer: str,
        *,
        tools: str | None = None,
        roles: Mapping[str, str] | None = None,
        max_bad_rows: int = 0,
        bad_row_content: bool = False,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        date: str | None = None,
        revision: str = 'main',
        special_tokens_in_text: Literal['plain', 'special', 'error'] = 'plain',
        messages: str | None = None,
        train_on: str | Sequence[str] | None = None,
        per_turn: bool = False,
        prompt_only: bool = False,
        max_length: int | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds a conversation's `input_ids`, and `labels` that are -100 outside the trained turns.

        Args:
            tokenizer: A model's name on the Hugging Face Hub, or a `tokenizer.json` or the folder
                that holds it.
            tools: The column of tool definitions. By default `tools`, if there is one.
            roles: More names of roles, and what each is called in the template.
            max_bad_rows: How many unusable conversations may go to `_rejects/` before the run
                fails.
            bad_row_content: Also keep there the start of each conversation. It is published with
                the dataset.
            template: A Jinja file, or the template itself. By default, the tokenizer's own.
            variables: More values for the template, as in `{enable_thinking: false}`. Those in a
                row's `chat_template_kwargs` win.
            date: Today, for a template that asks for it.
            revision: The model's branch, tag or commit.
            special_tokens_in_text: Whether a message that spells out a special token keeps it as
                text, means that token, or is a bad row.
            messages: The column of messages, with `role` and `content` or `from` and `value`. By
                default `messages` or `conversations`, or else Alpaca's `instruction`, `input` and
                `output`.
            train_on: The roles whose turns are trained on, or `last` for the assistant's last. By
                default `assistant`.
            per_turn: Give a row for each such turn, which ends with it and trains on it alone.
            prompt_only: End with the generation prompt, in place of any last answer, and add no
                `labels`.
            max_length: Keep only so many tokens of a conversation. A longer prompt is dropped.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def tokenize_preference(
        self,
        tokenizer: str,
        *,
        tools: str | None = None,
        roles: Mapping[str, str] | None = None,
        max_bad_rows: int = 0,
        bad_row_content: bool = False,
        template: str | None = None,
        variables: Mapping[str, Any] | None = None,
        date: str | None = None,
        revision: str = 'main',
        special_tokens_in_text: Literal['plain', 'special', 'error'] = 'plain',
        prompt: str | None = None,
        chosen: str = 'chosen',
        rejected: str = 'rejected',
        max_length: int | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds `prompt_ids`, and the `chosen_ids` and `rejected_ids` that follow them.

        Args:
            tokenizer: A model's name on the Hugging Face Hub, or a `tokenizer.json` or the folder
                that holds it.
            tools: The column of tool definitions. By default `tools`, if there is one.
            roles: More names of roles, and what each is called in the template.
            max_bad_rows: How many unusable conversations may go to `_rejects/` before the run
                fails.
            bad_row_content: Also keep there the start of each conversation. It is published with
                the dataset.
            template: A Jinja file, or the template itself. By default, the tokenizer's own.
            variables: More values for the template, as in `{enable_thinking: false}`. Those in a
                row's `chat_template_kwargs` win.
            date: Today, for a template that asks for it.
            revision: The model's branch, tag or commit.
            special_tokens_in_text: Whether a message that spells out a special token keeps it as
                text, means that token, or is a bad row.
            prompt: The column with the messages before the answers, or with a question. By default
                `prompt`, `instruction`, `question`, `messages` or `conversations`. With none, it is
                the turns that both answers begin with.
            chosen: The column with the better answer: a text, a message, or a list of messages.
            rejected: The column with the worse one.
            max_length: Drop a pair whose prompt and longer answer have more tokens.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def top(
        self,
        by: str,
        *,
        fraction: float | None = None,
        count: int | None = None,
        key: str | Sequence[str] | None = None,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Keeps the rows with the highest values, in their order. Of equal ones, the earlier stay.

        Args:
            by: A number or time. With ` asc`, the lowest stay. A null or NaN comes last either way.
            fraction: The share to keep, rounded to the nearest row.
            count: Instead: how many to keep.
            key: Keep so many of each group of rows that agree in these columns.
            dropped: A folder for the dropped rows, as Parquet with a column `reason`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def vocabulary(
        self,
        columns: str | Sequence[str] | None = None,
        *,
        fit_on: str | Rows | None = None,
        path: str | os.PathLike[str] | None = None,
        min_count: int = 1,
        top_k: int | None = None,
        order: Literal['count', 'value'] = 'count',
        unknown: Literal['first', 'last', 'error'] = 'first',
        shared: Mapping[str, str | Sequence[str]] | None = None,
        extend: str | os.PathLike[str] | None = None,
        extend_required: bool = True,
        reserved: int | Sequence[str] = 0,
        max_unknown_rate: float | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Replaces each value, or each item of a list, with its id. Null stays null.

        Args:
            columns: Names, ranges or patterns, replaced in place. With `path` alone: all that the
                file has.
            fit_on: The step whose rows are learnt from, such as `parts.train`. With neither this
                nor `path`: the part `train` or, with no split above, the step's own input.
            path: Where the fitted file is kept: as Parquet if it ends in `.parquet`, and else as
                JSON. Without `fit_on`, it is read from there.
            min_count: A value seen fewer times is unknown.
            top_k: Keep at most this many values for each column.
            order: Ids go by falling count and then by value, or by value alone, as for a label map.
            unknown: `first`: unknown values are 0 and ids start at 1. Otherwise ids start at 0, and
                an unknown value gets the id after the last, or fails the run.
            shared: By a name for each group, columns that get the same ids. Its first column is
                counted.
            extend: An earlier vocabulary, whose ids stay. New values follow them.
            extend_required: If false, a missing earlier file is only a warning, as on a job's first
                day.
            reserved: How many ids are set aside before all others, or the values that get those
                ids.
            max_unknown_rate: Fail if a larger share of a column's values is unknown.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def window(
        self,
        key: str | Sequence[str] | None = None,
        *,
        order_by: str | Sequence[str] | None = None,
        columns: Mapping[str, str | float | bool] | None = None,
        qualify: str | float | bool | None = None,
        dropped: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Adds columns of DuckDB's window functions. By default a frame is the rows up to this one.

        Args:
            key: The columns that say which rows belong together. Null is a key too. By default, all
                do.
            order_by: Their order, as for `sort`, but never null. Then input order counts.
            columns: Name to SQL, such as `lag(sales, 7)`, `sum(sales)` or `avg(x) over (rows 6
                preceding)`. `over ()` takes all of the key's rows.
            qualify: Keep only rows for which this is true, as in `row_number() <= 3`. It may use
                `columns`.
            dropped: With `qualify`: a folder for the dropped rows, as Parquet with a column
                `reason`.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """

    def write_array_record(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none', 'zstd'] = 'zstd',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        compression_level: int | None = None,
        record: Literal['example', 'sequence_example', 'raw'] | None = None,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes ArrayRecord shards with one record in each group, as Grain wants them.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: How each record is compressed: `none` or `zstd`.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            compression_level: From 1, the fastest, to 9 (zstd: 19). By default 1 for gzip and zlib,
                and 3 for zstd.
            record: `example`, `sequence_example`, or `raw` for the bytes of the only column. By
                default `example`, or `sequence_example` if a column is a list of lists.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_arrow(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none', 'lz4', 'zstd'] = 'none',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        layout: Literal['file', 'stream'] = 'file',
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes Arrow IPC shards, which hold every column type.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: How buffers are compressed: `none`, `lz4` or `zstd`. Only `none` can be
                memory-mapped.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            layout: `file`, which is Feather and can be split; or `stream`, for
                `datasets.Dataset.from_file`.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_csv(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] = 'none',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        compression_level: int | None = None,
        header: bool = True,
        delimiter: str = ',',
        quoting: bool = True,
        list_delimiter: str = ',',
        base64: Sequence[str] | None = None,
        escape_formulas: bool = False,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes UTF-8 with LF line ends. Null is a bare empty cell, and the empty string is `""`.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            compression_level: From 1, the fastest, to 9 (zstd: 19). By default 1 for gzip and zlib,
                and 3 for zstd.
            header: Start each shard with the column names.
            delimiter: One character, or `tab`.
            quoting: Quote the cells that need it. If false, such a cell is an error.
            list_delimiter: What separates the items in a cell of a list column.
            base64: Columns of `float32` lists to write as URL-safe base64, as EasyTransfer does.
            escape_formulas: Put `'` before text that starts like a formula. Until this is set
                either way, text that a spreadsheet would run stops the job.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_delta(
        self,
        table: str | os.PathLike[str] | Mapping[str, Any],
        *,
        storage_options: Mapping[str, str | int | bool] | None = None,
        allow_empty: bool = False,
        mode: Literal['append', 'overwrite', 'overwrite_partitions'] = 'append',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        repeated_inputs: Literal['error', 'append'] = 'error',
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes a Delta table, and creates it if it is missing. A run makes one new version.

        Args:
            table: The table's folder, or its URL on an object store.
            storage_options: deltalake's options for an object store. Give a secret as
                `env:VARIABLE`.
            allow_empty: Publish the output even if it has no rows.
            mode: `append`, `overwrite`, or `overwrite_partitions` to replace only the partitions
                written.
            partition_by: How to partition the table, if this write creates it. An existing table
                must agree.
            unfilled_partitions: With `overwrite_partitions`: `keep` or `discard` partitions that
                the same input filled before, and does no longer. By default they go if they are
                plainly out of date, and otherwise the run stops.
            repeated_inputs: With `append`: what to do if an input that was appended before has
                changed since, or the steps have.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_fixed_length(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] = 'none',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        compression_level: int | None = None,
        fields: Sequence[Mapping[str, Any]] | None = None,
        record_bytes: int | None = None,
        hop_bytes: int | None = None,
        header_hex: str = '',
        footer_hex: str = '',
        allow_gaps: bool = False,
        lines: bool = False,
        allow_trimming: bool = False,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes fixed-length binary records, or fixed-width text.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            compression_level: From 1, the fastest, to 9 (zstd: 19). By default 1 for gzip and zlib,
                and 3 for zstd.
            fields: As for the reader, one per column. By default the columns in order, as binary
                numbers.
            record_bytes: The size of a record. By default where the last field ends.
            hop_bytes: From the start of one record to the start of the next, if zeros are to fill a
                gap.
            header_hex: The bytes that start each file, in hexadecimal.
            footer_hex: The bytes that end each file, in hexadecimal.
            allow_gaps: Fill the bytes of a binary record that no field claims with zeros.
            lines: Write every field as padded text, and a line break after each record.
            allow_trimming: Write text that is empty or has outer spaces, though it reads back as
                null or trimmed.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_iceberg(
        self,
        table: str | Mapping[str, Any],
        *,
        catalog: Mapping[str, str | int | bool] | None = None,
        allow_empty: bool = False,
        mode: Literal['append', 'overwrite', 'overwrite_partitions'] = 'append',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        repeated_inputs: Literal['error', 'append'] = 'error',
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes an Iceberg table, and creates it if it is missing. A run makes one commit.

        Args:
            table: `namespace.name` in the catalog, or the path of a table's folder or metadata
                file.
            catalog: pyiceberg's catalog properties, with the catalog's `name` and secrets as
                `env:VARIABLE`. A folder stands for a SQLite catalog in it. For a named table the
                default is `./warehouse`.
            allow_empty: Publish the output even if it has no rows.
            mode: `append`, `overwrite`, or `overwrite_partitions` to replace only the partitions
                written.
            partition_by: How to partition the table, if this write creates it. An existing table
                must agree.
            unfilled_partitions: With `overwrite_partitions`: `keep` or `discard` partitions that
                the same input filled before, and does no longer. By default they go if they are
                plainly out of date, and otherwise the run stops.
            repeated_inputs: With `append`: what to do if an input that was appended before has
                changed since, or the steps have.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_jsonl(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] = 'none',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        compression_level: int | None = None,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes UTF-8. Bytes become base64, dates ISO text, and NaN the string `"NaN"`.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            compression_level: From 1, the fastest, to 9 (zstd: 19). By default 1 for gzip and zlib,
                and 3 for zstd.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_megatron(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none'] = 'none',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        compression_level: int | None = None,
        column: str = 'input_ids',
        dtype: Literal['uint8', 'int8', 'uint16', 'int16', 'int32', 'int64'] | None = None,
        max_bad_rows: int = 0,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes one column of token ids: a `.bin` and an `.idx` for each shard, a document for each
        row.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: Megatron maps its files into memory, so they are never compressed.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            compression_level: From 1, the fastest, to 9 (zstd: 19). By default 1 for gzip and zlib,
                and 3 for zstd.
            column: The column to write. No other is.
            dtype: By default `uint16` if the job's tokenizer has under 65,500 ids, and else
                `int32`.
            max_bad_rows: How many rows with a null, or an id that `dtype` cannot hold, may go to
                `_rejects/`.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_odps(
        self,
        table: str | Mapping[str, Any],
        *,
        endpoint: str | None = None,
        tunnel_endpoint: str | None = None,
        retries: int = 12,
        allow_empty: bool = False,
        partition: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
        mode: Literal['append', 'overwrite'] = 'append',
        create_partition: bool = False,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes one partition of a MaxCompute table: a block for each shard, and then one commit.

        Args:
            table: `odps://project/tables/name`, with `/ds=1` after it for a partition.
            endpoint: The service's URL. Required, here or in `ODPS_ENDPOINT`.
            tunnel_endpoint: The Tunnel's URL. By default `ODPS_TUNNEL_ENDPOINT`, or what the
                service says.
            retries: How often to repeat a throttled or failed request. Waits double from 0.25 s to
                64 s.
            allow_empty: Publish the output even if it has no rows.
            partition: The partition to write, as `ds=1/hour=2` or `{ds: 1}`, unless the URL names
                it.
            mode: `overwrite` replaces the partition, or a table that has none. Only it is safe to
                rerun, so a write to a partition that has rows must give its mode.
            create_partition: Create the partition if it is missing.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_parquet(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none', 'snappy', 'gzip', 'zstd', 'lz4', 'brotli'] = 'snappy',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        row_group_bytes: int = 33554432,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes Parquet shards, with a checksum on every page.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: How pages are compressed: `none`, `snappy`, `gzip`, `zstd`, `lz4` or
                `brotli`.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            row_group_bytes: About how much goes into a row group, before compression. A worker
                holds one in memory.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_tfrecord(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] = 'none',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        compression_level: int | None = None,
        record: Literal['example', 'sequence_example', 'raw'] | None = None,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes TFRecord shards, one record per row.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            compression_level: From 1, the fastest, to 9 (zstd: 19). By default 1 for gzip and zlib,
                and 3 for zstd.
            record: `example`, `sequence_example`, or `raw` for the bytes of the only column. By
                default `example`, or `sequence_example` if a column is a list of lists.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def write_webdataset(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any],
        *,
        allow_empty: bool = False,
        compression: Literal['none', 'gzip', 'zlib', 'bzip2', 'zstd', 'xz'] = 'none',
        if_exists: Literal['error', 'overwrite'] = 'error',
        partition_by: str | Sequence[str] | None = None,
        unfilled_partitions: Literal['keep', 'discard'] | None = None,
        serve_from: str | None = None,
        label: str | Sequence[str] | None = None,
        compression_level: int | None = None,
        key: str | None = None,
        members: Mapping[str, str] | Sequence[str] | None = None,
        max_bad_rows: int = 0,
        num_shards: int | Mapping[str, Any] | None = None,
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
    ) -> Job:
        """Writes tar shards. Bytes and text are stored as they are, other values as JSON, and a null
        not at all.

        Args:
            path: The folder to write.
            allow_empty: Publish the output even if it has no rows.
            compression: `none`, `gzip`, `zlib`, `bzip2`, `zstd` or `xz`.
            if_exists: What to do if the folder holds a different dataset.
            partition_by: Columns that become Hive folders. A run replaces the partitions that it
                fills.
            unfilled_partitions: `keep` or `discard`: for partitions that the same input filled
                before, and does no longer. By default they go if they are plainly out of date, and
                otherwise the run stops.
            serve_from: Stores the steps after this one with the dataset, for
                `recordmill.load_transform`.
            label: With `serve_from`: the columns that a request may lack. All others are then
                required.
            compression_level: From 1, the fastest, to 9 (zstd: 19). By default 1 for gzip and zlib,
                and 3 for zstd.
            key: The column that names each sample. By default `__key__` or `stem` if there is one,
                and else a running number.
            members: The columns to write, by extension: `{jpg: image, txt: caption}`. By default
                all, with their names as extensions.
            max_bad_rows: How many rows may go to `_rejects/`: those with no key, no value, the key
                of the row before, or a text that does not fit its extension.
            num_shards: Stands for an `assign_shards` above the writer.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
        """

    def zip(
        self,
        *others: Rows | Sequence[Rows],
        name: str | None = None,
        only: str | Sequence[str] | None = None,
        allow_leak: str | Sequence[str] | None = None,
        cache: bool | None = None,
    ) -> Rows:
        """Puts the inputs' columns side by side, by row position. Their row counts must be equal. To
        pair files by name, use `read_files` with `group_by: stem`.

        Args:
            others: The inputs after this one.
            name: What other steps and messages call it. By default, its type.
            only: If it reads a whole split: the parts that it applies to. The others pass by.
            allow_leak: The rules against leaks that it is meant to break. The manifest records
                them.
            cache: With `--cache`: whether its result is kept. By default, those of costly steps
                are.
        """
