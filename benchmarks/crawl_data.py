"""A made-up crawl. As on the web, a page has some 60 kB, and most of that is not its text."""

import json
import random

from benchmarks.data import kept
from benchmarks.text_data import _pages, _sentences, _words
from recordmill.cli.samples.crawl import response

FILES, HOSTS = 10, 2000
BLOCKED = [f"site{number}.example.org" for number in range(0, HOSTS, 50)]


def _frame(draw, words):
    """What a site puts before and after each page's text."""

    def some(count):
        return draw.choices(words, k=count)

    def links(count):
        return "".join(
            f'<li class="item {a}"><a href="/{a}/{b}" title="{c}"><span>{a} {b}</span></a></li>'
            for a, b, c in (some(3) for _ in range(count))
        )

    size = draw.lognormvariate(0, 0.6)
    style = "".join(f".{one}{{margin:{len(one)}px;color:#333}}" for one in some(int(300 * size)))
    script = json.dumps([dict(zip(some(5), some(5), strict=True)) for _ in range(int(200 * size))])
    return (
        f'<!DOCTYPE html><html><head><meta charset="utf-8"><style>{style}</style><script>'
        f'var data={script}</script></head><body><div class="page"><header><nav><ul>'
        f'{links(int(120 * size))}</ul></nav></header><div class="row"><main><article>',
        f'</article></main><aside class="sidebar"><ul>{links(int(60 * size))}</ul></aside></div>'
        f"<footer><ul>{links(int(40 * size))}</ul></footer></div></body></html>",
    )


@kept("")
def crawl(path, megabytes, seed):
    """So many MB of pages in ten files, with each record gzipped, and `hosts.txt`."""
    draw, words, number = random.Random(seed), _words(), seed << 32
    pages, notices = _pages(words, seed, ["a test item"]), _sentences(words, 0)
    frames = [(*_frame(draw, words[:5000].tolist()), next(notices)) for _ in range(200)]
    path.mkdir()
    (path / "hosts.txt").write_text("\n".join(BLOCKED))
    for name in range(FILES):
        with open(path / f"{name}.warc.gz", "wb") as file:
            size = 0
            while size < megabytes * 1e6 / FILES:
                site, number = draw.randrange(HOSTS), number + 1
                before, after, notice = frames[site % len(frames)]
                lines = [*next(pages).splitlines(), notice]
                lines[0] += f" Write to desk{site}@example.org." * (number % 20 == 0)
                html = (before + "".join(f"<p>{line}</p>" for line in lines) + after).encode()
                file.write(response(number, f"https://site{site}.example.org/{number}", html, 1))
                size += len(html)


@kept(".jsonl")
def documents(path, megabytes, seed):
    pages = _pages(_words(), seed, ["a test item"])
    with open(path, "w") as file:
        while file.tell() < megabytes * 1e6:
            file.write(json.dumps({"id": f"{seed}-{file.tell()}", "text": next(pages)}) + "\n")
