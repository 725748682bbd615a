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


def bare(source):
    """It writes nothing."""
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    from tests.support.datatrove_crawl import main_text

    characters = len(main_text("<p>Load it now."))
    with clock():
        for path in sorted(Path(source).glob("*.warc.gz")):
            with open(path, "rb") as file:
                for record in ArchiveIterator(file, record_types=WarcRecordType.response):
                    characters += len(main_text(record.reader.read().decode()))
    assert characters > 1000


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
