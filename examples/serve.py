"""Serves a dataset's own steps over HTTP.

    python examples/serve.py out/train 8000
    curl -d '{"user_id": "u1", "price": 3.5}' http://127.0.0.1:8000

The body is one row or a list of rows. A real service would pass the result on to its model.
"""

import contextlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import recordmill

MAX_BODY_BYTES = 16 << 20


class Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_POST(self):
        try:
            size = int(self.headers.get("Content-Length", ""))
            if not 0 <= size <= MAX_BODY_BYTES:
                raise ValueError(f"a request may have {MAX_BODY_BYTES:,} bytes")
            self.answer(200, self.server.transform(json.loads(self.rfile.read(size))))
        except (recordmill.DataError, ValueError, RecursionError) as error:
            self.answer(400, {"error": str(error)})

    def answer(self, status, content):
        body = json.dumps(content, default=str).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main(dataset, port=8000):
    transform = recordmill.load_transform(dataset)
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
        server.transform = transform
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
