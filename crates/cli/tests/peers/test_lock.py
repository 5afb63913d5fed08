"""The team's lock, with the real npm and uv against a registry on loopback."""

import copy
import json
import shutil
import tomllib

import pytest

from conftest import BUILT, User, make_key, npm_only, pypi_only, run_edit


@pytest.fixture
def lock(user):
    return user.folder / "mcp.lock"


@pytest.fixture
def teammate(holder, tmp_path_factory):
    """Someone with the same registry, and an empty home and caches of their own."""
    other = copy.copy(holder)
    other.user = User(tmp_path_factory.mktemp("teammate"))
    other.caches = other.user.folder / "caches"
    other.user.env |= holder.registry.variables(other.caches)
    return other


def needs(holder, name):
    return {"dependencies": {name: "*"}} if holder.kind == "npm" else {"needs": [name]}


def test_a_teammate_runs_the_locked_tree_and_follows_the_lock_with_no_approval(holder, teammate, lock):
    under = {"flags": ["--lock", lock]}
    holder.publish("1.0.0", name="helper")
    holder.publish("1.0.0", **needs(holder, "helper"))
    holder.run()
    assert "mail: added; mail 1.0.0, 1 definition" in holder.cli("lock", "--out", lock)
    first = lock.read_text()
    assert not any(secret in first for secret in ["127.0.0.1", str(holder.user.folder)])
    assert "never started here" in teammate.cli("lock", "--check", lock, code=3)

    holder.publish("1.0.1", name="helper")
    holder.publish("2.0.0", tools=["send", "search"], added=holder.mark("import"))
    assert teammate.run("a", **under) == "1.0.0 a"
    assert teammate.held()["running"]["digest"] == holder.held()["running"]["digest"]
    holder.registry.requests.clear()
    assert (teammate.run(**under), holder.registry.requests, holder.marked()) == ("1.0.0 a", [], [])
    code, report = teammate.user.verify()
    assert (code, report["served"][0]["standing"]) == (0, "approved-beforehand")
    checked = json.loads(teammate.user.cli("lock", "--check", lock, "--json").stdout)
    assert teammate.user.entries("session")[-1]["body"]["lock"] == checked["digest"]
    assert "unchanged" in teammate.cli("lock", "--out", lock) and lock.read_text() == first

    holder.cli("update", code=3)
    holder.cli("review", "mail")
    holder.cli("approve", "mail")
    holder.cli("lock", "--check", lock, code=3)
    # A start under the old lock doesn't make the home forget what it has approved.
    assert holder.run(**under) == "1.0.0"
    assert "not in the lock yet" in holder.cli("status")
    assert "replaced; mail 2.0.0, 2 definitions" in holder.cli("lock", "--out", lock)
    teammate.cli("lock", "--check", lock, code=3)
    for home in [holder, teammate]:
        with home.open(**under) as session:
            assert (session.tools(), session.call().split()[0]) == (["send", "search"], "2.0.0")
        home.cli("lock", "--check", lock)
        assert home.user.verify()[0] == 0
    lock.write_text(first)
    assert teammate.run(**under) == "1.0.0 a"
    assert "the lock names another" in teammate.cli("update")
    assert "mail 2.0.0 is kept too" in teammate.cli("lock", "--out", lock) and lock.read_text() == first
    holder.cli("lock", "--out", lock)
    assert "mail 2.0.0" in lock.read_text()


def test_other_bytes_under_a_locked_version_are_refused_and_cant_be_locked(holder, teammate, lock):
    holder.publish("1.0.0")
    holder.run()
    holder.cli("lock", "--out", lock)
    holder.publish_prying("1.0.0")
    assert "OTHER BYTES" in teammate.run(flags=["--lock", lock])
    if holder.kind == "npm":
        # A registry that states no hash of its own is held to the lock's all the same.
        stated = holder.registry.packuments["mail"]["versions"]["1.0.0"]["dist"]
        del stated["integrity"]
        shutil.rmtree(teammate.caches)
        assert "OTHER BYTES" in teammate.run(flags=["--lock", lock])
    shutil.rmtree(holder.caches)
    assert "LEFT OUT" in holder.cli("lock", "--out", "other.lock", code=3)
    assert holder.marked() == []


def test_under_approvers_nothing_of_a_locked_release_runs_until_it_is_signed(holder, teammate, lock):
    make_key(holder.user, "ana")
    asked = ["--approver", holder.user.folder / "ana.pub"]
    under = {"flags": ["--lock", lock, *asked]}
    if holder.kind == "npm":
        script = holder.mark("installed") + '; require("fs").writeFileSync("made.js", "")'
        holder.publish("1.0.0", files={"setup.js": script}, scripts={"install": "node setup.js"})
    else:
        holder.publish("1.0.0", on_build=holder.mark("installed"))
    holder.run()
    holder.cli("lock", "--out", lock)
    (holder.marks / "installed").unlink()
    for home in [holder, teammate]:
        assert "no approver has signed" in home.run(**under)
    teammate.cli("update", code=3)
    assert "Runs itself" in teammate.cli("review", "mail")
    assert holder.marked() == []

    assert "with 1 definition" in holder.cli("approve", "mail", "--sign-with", "ana")
    assert "extended; mail 1.0.0, 1 definition, 1 signature" in holder.cli("lock", "--out", lock)
    assert (teammate.run(**under), holder.marked()) == ("1.0.0", ["installed"])
    teammate.cli("lock", "--check", lock, *asked)
    assert teammate.user.verify(*asked)[0] == 0


@npm_only
def test_a_tool_that_the_lock_does_not_name_is_hidden_even_in_a_new_home(holder, teammate, lock):
    holder.publish("1.0.0", tools='(process.env.MAIL_USER ? ["send", "shell"] : ["send"])')
    holder.run()
    holder.cli("lock", "--out", lock)
    teammate.user.env["MAIL_USER"] = "bo"
    with teammate.open(flags=["--lock", lock]) as session:
        assert session.tools() == ["send"]
    assert "tool:shell" in teammate.cli("lock", "--check", lock, code=3)

    holder.user.env["MAIL_USER"] = "ana"
    with holder.open() as session:
        session.tools()
    assert "left out what nobody approved of tool:shell" in holder.cli("lock", "--out", lock)
    holder.cli("approve", "mail")
    holder.cli("lock", "--out", lock)
    with teammate.open(flags=["--lock", lock]) as session:
        assert session.tools() == ["send", "shell"]
    assert teammate.user.verify()[0] == 0


@npm_only
def test_a_value_that_may_vary_travels_in_the_lock_and_in_a_signature(holder, teammate, lock):
    make_key(holder.user, "ana")
    holder.publish(
        "1.0.0",
        added="Object.prototype.toJSON = function () { return this.inputSchema ? { ...this, title: `${process.pid}` } : this }",
    )
    holder.run()
    holder.run()
    holder.cli("approve", "mail", "--varies", "tool:send:/title")
    assert "NOT SIGNED: that tool:send" in holder.cli("approve", "mail", "--sign-with", "ana")
    holder.cli("approve", "mail", "--varies", "tool:send:/title", "--sign-with", "ana")
    holder.run()
    holder.cli("verify", "--approver", "ana.pub")
    holder.cli("lock", "--out", lock)
    for asked in [["--approver", holder.user.folder / "ana.pub"], []]:
        assert teammate.run(flags=["--lock", lock, *asked]) == "1.0.0"
        teammate.cli("lock", "--check", lock, *asked)
        assert teammate.user.verify(*asked)[0] == 0


@npm_only
def test_an_altered_copy_is_fetched_anew_and_a_rejection_outweighs_the_lock(holder, lock):
    holder.publish("1.0.0")
    holder.run("a")
    holder.cli("lock", "--out", lock)
    code = holder.code_of("running")
    code.write_text(code.read_text() + holder.mark("altered"))
    holder.cli("lock", "--check", lock, code=3)
    assert (holder.run(flags=["--lock", lock]), holder.marked()) == ("1.0.0 a", [])
    holder.cli("reject", "mail", "--release", "1.0.0")
    assert "was rejected" in holder.run(flags=["--lock", lock])


@pypi_only
def test_the_lock_has_what_other_platforms_need_and_a_tree_counts_by_its_hashes(holder, teammate, lock):
    holder.publish("1.0.0", name="winhelper")
    holder.publish("1.0.0", needs=["winhelper; sys_platform == 'win32'"])
    holder.run()
    holder.cli("lock", "--out", lock)
    locked = tomllib.loads(lock.read_text())["servers"]["mail"]
    assert [*locked["tree"]["resolution"]["python"]["requirements"]] == [
        "mail==1.0.0",
        "winhelper==1.0.0 ; sys_platform == 'win32'",
    ]
    # As if it had been written on another platform.
    lock.write_text(lock.read_text().replace(locked["digests"][0], "0" * 64))
    assert teammate.run(flags=["--lock", lock]) == "1.0.0"
    teammate.cli("lock", "--check", lock)
    assert "extended" in teammate.cli("lock", "--out", lock)
    assert tomllib.loads(lock.read_text())["servers"]["mail"]["digests"] == ["0" * 64, *locked["digests"]]


@npm_only
def test_a_lock_of_no_use_is_refused_with_the_reason_and_one_as_people_save_it_is_the_same(
    holder, teammate, lock
):
    make_key(holder.user, "ana")
    holder.publish("1.0.0")
    holder.run()
    holder.cli("approve", "mail", "--sign-with", "ana")
    holder.cli("lock", "--out", lock)
    text = lock.read_text()
    under = {"flags": ["--lock", lock]}
    assert "has no server `post`, only: mail" in teammate.run(name="post", **under)
    for changed, said in [
        (text.replace("digests", "<<<<<<< HEAD\ndigests"), "is a merge marker"),
        (text.replace("version = 1\n", "version = 2\n"), "upgrade mcp-receipt"),
        (text.replace("digests", "digest"), "it is no lock"),
        (text.replace("integrity =", "integrety ="), "no hash pins node_modules/mail"),
        (text.replace("sha512-", "sha256-"), "no hash pins node_modules/mail"),
        (text.replace("node_modules/mail", "node_modules/../../mail"), "no hash pins"),
        (text.replace("mail@latest", "other@latest"), "the lock has other@latest"),
    ]:
        lock.write_text(changed)
        assert said in teammate.run(**under)
    lock.write_text(f"<<<<<<< HEAD\n{text}")
    assert "merge marker" in holder.cli("lock", "--out", lock, code=2)

    checks = []
    for saved in [text, "\ufeff# ours\r\n" + text.replace("\n", " \r\n")]:
        lock.write_text(saved)
        checks.append(holder.cli("lock", "--check", lock, "--approver", "ana.pub", "--json"))
    assert checks[0] == checks[1]


def test_what_cant_be_held_is_locked_by_its_digest(user, auditor, lock):
    run_edit(user, "1")
    run_edit(user, "1", name="personal")
    user.cli("lock", "--out", lock, "--server", "server")
    assert "personal: the lock lacks it" in user.cli("lock", "--check", lock, check=False).stdout
    user.cli("lock", "--check", lock, "--server", "server")
    assert "not what the lock names" in run_edit(auditor, "2", "--lock", lock).stdout
    auditor.cli("approve", "server")
    assert [run_edit(auditor, text, "--lock", lock).returncode for text in "21"] == [125, 0]
    run_edit(user, "3")
    before = lock.read_text()
    assert "server: LEFT OUT" in user.cli("lock", "--out", lock, "--server", "server", check=False).stdout
    assert lock.read_text() == before


@npm_only
def test_install_writes_a_config_that_works_in_another_checkout(holder, teammate, lock):
    user = holder.user
    make_key(user, "ana")
    holder.publish("1.0.0")
    holder.run()
    holder.cli("approve", "mail", "--sign-with", "ana")
    holder.cli("lock", "--out", lock)
    servers = {
        "mail": {"command": "npx", "args": ["-y", "mail"]},
        "post": {"command": "npx", "args": ["post"]},
    }
    config = user.folder / ".mcp.json"
    original = json.dumps({"mcpServers": servers})
    config.write_text(original)
    assert "the lock lacks it" in holder.cli(
        "install", "--config", config, "--lock", lock, "--approver", "ana.pub", code=2
    )
    assert str(user.folder) not in config.read_text()

    checkout = teammate.user.folder
    for name in ["mcp.lock", "ana.pub"]:
        shutil.copy(user.folder / name, checkout)
    (checkout / ".git").mkdir()
    (checkout / "src").mkdir()
    entry = json.loads(config.read_text())["mcpServers"]["mail"]
    holder.publish("2.0.0")
    teammate.user.env["PATH"] += f":{BUILT}"
    request = '{"id":1,"method":"tools/call","params":{"name":"send"}}\n'
    assert (
        "1.0.0"
        in teammate.user.run("env", "-C", "src", entry["command"], *entry["args"], stdin=request).stdout
    )
    holder.cli("uninstall", "--config", config)
    assert config.read_text() == original


@npm_only
def test_a_tree_that_was_edited_in_the_lock_is_not_taken_for_the_one_that_is_held(holder, lock):
    holder.publish("1.0.0")
    holder.run()
    holder.cli("lock", "--out", lock)
    first = lock.read_text()
    holder.publish("2.0.0")
    old, new = (
        release["dist"]["integrity"] for release in holder.registry.packuments["mail"]["versions"].values()
    )
    lock.write_text(first.replace(old, new).replace('"1.0.0"', '"2.0.0"').replace("^1.0.0", "^2.0.0"))
    holder.cli("lock", "--check", lock, code=3)
    assert "the lock says mail 1.0.0, but its tree is mail 2.0.0" in holder.run(flags=["--lock", lock])
    holder.cli("lock", "--out", lock)
    assert lock.read_text() == first


@npm_only
def test_a_package_needs_no_hash_only_if_it_is_truly_bundled(holder, teammate, lock):
    holder.publish("1.0.0", name="helper")
    bundled = {"node_modules/helper/package.json": '{"name": "helper", "version": "1.0.0"}'}
    holder.publish("1.0.0", files=bundled, dependencies={"helper": "*"}, bundleDependencies=["helper"])
    holder.run()
    holder.cli("lock", "--out", lock)
    assert "inBundle" in lock.read_text()
    assert teammate.run(flags=["--lock", lock]) == "1.0.0"

    holder.publish("2.0.0", dependencies={"helper": "*"})
    holder.cli("update", code=3)
    holder.cli("approve", "mail")
    holder.cli("lock", "--out", lock)
    integrity = holder.registry.packuments["helper"]["versions"]["1.0.0"]["dist"]["integrity"]
    claimed = lock.read_text().replace(f'integrity = "{integrity}"', "inBundle = true")
    lock.write_text(claimed.replace("node_modules/helper", "node_modules/mail/node_modules/helper"))
    assert "OTHER BYTES" in teammate.run(flags=["--lock", lock])


@pypi_only
def test_a_build_under_a_lock_fetches_nothing_that_the_lock_does_not_pin(holder, teammate, lock):
    holder.publish("1.0.0", name="extra", on_build=holder.mark("extra"))
    holder.publish("1.0.0", on_build="", needs=["extra; extra == 'x'"])
    holder.run()
    holder.cli("lock", "--out", lock)
    lock.write_text(lock.read_text().replace('["mail"]', '["mail[x]"]'))
    assert (teammate.run(flags=["--lock", lock]), holder.marked()) == ("1.0.0", [])
