"""HTTP servers on loopback, and one that stands before S3 to count and to refuse."""

import contextlib
import http.client
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from xml.sax.saxutils import escape

import s3fs


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        del self.headers["Transfer-Encoding"]
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _serve(self):
        body = self._body()
        status, headers, reply = self.server.answer(self.command, self.path, self.headers, body)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(reply)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _serve


@contextlib.contextmanager
def serving(answer):
    """Gives the server's URL. `answer(method, path, headers, body)` gives status, headers, body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


class Gate:
    """Passes requests on to S3 if `admits(method, path, headers)`, and counts what is read."""

    def __init__(self, behind):
        self._behind = urlsplit(behind).netloc
        self._lock = threading.Lock()
        self.admits = lambda method, path, headers: True
        self.served = Counter()
        self.url = None

    def answer(self, method, path, headers, body):
        if not self.admits(method, path, headers):
            # As S3 does for a bad token, it repeats what it was sent.
            sent = escape(f"{headers['X-Amz-Security-Token']} {headers['Authorization']}")
            refusal = f"<Error><Code>AccessDenied</Code><Message>Not {sent}</Message></Error>"
            return 403, {}, refusal.encode()
        passed = {name: value for name, value in headers.items() if name.lower() != "expect"}
        with contextlib.closing(http.client.HTTPConnection(self._behind)) as connection:
            connection.request(method, path, body, passed)
            reply = connection.getresponse()
            content = reply.read()
        if method == "GET":
            with self._lock:
                self.served.update(requests=1, bytes=len(content))
        kept = {name.title(): value for name, value in reply.getheaders()}
        for name in ("Connection", "Transfer-Encoding"):
            kept.pop(name, None)
        return reply.status, kept, content


@contextlib.contextmanager
def s3_gate(behind):
    gate = Gate(behind)
    with serving(gate.answer) as gate.url:
        yield gate


def counted_s3(s3_server, monkeypatch):
    """A fixture's body: every request to S3 passes this gate."""
    with s3_gate(s3_server["AWS_ENDPOINT_URL"]) as gate:
        monkeypatch.setenv("AWS_ENDPOINT_URL", gate.url)
        s3fs.S3FileSystem.clear_instance_cache()
        yield gate
    s3fs.S3FileSystem.clear_instance_cache()
