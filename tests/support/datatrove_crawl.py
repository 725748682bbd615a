"""The job `crawl` in datatrove's steps, on our libraries. It needs the judges' packages."""

import sys
from unittest import mock


def main_text(html):
    from resiliparse.extract.html2text import extract_plain_text

    return extract_plain_text(
        html, main_content=True, list_bullets=False, alt_texts=False, comments=False
    )


def run(*steps, rank=0, tasks=1):
    documents = None
    for step in steps:
        documents = step(documents, rank, tasks)
    return [document.id for document in documents or ()]


def prepared(source, pattern, out, hosts, identify, method="resiliparse", last=()):
    """A function that runs it, and gives the ids that stay. It keeps English."""
    from datatrove.pipeline import dedup, extractors, filters, formatters, readers, writers
    from datatrove.pipeline.dedup.sentence_dedup import SentDedupConfig
    from datatrove.utils.word_tokenizers import load_word_tokenizer
    from tldextract import TLDExtract

    class Resiliparse(extractors.base.BaseExtractor):
        def __init__(self):
            super().__init__(timeout=60)

        def extract(self, text):
            return main_text(text)

    class Identifier:
        def predict(self, document):
            code, score = identify(document.text)
            return (code, score), {"en": score if code == "en" else 0}

    def writer(name):
        return writers.JsonlWriter(f"{out}/{name}", compression=None)

    def reader(name):
        return readers.JsonlReader(f"{out}/{name}")

    warc = readers.WarcReader(str(source), glob_pattern=pattern, compression=None)
    # It imports libmagic, but asks that only about records that name no type.
    sys.modules["magic"] = mock.NonCallableMock(spec=[])
    urls = filters.URLFilter(extra_domains=hosts, use_integrated_lists=False)
    # Otherwise it downloads the list of suffixes.
    urls.tldextractor = TLDExtract(suffix_list_urls=(), cache_dir=None)
    with mock.patch.object(filters.LanguageFilter, "_requires_dependencies", []):
        language = filters.LanguageFilter("en", 0.4, writer("language"))
    language.model = Identifier()
    load_word_tokenizer("en").word_tokenize("Load it now.")
    cleaning = [
        warc,
        urls,
        Resiliparse()
        if method == "resiliparse"
        else extractors.Trafilatura(timeout=60, deduplicate=False),
        formatters.PIIFormatter(),
        language,
        filters.GopherRepetitionFilter(exclusion_writer=writer("repetition")),
        filters.GopherQualityFilter(exclusion_writer=writer("gopher")),
        filters.C4QualityFilter(filter_no_terminal_punct=False, exclusion_writer=writer("c4")),
        filters.FineWebQualityFilter(exclusion_writer=writer("fineweb")),
        writer("good"),
    ]
    lines = SentDedupConfig(1, split_sentences=False, min_doc_words=1, min_num_sentences=1)

    def job():
        run(*cleaning, dedup.MinhashDedupSignature(f"{out}/bands"))
        for band in range(14):
            buckets = dedup.MinhashDedupBuckets(f"{out}/bands", f"{out}/pairs", lines_to_buffer=-1)
            run(buckets, rank=band, tasks=14)
        run(dedup.MinhashDedupCluster(f"{out}/pairs", f"{out}/copies", lines_to_buffer=-1))
        distinct = dedup.MinhashDedupFilter(f"{out}/copies", exclusion_writer=writer("near"))
        hashes = dedup.SentenceDedupSignature(f"{out}/lines", config=lines)
        run(reader("good"), distinct, writer("distinct"), hashes)
        run(dedup.SentenceFindDedups(f"{out}/lines", f"{out}/repeats", config=lines))
        return run(reader("distinct"), dedup.SentenceDedupFilter(f"{out}/repeats", lines), *last)

    return job
