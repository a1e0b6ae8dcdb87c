"""A throwaway PostgreSQL server on loopback, and the fixtures that give tests a store's URL."""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

_SERVICES = Path(__file__).resolve().parents[2] / ".services" / "bin"


class PostgresMissing(Exception):
    pass


class PostgresServer:
    """Also a context manager, for benchmarks and for tests that want a server of their own."""

    def __init__(self, *, fsync: bool = True) -> None:
        """Without `fsync` it is much quicker, and still survives anything but a power cut."""
        self._fsync = fsync
        self._programs = _find_programs()
        self._as_user = _unprivileged_user()
        self._process: subprocess.Popen[bytes] | None = None
        self._names = itertools.count()
        # Not under pytest's folder, which only its owner can enter.
        self.folder = Path(tempfile.mkdtemp(prefix="legionpy-postgres-"))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def __enter__(self) -> "PostgresServer":
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def _initialise(self) -> None:
        if self._as_user:
            os.chown(self.folder, self._as_user["user"], self._as_user["group"])
            self._make_programs_reachable()
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if self._spawn("initdb", "--no-sync", *options).wait(120):
            raise RuntimeError(f"initdb failed:\n{self._log()}")

    def _make_programs_reachable(self) -> None:
        # An installation under a folder such as /root is out of the other user's reach.
        if any(not folder.stat().st_mode & 0o001 for folder in self._programs.parents):
            copy = shutil.copytree(self._programs.parent, self.folder / "programs", symlinks=True)
            self._programs = copy / "bin"

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        environment = {name: value for name, value in os.environ.items() if name[:2] != "PG"}
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [self._programs / program, "-D", self.folder / "data", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={**environment, "LC_ALL": "C"},
                **self._as_user,
            )

    def _log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")[-3000:]

    def start(self) -> None:
        """Starts it, on the same port and data as before, unless it is running."""
        import psycopg

        if self._process:
            return
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200"]
        settings.append(f"fsync={self._fsync}")
        self._process = self._spawn("postgres", f"-p{self.port}", *(f"-c{s}" for s in settings))
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(psycopg.OperationalError):
                self.execute("SELECT 1")
                return
            time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{self._log()}")

    def stop(self, *, crash: bool = False) -> None:
        """With `crash`, it writes nothing more, and must recover from its log when it starts."""
        process, self._process = self._process, None
        if process:
            process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            process.wait(120)

    def restart(self, *, crash: bool = False) -> None:
        self.stop(crash=crash)
        self.start()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def execute(self, statement: str) -> None:
        import psycopg

        with psycopg.connect(self.url(), autocommit=True, connect_timeout=10) as connection:
            connection.execute(statement)

    def create_database(self, options: str = "") -> str:
        """Returns the URL of a new, empty database."""
        name = f"test_{next(self._names)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)


def _find_programs() -> Path:
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise PostgresMissing('psycopg is not installed: pip install ".[postgres]"') from None
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    for initdb in (_SERVICES / "initdb", shutil.which("initdb"), *debian):
        if initdb and (Path(initdb).resolve().parent / "postgres").exists():
            return Path(initdb).resolve().parent
    raise PostgresMissing("PostgreSQL is not installed: run scripts/services")


def _unprivileged_user() -> dict:
    """Arguments for Popen. PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[PostgresServer]:
    try:
        server = PostgresServer(fsync=False)
    except PostgresMissing as missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(missing))
    with server:
        yield server


@pytest.fixture
def postgres_url(postgres_server: PostgresServer) -> str:
    postgres_server.start()  # an earlier test may have left it stopped
    return postgres_server.create_database()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store_url(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'runs.db'}"
    return request.getfixturevalue("postgres_url")
