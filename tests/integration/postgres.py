"""A throwaway PostgreSQL on loopback, from the distribution's package."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import free_port

PASSWORD = "hunter2 @/?hunter2"  # with all that a URL must escape
# PostgreSQL refuses to run as root.
OWNER = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
# quantd must not depend on a server's defaults. Without fsync, only a power cut loses data.
SETTINGS = {"synchronous_commit": "off", "default_transaction_isolation": "serializable", "fsync": "off"}


def program(name):
    """Its path. Without it the test is skipped, or in CI fails."""
    servers = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = shutil.which(name, path=os.pathsep.join([*map(str, servers), os.environ["PATH"], "/usr/sbin"]))
    if not path:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"needs {name}: run `scripts/install-packages postgres`")
    return path


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while True:
        is_late = time.monotonic() > deadline
        assert not is_late, f"not within {seconds} s"
        if condition():
            return
        time.sleep(0.01)


class Postgres:
    def __init__(self):
        initdb = program("initdb")
        self.port, self.numbers = free_port(), itertools.count()
        self.folder = Path(tempfile.mkdtemp(prefix="quantd-postgres-"))  # pytest's own is closed to OWNER
        if OWNER:
            shutil.chown(self.folder, OWNER["user"])
        flags = ["--no-sync", "--encoding=UTF8", "--locale=C", "--username=admin", "--auth-local=trust"]
        # An order that is not that of bytes, as most databases have.
        if "--icu-locale" in subprocess.check_output([initdb, "--help"], text=True):
            flags += ["--locale-provider=icu", "--icu-locale=en"]
        command = [initdb, *flags, "--auth-host=scram-sha-256", "data"]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **OWNER)
        command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=127.0.0.1"
        command += " -keyout data/server.key -out data/server.crt"
        subprocess.run(command.split(), cwd=self.folder, check=True, capture_output=True, **OWNER)

    def client(self, name, *arguments):
        """The command line of one of PostgreSQL's clients, as the superuser."""
        return [program(name), "-h", self.folder, "-p", str(self.port), "-U", "admin", *arguments]

    def sql(self, statement, url="postgres"):
        """Runs in that URL's database, and gives the lines of the result."""
        command = self.client("psql", "-XAtq", "-d", url.rpartition("/")[2], "-c", statement)
        return subprocess.check_output(command, text=True).splitlines()

    @contextlib.contextmanager
    def database(self, options=""):
        """A new one's URL, for an owner who is no superuser."""
        name = f"store{next(self.numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER quantd {options}")
        yield f"postgresql://quantd:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"
        self.sql(f"DROP DATABASE {name} (FORCE)")  # far quicker before its files have reached the disk

    def start(self):
        place = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": self.folder}
        flags = [f"--{key}={value}" for key, value in (SETTINGS | place | {"ssl": "on"}).items()]
        with open(self.folder / "log", "a") as log:
            command = [program("postgres"), "-D", "data", *flags]
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, **OWNER)
        is_ready = self.client("pg_isready", "-q", "-d", "postgres")
        wait_until(lambda: self.process.poll() is not None or subprocess.call(is_ready) == 0)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self, crash=False):
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait(60)

    def signal_all(self, number):
        self.process.send_signal(number)
        for child in subprocess.check_output(["pgrep", "-P", str(self.process.pid)]).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), number)

    def __enter__(self):
        self.start()
        self.sql(f"CREATE ROLE quantd LOGIN PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)
