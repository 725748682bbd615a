"""A real PostgreSQL server on loopback."""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.cluster import free_port, wait_for

PASSWORD = "tr0ub4dor-and-3"


def _program(name):
    # Debian keeps the server's programs off the PATH.
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    assert found, "these tests need PostgreSQL's server: apt-get install postgresql"
    return found


def _answers(url):
    import psycopg

    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url):
        return True
    return False


@contextlib.contextmanager
def postgres_server():
    """Its URL, with the password."""
    # The server refuses to run as root.
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as name:
        folder, port = Path(name), free_port()
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        how = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        login = ["--username=mill", "--pwfile=password", "--auth=scram-sha-256"]
        setup = ["--no-sync", "--encoding=UTF8", "--locale=C", *login]
        subprocess.run([_program("initdb"), "-D", "data", *setup], check=True, **how)
        listen = ["-h", "127.0.0.1", "-p", str(port), "-k", ""]
        command = [_program("postgres"), "-D", "data", "-F", *listen]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **how) as server:
            try:
                url = f"postgresql://mill:{PASSWORD}@127.0.0.1:{port}/postgres"
                wait_for(lambda: _answers(url), 60)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)
