"""datatrove and the bare libraries on a crawl, each on one thread and timed after its set-up."""

import os
import sys
from pathlib import Path

from clock import clock

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ |= {"TOKENIZERS_PARALLELISM": "false", "LOGURU_LEVEL": "ERROR"}


def datatrove(source, pattern, out):
    """Its language model gets the same pieces of each text as ours."""
    from datatrove.pipeline.tokens import MegatronDocumentTokenizer

    from recordmill.transforms.text.language_models import langid
    from tests.support.datatrove_crawl import prepared

    tokens = MegatronDocumentTokenizer(
        f"{out}/train", tokenizer_name_or_path="openai-community/gpt2"
    )
    tokens.tokenizer.encode("Load it now.")
    hosts = Path(source, "hosts.txt").read_text().split()
    job = prepared(source, pattern, out, hosts, langid(), last=[tokens])
    with clock():
        job()


def bare(source, out):
    import pyarrow as pa
    import pyarrow.parquet as pq
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    from tests.support.datatrove_crawl import main_text

    def row(record):
        id, url = record.record_id, record.headers["WARC-Target-URI"]
        return {"id": id, "url": url, "text": main_text(record.reader.read().decode())}

    Path(out).mkdir()
    pq.write_table(pa.Table.from_pylist([{"text": main_text("<p>Load it now.")}]), f"{out}/first")
    with clock():
        for path in sorted(Path(source).glob("*.warc.gz")):
            with open(path, "rb") as file:
                rows = list(map(row, ArchiveIterator(file, record_types=WarcRecordType.response)))
            pq.write_table(pa.Table.from_pylist(rows), f"{out}/{path.name}.parquet")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
