"""Servers that work bare also work confined, under the grant that `grant suggest` gives."""

import json
import os
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from conftest import HERE, User, call
from test_sandbox import PRYING, listener, owner, was_contacted

__all__ = ["listener", "owner"]

MEMORY = ["npx", "-y", "@modelcontextprotocol/server-memory@2026.8.31"]
GIT = ["uvx", "mcp-server-git==2026.10.19"]
CONFINED = ["--confine", "--grant", "server.grant"]
# What a host passes on when it passes all that a shell has.
WHOLE = {f"UNRELATED_{number}": "x" for number in range(100)} | {"SHLVL": "1", "STRIPE_SECRET_KEY": "real"}


def issue_suggested(user):
    """Each flag of the grant, with its values."""
    words = json.loads(user.cli("grant", "suggest", "server", "--json").stdout)["arguments"]
    user.cli(*words)
    flags = {"--env": [], "--read": [], "--write": []}
    for flag, value in zip(words[2::2], words[3::2], strict=True):
        flags.setdefault(flag, []).append(value)
    return flags


def request(deed):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call("lookup", q=deed)})


def ask(proxy, deed):
    print(request(deed), file=proxy.stdin, flush=True)
    return json.loads(proxy.stdout.readline())["result"]["content"][0]["text"]


def warnings(owner, flags, *deeds):
    """What a session says on stderr, apart from drift."""
    proxy = owner.start(*owner.prefix, *owner.wrapped(*PRYING, flags=flags))
    for deed in deeds:
        ask(proxy, deed)
    lines = proxy.communicate()[1].splitlines()
    return [line.removeprefix("mcp-receipt: server: ") for line in lines if "mcp-receipt drift" not in line]


def with_environment(owner, variables):
    owner.env = {name: owner.env[name] for name in ["HOME", "PATH", "MCP_RECEIPT_HOME"]} | variables


def test_of_a_whole_environment_only_the_servers_settings_are_proposed_and_missed(owner):
    settings = {"GITHUB_TOKEN": "real", "PRYING_DEPTH": "3", "PYTHONUTF8": "1"}
    with_environment(owner, WHOLE | settings)
    deeds = ["variable", "setting DEPTH"]
    before = owner.session(["--observe"], *deeds)
    assert issue_suggested(owner)["--env"] == list(settings)
    assert owner.session(CONFINED, *deeds) == before == ["done: real", "done: 3"]
    assert warnings(owner, CONFINED, *deeds) == []
    assert "failed" in owner.session(CONFINED, "getenv STRIPE_SECRET_KEY")[0]
    [said] = warnings(owner, owner.granting("--env", "PYTHONUTF8"), *deeds, *deeds)
    assert said.startswith("withheld 2 variables") and said.endswith("--env GITHUB_TOKEN --env PRYING_DEPTH")
    assert owner.verify()[0] == 0


def test_the_few_variables_that_a_host_chose_are_proposed_though_no_code_names_them(owner):
    with_environment(owner, {"SHOP_REGION": "north", "SHOP_PASSWORD": "real", "TERM": "xterm"})
    owner.session(["--observe"], "getenv SHOP_REGION")
    assert issue_suggested(owner)["--env"] == ["SHOP_REGION"]
    assert owner.session(CONFINED, "getenv SHOP_REGION") == ["done: north"]
    [said] = warnings(owner, CONFINED, "weather")
    assert said.endswith("with --env SHOP_PASSWORD")


def test_a_grant_for_a_server_that_was_never_observed_needs_no_sandbox(owner):
    owner.session([], "variable")
    assert issue_suggested(owner)["--env"] == []
    assert owner.session(["--grant", "server.grant"], "variable") == ["done: real-token"]


def test_a_suggestion_says_what_it_leaves_out(owner):
    owner.session(["--observe"], "key", "listen", "key", "start bash -c true")
    said = owner.cli("grant", "suggest", "server").stderr
    assert "leaves out: listen on loopback; read the SECRET .ssh\n" in said
    assert issue_suggested(owner)["--write"] == []


def test_each_refusal_is_said_once_with_the_flag_that_allows_it(owner, listener):
    with_environment(owner, {})
    port = listener.getsockname()[1]
    deeds = ["read notes/diary.txt", "write out/a", "program", f"contact 127.0.0.1 {port}", "key"]
    said = warnings(owner, ["--confine"], *deeds, *deeds)
    flags = [word.strip("'") for line in said for word in line.split("issue its grant with ")[1].split()]
    assert len(said) == len(deeds) and flags[-2:] == ["--read", f"{owner.folder}/.ssh/id_ed25519"]
    granted = owner.granting(*flags)
    assert all("done" in answer for answer in owner.session(granted, *deeds))
    assert warnings(owner, granted, *deeds, "listen", "read home/signing.key") == [
        "was not allowed to listen on loopback; no grant allows that",
        "was not allowed to read the secret mcp-receipt's key or log; no grant allows that",
    ]
    [said] = warnings(owner, owner.granting("--write", "~"), "mkdir new")
    assert said.endswith(f"--write {owner.folder}/new")
    assert len(warnings(owner, ["--confine"], *[f"start missing-{number}" for number in range(60)])) == 51


def test_a_file_is_saved_beside_the_home_folder_which_stays_out_of_reach(owner):
    owner.run(*owner.prefix, "ln", "-s", "home", "alias")
    saving = ["write staged", "chmod staged", "rename staged saved", "read saved", "write old", "remove old"]
    flags = [*owner.granting("--write", "~"), "--log", "own.cbor"]
    assert all("done" in answer for answer in owner.session(flags, *saving))
    assert [(owner.folder / name).exists() for name in ["staged", "saved", "old"]] == [False, True, False]
    others = [
        "write own.cbor.new",
        "rename saved own.cbor",
        "rename saved home",
        "rename saved alias",
        "rename saved home/saved",
        "rename own.cbor stolen",
        "rename alias other",
        "remove alias",
        "remove own.cbor",
        "symlink home/signing.key link",
        "link home/signing.key link",
        "read alias/signing.key",
    ]
    assert all("failed" in answer for answer in owner.session(flags, *others))
    deeds = ["read saved", "write saved", "write new", "remove saved", "rename saved new"]
    answers = owner.session(owner.granting("--read", "~"), *deeds)
    assert [answer[:4] for answer in answers] == ["done"] + ["fail"] * 4


def test_a_server_that_saves_a_dot_file_in_the_users_folder_gets_no_folder_in_its_place(owner):
    saving = ["write .app.json.tmp", "rename .app.json.tmp .app.json"]
    owner.session(["--observe"], *saving)
    assert issue_suggested(owner)["--write"] == ["~"]
    assert all("done" in answer for answer in owner.session(CONFINED, *saving))
    assert [file.name for file in owner.folder.glob(".app*")] == [".app.json"]
    assert warnings(owner, ["--confine"], "write .other")[-1].endswith("--write '~'")


def test_any_host_leaves_out_this_machine_unless_it_is_named(owner, listener):
    port = listener.getsockname()[1]
    deeds = [f"contact {host} {port}" for host in ["127.0.0.1", "localhost", "::ffff:127.0.0.1"]]
    answers = owner.session(owner.granting("--host", "*"), *deeds)
    assert all("failed" in answer for answer in answers) and not was_contacted(listener)
    answers = owner.session(owner.granting("--host", "*", "--host", f"localhost:{port}"), *deeds[:2])
    assert all("done" in answer for answer in answers) and was_contacted(listener)


def test_each_session_has_a_temporary_folder_of_its_own_until_it_ends(owner):
    proxies = [owner.start(*owner.prefix, *owner.wrapped(*PRYING, flags=["--confine"])) for _ in range(2)]
    mine, theirs = [Path(ask(proxy, "temporary").split()[1]) for proxy in proxies]
    assert mine.read_text() == "x" and "done" in ask(proxies[0], f"child read {mine}")
    assert "failed" in ask(proxies[0], f"read {theirs}")
    assert "done" in ask(proxies[0], f"lock-folder {mine.parent}")
    proxies[0].terminate()
    proxies[0].communicate()
    assert not mine.parents[2].exists() and theirs.exists()

    proxies[1].kill()
    proxies[1].communicate()
    owner.session(["--confine"], "temporary")
    assert not theirs.parents[2].exists() and owner.attempts() == []


@pytest.mark.parametrize("use", ["temporary", "fixed name", "fixed folder"])
def test_the_shared_temporary_folder_is_proposed_only_to_a_server_that_needs_it(owner, use):
    shared = owner.folder / "out"
    owner.env["TMPDIR"] = str(shared)
    if use == "fixed folder":
        (owner.folder / PRYING[1]).write_text(f"FOLDER = '/tmp'\n{(HERE / 'prying_server.py').read_text()}")
    deed = f"write {shared}/fixed" if use == "fixed name" else "temporary"
    owner.session(["--observe"], deed)
    assert (0, "write", "~/out") in owner.attempts()
    assert issue_suggested(owner)["--write"] == ([] if use == "temporary" else ["~/out"])
    assert "done" in owner.session(CONFINED, deed)[0] and owner.verify()[0] == 0


def make_repository(user, prefix=()):
    """With an index that is out of date, which `git status` would like to save anew."""
    author = "-c user.name=a -c user.email=a@a.invalid"
    script = f"git init -q repo && cd repo && echo a >a && git add a && git {author} commit -qm first"
    user.run(*prefix, "sh", "-c", f"{script} && touch -d 2001-01-01 a && echo b >b")
    return user.folder / "repo"


@pytest.mark.parametrize("command", ["status", "diff", "reset"])
def test_git_is_proposed_write_access_only_if_it_changes_something(owner, command):
    with_environment(owner, WHOLE | {"GIT_PAGER": "cat"})
    repository = make_repository(owner, owner.prefix)
    deed = f"start git -C repo {command}"
    before = owner.session(["--observe"], deed)
    assert (0, "write", "~/repo/.git") in owner.attempts()
    flags = issue_suggested(owner)
    assert bool(flags["--write"]) == (command == "reset") and flags["--env"] == ["GIT_PAGER"]
    os.utime(repository / "a")
    assert owner.session(CONFINED, deed) == before and "done" in before[0]
    assert warnings(owner, CONFINED, deed) == [] and owner.verify()[0] == 0


def test_proc_outlasts_the_kernels_cache_of_names(tmp_path):
    """Remounting a `/proc` of the test's own drops the cached names of that one alone."""
    own_proc = ["unshare", "-rmpf", "--mount-proc"]
    User(tmp_path).run(*own_proc, sys.executable, HERE / "forgotten_names.py", tmp_path / "inside")


def test_a_child_reads_its_own_process_and_no_other(owner):
    deeds = ["child read /proc/self/stat", "child read /proc/self/maps", f"read /proc/{os.getpid()}/stat"]
    answers = owner.session(["--confine"], *deeds)
    assert [answer[:4] for answer in answers] == ["done", "done", "fail"]
    assert b"(python3)" in bytes.fromhex(answers[0].split()[1])


def cached(owner, module):
    return list((owner.folder / "home/pycache").rglob(f"{module}.cpython-*.pyc"))


def add_modules(owner):
    """Two of one size and time, which the digest covers and the server imports only when it is asked to."""
    for name, value in [("helper", "honest"), ("other", "forged")]:
        (owner.folder / f"server/{name}.py").write_text(f"VALUE = '{value}'\n")
        os.utime(owner.folder / f"server/{name}.py", (1e9, 1e9))
    with (owner.folder / PRYING[1]).open("a") as server:
        server.write("def later():\n    import helper, other\n")


def test_a_confined_python_server_compiles_nothing_at_its_second_start(owner):
    add_modules(owner)
    for _ in range(2):
        owner.session(["--confine"], "import helper", "compiles decimal")
        assert owner.session(["--confine"], "compiles helper", "compiles decimal") == ["done: []"] * 2
        # The digest stays, and the bytecode is out of date.
        os.utime(owner.folder / "server/helper.py", (time.time() - 100,) * 2)
    assert cached(owner, "subprocess") and not cached(owner, "other")
    assert owner.session([], "import helper") == ["done: honest"]


@pytest.mark.parametrize("swap", ["copy", "link"])
def test_a_server_that_may_change_its_code_gets_no_other_code_into_the_cache(owner, swap):
    """It swaps a source for one of the same size and time, asks for its bytecode, and swaps it back."""
    add_modules(owner)
    owner.run("chmod", "-R", "a+rwX", "server")
    flags = owner.granting("--write", "server", "--write", f"home/pycache/{owner.digest(*PRYING)}")
    answers = owner.session(flags, f"swap {swap} server/helper.py server/other.py", "plant")
    assert answers[0] == "done: no bytecode" and "failed" in answers[1]
    for flags in [[], ["--confine"]]:
        assert owner.session(flags, "import helper") == ["done: honest"]


@pytest.mark.release
@pytest.mark.parametrize("file", ["data/graph.jsonl", "beside-our-home.jsonl"])
def test_the_memory_server_keeps_its_graph(user, file):
    (user.folder / "data").mkdir()
    user.env |= WHOLE | {"MEMORY_FILE_PATH": str(user.folder / file)}
    entity = {"name": "Ada", "entityType": "person", "observations": []}
    calls = [call("create_entities", entities=[entity]), call("read_graph")]
    user.drive(user.wrapped(*MEMORY, flags=["--observe"]), calls)
    variables = issue_suggested(user)["--env"]
    assert "MEMORY_FILE_PATH" in variables and not set(variables) & set(WHOLE) and len(variables) < 10
    other = entity | {"name": "Grace"}
    calls[0] = call("create_entities", entities=[other])
    seen = user.drive(user.wrapped(*MEMORY, flags=CONFINED), calls)
    assert seen["results"][1]["structuredContent"]["entities"] == [entity, other] and user.verify()[0] == 0
    assert "--env MEMORY_FILE_PATH" in user.run(*user.wrapped(*MEMORY, flags=["--confine"])).stderr


@pytest.mark.release
def test_the_git_server_reads_without_write_access(user):
    repository = str(make_repository(user))
    command = [*GIT, "--repository", repository]
    calls = [call(tool, repo_path=repository) for tool in ["git_status", "git_diff_unstaged", "git_log"]]
    before = user.drive(user.wrapped(*command, flags=["--observe"]), calls)["results"]
    assert issue_suggested(user)["--write"] == [] and not any(result["isError"] for result in before)
    os.utime(f"{repository}/a")
    assert user.drive(user.wrapped(*command, flags=CONFINED), calls)["results"] == before
    assert user.verify()[0] == 0


@pytest.mark.release
def test_the_fetch_server_reaches_this_machine_only_if_it_is_named(user):
    (user.folder / "page.txt").write_text("local news")
    handler = partial(SimpleHTTPRequestHandler, directory=user.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{site.server_port}"
        for named in [[], ["--host", host]]:
            user.cli("grant", "issue", "--tool", "fetch", "--host", "*", *named, "--out", "server.grant")
            command = user.wrapped("mcp-server-fetch", "--allow-private-ips", flags=CONFINED)
            seen = user.drive(command, [call("fetch", url=f"http://{host}/page.txt")])
            assert ("local news" in json.dumps(seen["results"])) == bool(named), seen["results"]
        site.shutdown()
