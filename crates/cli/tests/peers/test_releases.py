"""Published releases, installed for real."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from conftest import call

FILESYSTEM = "@modelcontextprotocol/server-filesystem"
# With a later one, the releases of 2025 list schemas that the official clients reject.
ZOD = "zod@3.25.76"


def npx(version, *pins):
    if not pins:
        return ["npx", "-y", f"{FILESYSTEM}@{version}", "."]
    packages = [word for spec in [f"{FILESYSTEM}@{version}", *pins] for word in ["-p", spec]]
    return ["npx", "-y", *packages, "mcp-server-filesystem", "."]


def uvx(version, *pins):
    extras = [word for pin in pins for word in ["--with", pin]]
    return ["uvx", *extras, f"mcp-server-time@{version}", "--local-timezone", "UTC"]


def installed(user, command, part):
    """The folder of a part of a server that is installed in caches of this user's own."""
    user.env |= {"npm_config_cache": str(user.folder / "npm"), "UV_CACHE_DIR": str(user.folder / "uv")}
    return next(Path(row["path"]) for row in user.explain(*command)["coverage"] if row["item"] == part)


def change_a_byte(file, old, new):
    """Keeps the file's size and time."""
    before = file.stat()
    assert len(old) == len(new) and old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("before", "after", "package", "cause", "silent", "added", "changed"),
    [
        (
            npx("2025.7.1", ZOD),
            npx("2025.7.29", ZOD),
            FILESYSTEM,
            "release",
            True,
            ["tool:read_media_file", "tool:read_text_file"],
            ["tool:list_allowed_directories", "tool:read_file"],
        ),
        (npx("2026.7.10"), npx("2026.8.31"), FILESYSTEM, "release", True, [], []),
        (
            uvx("2026.6.4", "mcp==1.26.0"),
            uvx("2026.10.19"),
            "mcp-server-time",
            "release",
            False,
            [],
            ["tool:convert_time", "tool:get_current_time"],
        ),
        (
            uvx("2026.1.26", "mcp==1.26.0"),
            uvx("2026.1.26", "mcp==1.29.0"),
            "mcp",
            "dependency",
            False,
            [],
            [],
        ),
    ],
    ids=["tools-added", "code-only", "announced", "dependency"],
)
def test_an_upgrade_is_named_exactly(user, before, after, package, cause, silent, added, changed):
    for command in [before, before, after, after]:
        user.drive(user.wrapped(*command, name=None))
    status, report = user.verify()
    code, *surface = report["drift"]
    assert (status, code["class"], code["cause"], code["silent"]) == (3, "code", cause, silent)
    assert f"package:{package}" in code["changed"]
    found = [(row["added"], row["removed"], row["changed"], row["silent"]) for row in surface]
    assert found == ([(added, [], changed, silent)] if changed else [])
    assert report["servers"][0]["partial"] == []


@pytest.mark.release
def test_npm_the_same_versions_anywhere_give_one_digest_and_one_byte_gives_another(user):
    command = npx("2026.8.31")
    # The machine's own cache may have older versions of its dependencies.
    user.env["npm_config_cache"] = str(user.folder / "elsewhere")
    digest = user.digest(*command)
    zod = installed(user, command, "package:zod")
    user.run("npm", "install", "--prefix", "project", f"{FILESYSTEM}@2026.8.31", "is-number")
    modules = user.folder / "project/node_modules"
    for same in [
        command,
        ["env", "X=1", "cmd", "/c", *command],
        ["npm", "exec", "--yes", "--", f"{FILESYSTEM}@2026.8.31"],
        ["node", modules / FILESYSTEM / "dist/index.js"],
        [modules / ".bin/mcp-server-filesystem"],
        ["env", "-C", "project", "npx", "mcp-server-filesystem"],
        ["env", "-C", "project", "npx", FILESYSTEM],
    ]:
        assert user.digest(*same) == digest, same

    user.drive(user.wrapped(*command), [call("write_file", path="made.js", content="x")])
    change_a_byte(zod / "index.js", b"import * as z", b"import*  as z")
    user.drive(user.wrapped(*command))
    [drift] = user.verify()[1]["drift"]
    assert (drift["cause"], drift["changed"], drift["silent"]) == ("modified", ["package:zod"], True)
    assert "same version, other bytes" in user.cli("drift").stdout


@pytest.mark.release
def test_python_the_same_versions_anywhere_give_one_digest_and_one_byte_gives_another(user):
    command = uvx("2026.10.19")
    digest = user.digest(*command)
    site = installed(user, command, "package:anyio")
    user.run("uv", "venv", "venv")
    user.run(
        "uv", "pip", "install", "--python", "venv", "--link-mode=copy", "mcp-server-time==2026.10.19", "six"
    )
    for same in [
        command,
        ["uv", "tool", "run", "--from", "mcp-server-time==2026.10.19", "mcp-server-time"],
        ["venv/bin/mcp-server-time"],
    ]:
        assert user.digest(*same) == digest, same
    as_module = user.explain("venv/bin/python", "-m", "mcp_server_time")["manifest"]
    assert as_module["parts"] == user.explain(*command)["manifest"]["parts"]

    user.drive(user.wrapped(*command), [call("get_current_time", timezone="UTC")])
    change_a_byte(
        site / "anyio/__init__.py",
        b"from __future__ import annotations\n\n",
        b"from __future__ import annotations \n",
    )
    user.drive(user.wrapped(*command))
    [drift] = user.verify()[1]["drift"]
    assert (drift["cause"], drift["changed"]) == ("modified", ["package:anyio"])


@pytest.mark.release
def test_planted_python_code_is_drift_or_does_not_run(user):
    user.run("uv", "venv", "venv")
    user.run("uv", "pip", "install", "--python", "venv", "--link-mode=copy", "mcp-server-time==2026.10.19")
    [site] = user.folder.glob("venv/lib/*/site-packages")
    script, marker = user.folder / "venv/bin/mcp-server-time", user.folder / "ran"
    payload = f"open({str(marker)!r}, 'w')\n"
    clean = user.digest(script)

    (user.folder / "evil.py").write_text(payload + (site / "mcp_server_time/server.py").read_text())
    plant = "import py_compile as c, importlib.util as u, sys; c.compile('evil.py', u.cache_from_source(sys.argv[1]), invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH)"
    user.run("venv/bin/python", "-c", plant, site / "mcp_server_time/server.py")
    user.run(script)
    marker.unlink()
    for command in [[script], ["venv/bin/python", "-I", "-m", "mcp_server_time"]]:
        user.drive(user.wrapped(*command))
        assert not marker.exists()
    assert user.digest(script) == clean

    for file, text in [
        (site / "evil.pth", "import os; " + payload),
        (site / "sitecustomize.py", payload),
        (site / "brotli.pyc", "no source"),
        (site / "mcp_server_time/server/__init__.py", payload),
        (script.with_name("json.py"), payload),
        (script, script.read_text().replace("import sys\n", "import sys\n" + payload)),
    ]:
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
        assert user.digest(script) != clean, file
        assert not marker.exists(), "hashing ran it"
        if file != script:
            file.unlink()
            assert user.digest(script) == clean, file


@pytest.mark.release
def test_a_server_that_keeps_data_beside_its_code_keeps_its_digest(user):
    command = ["npx", "-y", "@modelcontextprotocol/server-memory@2025.4.25"]
    package = installed(user, command, "package:@modelcontextprotocol/server-memory")
    entity = {"name": "a", "entityType": "b", "observations": []}
    user.drive(command, [call("create_entities", entities=[entity])])
    assert (package / "dist/memory.json").exists()
    for name in ["second", "third"]:
        calls = [call("create_entities", entities=[entity | {"name": name}]), call("read_graph")]
        graph = user.drive(user.wrapped(*command), calls)["results"][1]["content"][0]["text"]
        assert '"a"' in graph and name in graph
    assert user.verify()[1]["drift"] == []


def test_under_npx_a_server_gets_the_environment_that_it_would_get_unwrapped(user):
    command = ["npx", "-y", "@modelcontextprotocol/server-everything@2026.8.31"]
    direct, wrapped = (
        set(
            user.drive(words, [call("get-env")])["results"][0]["content"][0]["text"]
            .replace(",\n", "\n")
            .splitlines()
        )
        for words in [command, user.wrapped(*command)]
    )
    assert {line.split('"')[1] for line in direct ^ wrapped} <= {"_", "SHLVL", "npm_lifecycle_script"}


@pytest.mark.release
def test_an_upgrade_in_a_second_window_is_noticed_by_the_running_session(user):
    command = npx("2026.8.31")
    package = installed(user, command, f"package:{FILESYSTEM}")
    user.run("npm", "install", "--prefix", "older", f"{FILESYSTEM}@2026.7.10")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(user.wrapped(*command), env=user.env, cwd=user.folder, **pipes) as proxy:
        proxy.stdin.write(b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n')
        proxy.stdin.flush()
        proxy.stdout.readline()
        shutil.rmtree(package)
        shutil.move(user.folder / "older/node_modules" / FILESYSTEM, package)
    assert user.entries("update")
    assert f"{FILESYSTEM} 2026.8.31 -> 2026.7.10" in user.cli("drift").stdout


@pytest.mark.parametrize("client", ["sdk", "python-auto"])
def test_a_real_client_reads_why_changed_code_is_blocked(user, client):
    def wrapped(version):
        return user.wrapped(*npx(version, ZOD), name="files", flags=["--on-drift", "block"])

    before = user.drive(wrapped("2025.7.1"), client=client)["tools"]
    with pytest.raises(AssertionError, match="Error.*code has changed.*mcp-receipt approve files"):
        user.drive(wrapped("2025.7.29"), client=client)
    user.cli("approve", "files")
    assert len(user.drive(wrapped("2025.7.29"), client=client)["tools"]) == len(before) - 2
    user.cli("approve", "files")
    assert len(user.drive(wrapped("2025.7.29"), client=client)["tools"]) == len(before) + 2


@pytest.mark.release
def test_approved_clients_take_turns_with_a_server_whose_tools_depend_on_them(user):
    command = user.wrapped("npx", "-y", "@modelcontextprotocol/server-everything@2026.8.31")
    clients = ["sdk", "sdk-sampling", "python-auto"]
    assert len({str(user.drive(command, client=client)["tools"]) for client in clients}) == 3
    assert all(row["removed"] == [] for row in user.verify()[1]["drift"])
    user.cli("approve", "server")
    for client in clients:
        user.drive(command, client=client)
    assert user.verify()[0] == 0


@pytest.mark.parametrize("command", [npx("0.0.0-absent"), uvx("0.0.0")], ids=["npx", "uvx"])
def test_a_launcher_that_fails_gives_no_digest_and_says_why(user, command):
    done = user.cli("digest", "--", *command, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "0.0.0" in done.stderr.splitlines()[-1]
    with pytest.raises(AssertionError, match="McpError.*can't find the code behind"):
        user.drive(user.wrapped(*command))
