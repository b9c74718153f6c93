"""A PostgreSQL server of the tests' own, which listens only on a socket in its temporary folder."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg

PASSWORD = "hunter2@/%?&secret"


def find_programs():
    """The folder of the `initdb` on PATH, if its server has pgvector."""
    if not (initdb := shutil.which("initdb")):
        return None
    folder = Path(initdb).resolve().parent
    shared = subprocess.check_output([folder / "pg_config", "--sharedir"], text=True).strip()
    return folder if Path(shared, "extension/vector.control").exists() else None


class Server:
    def __init__(self, programs, *settings):
        self.programs, self.settings = programs, settings
        self.folder = Path(
            tempfile.mkdtemp(prefix="reid-zoo-pg-", dir="/tmp")
        )  # a socket's path must be short
        self._account = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.folder, "nobody")
            self._account["user"] = "nobody"
        (self.folder / "password").write_text(PASSWORD)
        options = [
            "-D",
            "data",
            "-U",
            "reid",
            "--pwfile=password",
            "--auth=password",
            "--no-sync",
            "--no-locale",
        ]
        subprocess.run([programs / "initdb", *options], check=True, capture_output=True, **self._account)
        self.start()

    def url(self, schema=None, database="postgres", user="reid", password=PASSWORD):
        """By default, of a schema that no other test has."""
        login, host = f"{user}:{quote(password, safe='')}", quote(str(self.folder), safe="")
        return f"postgresql://{login}@{host}/{database}?schema={schema or f'test_{uuid.uuid4().hex}'}"

    def connect(self, schema="public", database="postgres"):
        options = {"user": "reid", "password": PASSWORD, "options": f"-c search_path={schema}"}
        return psycopg.connect(host=str(self.folder), dbname=database, autocommit=True, **options)

    def start(self):
        settings = ("listen_addresses=", f"unix_socket_directories={self.folder}", *self.settings)
        command = [self.programs / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stderr=log, **self._account)
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError), self.connect():
                return
            time.sleep(0.05)
        raise RuntimeError((self.folder / "log").read_text())

    def kill(self):
        """SIGKILL for the server and all its children, so that none of them tidies up."""
        (server := psutil.Process(self._process.pid)).suspend()
        children = server.children()
        for process in (*children, server):
            process.kill()
        self._process.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def remove(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self.folder)
