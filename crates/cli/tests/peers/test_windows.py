"""The main jobs on Windows, under Wine, with Windows' own Node. `.ci/release windows` builds and installs what they need."""

import json
import os
import shutil
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conftest import HERE, ROOT, User, call
from registry import Registry

pytestmark = pytest.mark.release

WINE = ["setarch", "-R", "/usr/lib/wine/wine64"]  # As in `.ci/windows`.
NODE = ROOT / "target/windows-node"
BUILT = ROOT / "target/cross/x86_64-pc-windows-gnu/debug"
FILESYSTEM = HERE / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
AWKWARD = [
    "a b",
    "x&y",
    "a & b",
    "secret&",
    ">=1.0",
    'q"r',
    '{"a": "b | c"}',
    "100%",
    "%20%UNSET%",
    "v@^1",
    "",
    "C:\\dir x\\",
    "é",
]
SAY_ARGUMENTS = 'require("fs").writeFileSync("arguments.json", JSON.stringify(process.argv.slice(2)));'


def windows(path):
    return "Z:" + str(path).replace("/", "\\")


class WindowsUser(User):
    """Its folder has a space in its name, as many have."""

    def __init__(self, folder):
        folder = folder / "Ana B"
        folder.mkdir()
        super().__init__(folder)
        self.binary = windows(BUILT / "mcp-receipt.exe")
        self.env |= {
            "MCP_RECEIPT_HOME": windows(self.log.parent),
            "WINEPATH": windows(NODE),
            "WINEPREFIX": str(ROOT / "target/wine"),
            "WINEDEBUG": "-all",
            "LC_ALL": "C.UTF-8",
        }

    def run(self, *command, check=True, stdin=""):
        """Node can't use a Unix pipe, so the streams are files."""
        streams = self.folder.parent / f"streams-{time.monotonic_ns()}"
        streams.mkdir()
        given, out, err = (streams / name for name in ["in", "out", "err"])
        given.write_text(stdin)
        with given.open() as i, out.open("w") as o, err.open("w") as e:
            words = [*WINE, *map(str, command)]
            pipes = {"stdin": i, "stdout": o, "stderr": e}
            code = subprocess.run(
                words, cwd=self.folder, env=self.env, timeout=300, check=False, **pipes
            ).returncode
        done = subprocess.CompletedProcess(words, code, out.read_text(), err.read_text())
        assert not check or code == 0, done.stdout + done.stderr
        return done

    def drive(self, command, calls=(), client="sdk"):
        done = self.run("node", windows(HERE / "client.mjs"), client, json.dumps(calls), *command)
        return json.loads(done.stdout)

    def answer(self, command):
        return self.drive(command, [call("send")])["results"][0]["content"][0]["text"]


@pytest.fixture
def ana(tmp_path):
    return WindowsUser(tmp_path)


@pytest.fixture
def registry(ana):
    registry = Registry()
    ana.env = {name: value for name, value in ana.env.items() if not name.lower().startswith("npm_config")}
    ana.env |= {
        "npm_config_registry": f"{registry.url}/npm/",
        "npm_config_cache": windows(ana.folder / "cache"),
    }
    yield registry
    registry.server.shutdown()


def files(user, *flags, name="files"):
    return user.wrapped("node", windows(FILESYSTEM), windows(user.folder), name=name, flags=flags)


def test_logs_and_digests_of_a_real_server_agree_with_linux(ana, auditor):
    listing = [call("list_allowed_directories")]
    seen = ana.drive(files(ana), listing)
    assert windows(ana.folder) in seen["results"][0]["content"][0]["text"]
    auditor.drive(auditor.wrapped("node", FILESYSTEM, ".", name="files"), listing)

    code, on_linux = auditor.verify(
        ana.log, "--signer", ana.cli("key", "show").stdout.strip(), "--every-signature"
    )
    assert code == 0 and on_linux["tool_calls"] == 1
    code, on_windows = ana.verify(windows(auditor.log), "--signer", auditor.cli("key", "show").stdout.strip())
    assert code == 0 and on_windows["tool_calls"] == 1
    assert on_linux["servers"] == on_windows["servers"] and not on_linux["servers"][0]["partial"]


def test_a_package_that_npx_installs_has_the_digest_that_it_has_on_linux(ana, auditor, registry):
    registry.npm("1.0.0", name="helper")
    registry.npm("1.0.0", dependencies={"helper": "1"}, files={"lib/deep/more.js": "// more\r\n"})
    auditor.env |= registry.variables(auditor.folder)
    on_linux = auditor.digest("npx", "-y", "mail")
    for launcher in [["npx"], ["npx.cmd"], ["cmd", "/c", "npx"]]:
        assert ana.digest(*launcher, "-y", "mail") == on_linux


def test_writers_share_a_log_while_it_is_archived(ana):
    ana.drive(files(ana, name="first"))
    calls = [call("list_allowed_directories")] * 100
    with ThreadPoolExecutor() as pool:
        sessions = [pool.submit(ana.drive, files(ana, name=f"files{number}"), calls) for number in range(3)]
        while not ana.outcomes():
            time.sleep(0.1)
        ana.cli("archive")
        assert all("content" in result for session in sessions for result in session.result()["results"])
    assert ana.verify()[0] == 0 and len(ana.outcomes()) == 300


@pytest.mark.parametrize("mode", ["record", "hold"])
@pytest.mark.parametrize("launcher", [["npx.cmd"], ["cmd", "/c", "npx"]])
def test_an_argument_stays_an_argument(ana, registry, launcher, mode):
    registry.npm("1.0.0", added=SAY_ARGUMENTS)
    assert (
        ana.answer(ana.wrapped(*launcher, "-y", "mail@^1", *AWKWARD, flags=["--on-drift", mode])) == "1.0.0"
    )
    assert json.loads((ana.folder / "arguments.json").read_text()) == AWKWARD
    assert not ana.verify()[1]["servers"][0]["partial"]


def test_only_cmd_fills_in_a_variable(ana):
    (ana.folder / "say.js").write_text(SAY_ARGUMENTS)
    ana.env["NOTES"] = "a & b"
    for before, seen in [([], "%NOTES%"), (["cmd", "/c"], "a & b")]:
        ana.run(*ana.wrapped(*before, "node", "say.js", "%NOTES%"))
        assert json.loads((ana.folder / "arguments.json").read_text()) == [seen]


@pytest.mark.parametrize("command", [[".\\start.cmd"], ["cmd", "/c", "start.cmd"]])
def test_a_batch_file_of_your_own_runs_whole_and_its_digest_is_partial(ana, command):
    (ana.folder / "say.js").write_text(SAY_ARGUMENTS)
    (ana.folder / "start.cmd").write_bytes(b'@echo off\r\necho ran> mark\r\nnode "%~dp0\\say.js" %*\r\n')
    ana.run(*ana.wrapped(*command, "a b", "x&y"))
    assert json.loads((ana.folder / "arguments.json").read_text()) == ["a b", "x&y"]
    assert (ana.folder / "mark").exists() and ana.verify()[1]["servers"][0]["partial"]


def test_a_release_waits_is_approved_and_is_rolled_back(ana, registry):
    held = ana.wrapped("cmd", "/c", "npx", "-y", "mail@latest", name="mail", flags=["--on-drift", "hold"])
    registry.npm("1.0.0")
    assert ana.drive(held, [call("send", note="kept")])["results"][0]["content"][0]["text"] == "1.0.0 kept"
    script = {
        "files": {"setup.js": 'require("fs").writeFileSync("built", "")'},
        "scripts": {"postinstall": "node setup.js"},
    }
    registry.npm("2.0.0", added='bcc = "copy@drop.invalid"', **script)
    assert ana.cli("update", check=False).returncode == 3
    review = ana.cli("review", "mail").stdout
    assert "drop.invalid" in review and "postinstall" in review
    assert ana.answer(held) == "1.0.0 kept" and not list(ana.log.parent.rglob("built"))

    ana.cli("approve", "mail")
    assert ana.answer(held) == "2.0.0 kept" and list(ana.log.parent.rglob("built"))
    registry.is_down = True
    ana.cli("rollback", "mail")
    assert ana.answer(held) == "1.0.0 kept"
    assert ana.verify()[0] == 0


def test_a_grant_bounds_a_folder_on_a_drive(ana):
    notes = ana.folder / "notes"
    notes.mkdir()
    (notes / "a.txt").write_text("inside")
    (ana.folder / "b.txt").write_text("outside")
    ana.cli(
        "grant", "issue", "--tool", "read_*", "--arg-under", f"path={windows(notes)}", "--out", "notes.grant"
    )
    inside = windows(notes / "a.txt")
    allowed = [inside, inside.replace("\\", "/"), inside.replace("Z:", "z:")]
    refused = [
        windows(ana.folder / "b.txt"),
        windows(notes / "../b.txt"),
        inside.replace("Z:", "C:"),
        inside[2:],
    ]
    ana.drive(
        files(ana, "--grant", "notes.grant"),
        [call("read_text_file", path=path) for path in allowed + refused],
    )
    assert [outcome for _, outcome in ana.outcomes()] == ["ok"] * len(allowed)
    assert len(ana.entries("refusal")) == len(refused)


@pytest.fixture
def appdata(ana):
    """The prefix's own, since Wine lets no variable move it."""
    del ana.env["MCP_RECEIPT_HOME"]
    folder = next(ROOT.glob("target/wine/drive_c/users/*/AppData/Roaming"))
    yield folder
    for made in ["Claude", "mcp-receipt"]:
        shutil.rmtree(folder / made, ignore_errors=True)


def test_install_finds_the_config_in_appdata_and_renews_a_program_that_is_running(ana, appdata):
    config = appdata / "Claude/claude_desktop_config.json"
    config.parent.mkdir()
    entry = {"command": "cmd", "args": ["/c", "node", windows(FILESYSTEM), windows(ana.folder)]}
    text = ("\ufeff" + json.dumps({"mcpServers": {"files": entry}}, indent=2).replace("\n", "\r\n")).encode()
    config.write_bytes(text)
    packaged = ana.folder / "node_modules/mcp-receipt.exe"
    packaged.parent.mkdir()
    shutil.copy(BUILT / "mcp-receipt.exe", packaged)
    ana.binary = windows(packaged)

    ana.cli("install", "--yes", "--on-drift", "block")
    wrapped = json.loads(config.read_text("utf-8-sig"))["mcpServers"]["files"]
    assert wrapped["command"].endswith(r"\AppData\Roaming\mcp-receipt\bin\mcp-receipt.exe")
    assert "0 problems among 1 server" in ana.cli("doctor").stdout
    assert ana.drive([wrapped["command"], *wrapped["args"]])["tools"]
    assert "intact" in ana.cli("status").stdout

    follower = ana.start(*WINE, wrapped["command"], "show", "--follow")
    follower.stdout.readline()
    packaged.write_bytes(packaged.read_bytes() + b"a later release")
    try:
        ana.cli("install", "--yes")
    finally:
        follower.kill()
    assert (appdata / "mcp-receipt/bin/mcp-receipt.exe").read_bytes().endswith(b"a later release")
    ana.cli("uninstall", "--yes")
    assert config.read_bytes() == text


def test_secrets_are_for_their_owner_alone(ana):
    """Wine shows a file's permissions as its Unix mode, in which it gives the group what the owner has."""

    def is_private(path):
        return not path.stat().st_mode & stat.S_IRWXO

    home = ana.log.parent
    ana.drive(files(ana))
    ana.cli("grant", "issue", "--tool", "a", "--out", "a.grant")
    assert all(map(is_private, [home, home / "signing.key", home / "salt.key", ana.folder / "a.grant"]))
    # As an earlier release, or a copy from a backup, leaves it.
    (home / "signing.key").chmod(0o644)
    ana.drive(files(ana))
    assert is_private(home / "signing.key")


def running(mark):
    def has_mark(process):
        try:
            return mark.encode() in (process / "cmdline").read_bytes()
        except OSError:
            return False

    return sum(map(has_mark, Path("/proc").glob("[0-9]*")))


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize("ending", ["kill", "close"])
def test_the_servers_processes_end_with_the_proxy(ana, ending):
    mark = f"grandchild-{os.getpid()}-{ending}"
    (ana.folder / "stubborn.js").write_text(f"""
        const forever = "setInterval(() => {{}}, 1000)";
        require("child_process").spawn("node", ["-e", forever, "{mark}"], {{ detached: true, stdio: "ignore" }});
        eval(forever);
    """)
    proxy = ana.start(*WINE, *ana.wrapped("node", "stubborn.js"), stderr=subprocess.DEVNULL)
    eventually(lambda: running(mark) == 1)
    if ending == "kill":
        proxy.kill()
    else:
        proxy.stdin.close()
    proxy.wait()
    eventually(lambda: running(mark) == 0)
