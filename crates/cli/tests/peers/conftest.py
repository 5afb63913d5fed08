"""Tests against real clients, servers and checkers. `.ci/run` installs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from holder import Holder
from scripted_server import Server

HERE = Path(__file__).parent
ROOT = HERE.parents[3]
BUILT = ROOT / "target/debug"
OPTIMISED = ROOT / "target/release"
BINARY = BUILT / "mcp-receipt"
NODE_BIN = HERE / "node_modules/.bin"
PYTHON_BIN = Path(sys.executable).parent


def pytest_configure(config):
    config.addinivalue_line("markers", "release: is slow or needs another build, so `.ci/release` runs it")


class User:
    """A working folder and a home folder."""

    def __init__(self, folder):
        self.folder = folder
        self.binary = BINARY
        self.log = folder / "home/log.cbor"
        self.env = {**os.environ, "MCP_RECEIPT_HOME": str(self.log.parent)}
        self.env["PATH"] = f"{PYTHON_BIN}{os.pathsep}{self.env['PATH']}"
        self.started = []
        # Users have .pyc files.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, *command, check=True, stdin=""):
        words = [str(word) for word in command]
        done = subprocess.run(
            words,
            cwd=self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def start(self, *command, stderr=subprocess.PIPE):
        """It is killed at the test's end."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes))
        return self.started[-1]

    def listen(self, *flags):
        proxy = self.start(self.binary, "wrap", "--listen", "0", *flags)
        return proxy, next(line for line in proxy.stderr if "listening on" in line).split()[-1]

    def cli(self, *arguments, **options):
        return self.run(self.binary, *arguments, **options)

    def wrapped(self, *command, name="server", flags=()):
        return [self.binary, "wrap", *(["--name", name] if name else []), *flags, "--", *command]

    def drive(self, command, calls=(), client="sdk"):
        """`client` is `sdk`, `sdk-sampling`, or `node-` or `python-` with `auto` or `legacy`."""
        program = (
            [sys.executable, HERE / "client.py"] if "python" in client else ["node", HERE / "client.mjs"]
        )
        mode = client.removeprefix("python-").removeprefix("node-")
        return json.loads(self.run(*program, mode, json.dumps(calls), *command).stdout)

    def verify(self, *arguments):
        done = self.cli("verify", "--json", *arguments, check=False)
        return done.returncode, json.loads(done.stdout)

    def explain(self, *command):
        return json.loads(self.cli("digest", "--json", "--explain", "--", *command).stdout)

    def digest(self, *command):
        return self.cli("digest", "--", *command).stdout.split()[0]

    def entries(self, *kinds):
        rows = map(json.loads, self.cli("show", "--json").stdout.splitlines())
        return [row for row in rows if row["kind"] in kinds]

    def outcomes(self):
        return [(row["name"], row["outcome"]) for row in self.entries("result") if row["name"]]


def call(name, how=None, **arguments):
    return {"name": name, "arguments": arguments} | ({"how": how} if how else {})


def make_key(user, name, *kind):
    user.run(
        "ssh-keygen", "-q", *(kind or ["-t", "ed25519"]), "-N", "", "-C", f"{name}@team.invalid", "-f", name
    )
    return " ".join((user.folder / f"{name}.pub").read_text().split()[:2])


def run_edit(user, text, *flags, name="server"):
    """One call to a server whose code is `text`."""
    (user.folder / "plugin.js").write_text(text)
    command = user.wrapped(BUILT / "examples/puppet", name=name, flags=["--code", "plugin.js", *flags])
    return user.run(*command, stdin='{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n', check=False)


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    for process in user.started:
        process.kill()
        process.wait()


@pytest.fixture(params=["npm", "pypi"])
def holder(request, user):
    holder = Holder(user, request.param)
    yield holder
    holder.registry.server.shutdown()


npm_only = pytest.mark.parametrize("holder", ["npm"], indirect=True)
pypi_only = pytest.mark.parametrize("holder", ["pypi"], indirect=True)


@pytest.fixture
def upstream():
    """Starts scripted HTTP servers."""
    servers = []

    def start(*behave, **options):
        servers.append(Server(*behave, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def plain_network(user):
    """Without the proxies and CAs of the machine that runs the tests."""
    for name in list(user.env):
        if name.upper().endswith(("_PROXY", "_CA_CERTS", "_CA_BUNDLE", "_CERT_FILE", "_CERT_DIR")):
            del user.env[name]


@pytest.fixture
def auditor(tmp_path_factory):
    """Someone else, with an empty home folder."""
    return User(tmp_path_factory.mktemp("auditor"))


@pytest.fixture
def browse():
    """Opens a file in headless Chromium. It must ask for nothing else, and raise no error or dialog."""
    events = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page(path):
            page = browser.new_page()
            page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
            page.on("console", lambda message: events.append(message.text))
            page.on("pageerror", lambda error: events.append(error))
            page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
            page.goto(path.as_uri())
            return page

        yield open_page
    assert events == []
