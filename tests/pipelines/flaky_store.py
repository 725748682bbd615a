"""A proxy on loopback that gives an S3 server a bad day."""

import contextlib
import http.client
import random
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

ERROR = b"<Error><Code>%b</Code><Message>try later</Message></Error>"
FAULTS = ["ServiceUnavailable", "InternalError", "hang up", "lose the answer", "cut the answer"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _serve(self):
        store = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = store.fault_for(self.command, self.path)
        self.close_connection = True
        if fault in FAULTS[:2]:
            code, error = (503, 500)[FAULTS.index(fault)], ERROR % fault.encode()
            self._answer(code, [("Content-Length", len(error))], error)
        elif fault != "hang up":
            upstream = http.client.HTTPConnection(store.upstream)
            headers = {key: value for key, value in self.headers.items() if key != "Expect"}
            upstream.request(self.command, self.path, body, headers)
            answer = upstream.getresponse()
            content = answer.read()
            upstream.close()
            if fault != "lose the answer":
                content = content[: len(content) // 2] if fault else content
                self._answer(answer.status, answer.getheaders(), content)

    def _answer(self, code, headers, content):
        self.send_response_only(code)
        for key, value in [*headers, ("Connection", "close")]:
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = _serve


class FlakyStore(ThreadingHTTPServer):
    """Fails a `share` of the requests, and all for `outage_seconds` once a path has `outage_at`."""

    request_queue_size = 128
    share, outage_at, outage_seconds = 0.0, None, 0.0

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = Counter()
        self._draw, self.back_at = random.Random(0), 0.0

    def fault_for(self, method, path):
        if self.outage_at and self.outage_at in path and method == "PUT":
            self.outage_at, self.back_at = None, time.monotonic() + self.outage_seconds
        fault = self._draw.choice(FAULTS) if self._draw.random() < self.share else None
        fault = "hang up" if time.monotonic() < self.back_at else fault
        self.faults[fault] += 1
        return fault

    def handle_error(self, *_):
        """A client that has given up is no news."""


@contextlib.contextmanager
def flaky_store(upstream):
    with FlakyStore(upstream) as store:
        threading.Thread(target=store.serve_forever, daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()
