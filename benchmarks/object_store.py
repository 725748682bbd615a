"""MinIO on loopback, behind a relay that holds up every request."""

import asyncio
import contextlib
import functools
import shutil
import sys

from tests.support.cluster import background, free_port, listening, s3_environment, wait_for


async def _relay(target, delay, reader, writer):
    async def copy(source, sink, wait):
        with contextlib.suppress(ConnectionError), contextlib.closing(sink):
            while data := await source.read(1 << 20):
                if data.startswith((b"GET ", b"HEAD ")):
                    await asyncio.sleep(wait)
                sink.write(data)
                await sink.drain()

    answers, requests = await asyncio.open_connection("127.0.0.1", target, limit=1 << 20)
    await asyncio.gather(copy(reader, requests, delay), copy(answers, writer, 0))


async def _serve(port, target, delay):
    relay = functools.partial(_relay, int(target), float(delay))
    await (await asyncio.start_server(relay, "127.0.0.1", int(port))).serve_forever()


@contextlib.contextmanager
def slow_s3(folder, delay):
    """Gives the environment that points a client at it."""
    program, inner, outer = shutil.which("minio"), free_port(), free_port()
    assert program, "this case needs `minio` on the PATH"
    env = s3_environment(outer)
    settings = {
        "MINIO_ROOT_USER": env["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": env["AWS_SECRET_ACCESS_KEY"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    try:
        with (
            background(program, "server", folder, "--address", f"127.0.0.1:{inner}", env=settings),
            background(sys.executable, "-m", __name__, outer, inner, delay),
        ):
            wait_for(lambda: listening(inner) and listening(outer))
            yield env
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
