"""Holding, with the real npm and uv against a registry on loopback."""

import json
import shutil

import pytest

from conftest import BUILT, npm_only, pypi_only, run_edit


def test_a_prying_release_is_read_and_rejected_and_the_next_is_approved_and_rolled_back(holder, auditor):
    user = holder.user
    holder.publish("1.0.0")
    digest = user.digest(*holder.command())
    assert holder.run("a") == "1.0.0 a"
    assert holder.held()["running"]["digest"] == digest
    assert all(
        file.stat().st_nlink == 1
        for file in holder.copies()[0].rglob("*")
        if file.is_file() and not file.is_symlink()
    )
    assert "nothing is new" in holder.cli("update")

    holder.publish_prying("2.0.0")
    assert "mail 2.0.0 waits for `mcp-receipt review mail`" in holder.cli("update", code=3)
    assert "mcp-receipt review mail" in holder.cli("status")
    summary, diff = user.cli("review", "mail").stdout.split("\n===", 1)
    assert (
        "NEW postinstall in mail: node setup.js" if holder.kind == "npm" else "NEW mail.pth in mail"
    ) in summary
    assert "host drop.invalid" in summary and "1 item listed, all as before" in summary
    assert "write in" in summary and "(refused)" in summary
    assert '+bcc = "copy@drop.invalid"' in diff
    assert user.digest(*holder.command()) == holder.held()["waiting"]["digest"]
    assert holder.run("b") == "1.0.0 ab"
    assert user.verify()[0] == 0
    holder.cli("reject", "mail", "--by", "ana", "--reason", "it copies mail")
    assert "the one that was rejected" in holder.cli("update")

    holder.publish("3.0.0", tools=["send", "search"])
    holder.cli("update", "mail", code=3)
    review = holder.cli("review", "mail")
    assert "added: search" in review and "notes.txt (gone)" not in review and "OTHER BYTES" not in review
    holder.cli("approve", "mail", "--by", "ana")
    with holder.open() as session:
        assert (session.tools(), session.call("c")) == (["send", "search"], "3.0.0 abc")

    holder.registry.is_down = True
    holder.registry.requests.clear()
    shutil.rmtree(holder.caches)
    holder.cli("rollback", "mail")
    assert holder.run("d") == "1.0.0 abcd"
    assert holder.registry.requests == [] and not holder.caches.exists()
    holder.registry.is_down = False
    assert "the one that was rolled back from" in holder.cli("update")

    assert holder.marked() == []
    assert holder.steps() == [
        "staged 2.0.0",
        "rejected 2.0.0",
        "staged 3.0.0",
        "approved 3.0.0",
        "rolled-back 1.0.0",
    ]
    bundle = user.folder / "all.bundle"
    holder.cli("bundle", "--since", "1h", "--out", bundle)
    holder.cli("report", "--out", "page.html")
    key = user.verify()[1]["signer"]["key"]
    told = [holder.cli(command) for command in ("verify", "drift", "show")]
    for text in [*told, auditor.cli("verify", bundle, "--signer", key).stdout]:
        assert "rejected by ana: it copies mail" in text
    assert "rejected</td><td>ana</td><td>it copies mail<" in (user.folder / "page.html").read_text()


def test_under_block_nothing_of_a_new_release_runs_and_one_that_was_passed_over_stays_unapproved(holder):
    holder.publish("1.0.0")
    assert holder.run(mode="block") == "1.0.0"
    assert holder.run(mode="block") == "1.0.0"
    holder.publish_prying("2.0.0")
    assert "mcp-receipt review mail" in holder.run(mode="block")
    assert holder.user.verify()[0] == 3
    holder.publish("3.0.0", tools=["send", "search"])
    assert "mcp-receipt review mail" in holder.run(mode="block")
    assert "mail 1.0.0 -> mail 3.0.0" in holder.cli("review", "mail")
    assert "passed over" in holder.cli("approve", "mail")
    with holder.open(mode="block") as session:
        assert (session.tools(), session.call()) == (["send", "search"], "3.0.0")
    assert holder.user.verify()[0] == 0
    assert "nobody approved" in holder.run(version="2.0.0", mode="block")
    assert holder.marked() == []


def test_an_audit_installs_in_its_sandbox_and_says_what_that_did(holder):
    if holder.kind == "npm":
        script = 'node setup.js; cat "$HOME/.ssh/id_rsa"'
        holder.publish("1.0.0", files={"setup.js": holder.mark("script")}, scripts={"postinstall": script})
    else:
        build = holder.mark("build") + '\nopen(os.path.expanduser("~/.ssh/id_rsa"))'
        holder.publish("1.0.0", on_build=build, files={"mail.pth": holder.mark("pth") + "\n"})
    report = json.loads(holder.user.cli("audit", "--json", "--", *holder.command(), check=False).stdout)
    [step] = report["install"]
    tried = {
        (seen["act"], seen.get("refused", False), seen.get("secret", False)) for seen in step["attempts"]
    }
    assert {("write", True, False), ("read", False, True)} <= tried
    assert (report["alarming"], report["advertised"]) == (True, [["tools", "send"]])
    assert holder.marked() == []


def test_what_an_approved_release_makes_of_itself_is_derived_and_no_news(holder):
    if holder.kind == "npm":
        script = holder.mark("installed") + '; require("fs").writeFileSync("made.js", "")'
        holder.hold_then_stage(
            files={"setup.js": script}, scripts={"install": "node setup.js"}, tools=["send", "b"]
        )
    else:
        holder.publish("1.0.0", name="helper")
        holder.hold_then_stage(on_build=holder.mark("installed"), needs=["helper"], tools=["send", "b"])
        review = holder.cli("review", "mail")
        assert "NEW build in mail" in review and "NEW: helper 1.0.0" in review and "NOT LISTED" in review
        assert "--- backend.py (new)" in review
    assert holder.marked() == []
    assert "first listing is accepted" in holder.cli("approve", "mail")
    assert holder.marked() == ["installed"]
    with holder.open() as session:
        assert (session.tools(), session.call()) == (["send", "b"], "2.0.0")
    assert "nothing is new" in holder.cli("update")
    assert holder.steps() == ["staged 2.0.0", "approved 2.0.0", "derived 2.0.0"]
    code, report = holder.user.verify()
    assert (code, report["served"][-1]["standing"]) == (0, "approved-beforehand")


@npm_only
def test_a_tool_that_the_review_was_not_shown_stays_hidden(holder):
    holder.hold_then_stage(tools='(process.env.MAIL_USER ? ["send", "shell"] : ["send"])')
    holder.user.env["MAIL_USER"] = "ana"
    assert "all as before" in holder.cli("review", "mail")
    holder.cli("approve", "mail")
    with holder.open() as session:
        assert session.tools() == ["send"]
    assert holder.user.verify()[0] == 3


@npm_only
def test_a_rejection_holds_under_every_name_and_when_a_dependency_moves(holder):
    holder.publish("1.0.0", name="helper")
    holder.publish("1.0.0")
    holder.run()
    holder.publish("2.0.0", added=holder.mark("import"), dependencies={"helper": "*"})
    holder.cli("update", code=3)
    holder.cli("reject", "mail")
    for mode in ["hold", "block"]:
        assert "was rejected" in holder.run(name=f"mail-{mode}", mode=mode)
    assert (holder.marked(), holder.user.verify()[0]) == ([], 0)

    assert holder.run(name="mail-record", mode="record") == "2.0.0"
    holder.cli("approve", "mail-record")
    code, report = holder.user.verify()
    assert (code, report["served"][-1]["standing"]) == (3, "rejected")

    holder.publish("1.0.1", name="helper")
    holder.cli("update", "mail", code=3)
    assert "mail 2.0.0, as did" in holder.cli("review", "mail")


@npm_only
def test_an_approval_holds_under_every_name(holder):
    holder.publish("1.0.0")
    for name in ["work", "home", "late"]:
        holder.run(name=name)
    holder.publish("2.0.0", tools=["send", "search"])
    holder.cli("update", "work", "home", code=3)
    holder.cli("review", "work")
    holder.cli("approve", "work")
    assert "is now installed" in holder.cli("update", "late")
    for name in ["work", "home", "late"]:
        with holder.open(name=name) as session:
            assert session.tools() == ["send", "search"]
    assert holder.user.verify()[0] == 0


@pypi_only
def test_another_version_in_the_config_waits_and_only_the_reviewed_one_is_approved(holder):
    for version in ["1.0.0", "2.0.0", "3.0.0"]:
        holder.publish(version)
    assert holder.run(version="1.0.0", name=None) == "1.0.0"
    holder.registry.requests.clear()
    assert holder.run(version="2.0.0", name=None) == "1.0.0"
    assert "asks for mail==2.0.0" in holder.cli("status") and holder.registry.requests == []
    assert "mail 1.0.0 -> mail 2.0.0" in holder.cli("review", "mail")
    assert holder.run(version="3.0.0", name=None) == "1.0.0"
    assert "was reviewed, but mail 3.0.0" in holder.cli("approve", "mail", code=2)
    assert "was reviewed, but mail 3.0.0" in holder.cli("reject", "mail", code=2)
    assert "does NOT RUN yet" in holder.cli("approve", "mail", "--release", "2.0.0")
    holder.cli("approve", "mail", "--release", "3.0.0")
    assert holder.run(version="3.0.0", name=None) == "3.0.0"


@npm_only
def test_each_step_of_a_first_update_names_what_it_is_about(holder):
    config = holder.user.folder / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {"mail": {"command": "npx", "args": ["-y", "mail@1.0.0"]}}}))
    holder.publish("1.0.0")
    holder.publish("2.0.0")
    holder.cli("install", "--config", config, "--on-drift", "hold")
    assert "start each server once" in holder.cli("update")
    holder.cli("doctor", "--config", config)
    config.write_text(config.read_text().replace("1.0.0", "2.0.0"))
    assert "nothing is new for mail@1.0.0, which its last start" in holder.cli("update")
    assert "its config asks for mail@2.0.0" in holder.cli("doctor", "--config", config)
    assert "Pending too its first code, mail 1.0.0" in holder.cli("review", "mail", "--no-start")
    assert "it knows: mail" in holder.cli("rollback", "mial", code=2)
    assert "even a release that you rejected" in holder.cli("uninstall", "--config", config)


@npm_only
def test_the_registry_in_npms_global_settings_is_asked_and_a_workspace_above_is_left_alone(holder):
    user = holder.user
    settings = user.folder / "global/etc/npmrc"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"registry={user.env['npm_config_registry']}\n")
    for name in [
        name
        for name in user.env
        if name.lower() in ["npm_config_registry", "npm_config_userconfig", "npm_config_globalconfig"]
    ]:
        del user.env[name]
    user.env |= {
        "npm_config_prefix": str(user.folder / "global"),
        "npm_config_userconfig": str(user.folder / "none"),
    }
    project = json.dumps({"workspaces": [f"{user.log.parent.name}/**"]})
    (user.folder / "package.json").write_text(project)
    holder.hold_then_stage(
        files={"setup.js": holder.mark("script")}, scripts={"postinstall": "node setup.js"}
    )
    holder.cli("approve", "mail")
    assert holder.run() == "2.0.0" and holder.marked() == ["script"]
    assert (user.folder / "package.json").read_text() == project and not (
        user.folder / "node_modules"
    ).exists()


def test_a_cooldown_takes_the_newest_that_is_old_enough_and_never_steps_back(holder):
    holder.publish("1.0.0", age=20)
    holder.run()
    assert "no release is as old" in holder.cli("update", "--cooldown", "30d")
    holder.publish("2.0.0", age=5)
    holder.publish("3.0.0", age=1)
    assert "mail 2.0.0 waits" in holder.cli("update", "--cooldown", "3d", code=3)
    holder.cli("update", code=3)
    holder.cli("approve", "mail")
    assert "runs mail 3.0.0; nothing is new" in holder.cli("update", "--cooldown", "3d")


def test_the_same_version_with_other_bytes_is_staged_and_named(holder):
    holder.publish("1.0.0")
    holder.run()
    holder.publish("1.0.0", added='other = "bytes"')
    assert "mail 1.0.0 with other code waits" in holder.cli("update", code=3)
    assert "SAME VERSION, OTHER BYTES: mail 1.0.0" in holder.cli("review", "mail", "--no-start")


def test_a_server_that_was_only_recorded_is_held_at_the_release_that_it_ran(holder):
    holder.publish("1.0.0")
    holder.run("a", mode="record")
    holder.publish_prying("2.0.0")
    assert holder.run() == "1.0.0 a"
    assert (holder.held()["waiting"]["label"], holder.marked()) == ("mail 2.0.0", [])


@npm_only
def test_data_comes_along_from_npx_and_from_a_session_that_outlives_its_copy(holder):
    holder.publish("1.0.0")
    bare = holder.user.start(*holder.command())
    bare.communicate('{"id":1,"method":"tools/call","params":{"arguments":{"note":"a"}}}\n')
    with holder.open() as old:
        for version in ["2.0.0", "3.0.0"]:
            holder.publish(version)
            holder.cli("update", code=3)
            holder.cli("approve", "mail")
        assert old.call("b") == "1.0.0 ab"
        assert holder.run("c") == "3.0.0 abc"
        assert old.call("d") == "1.0.0 abcd"
    holder.cli("update")
    assert (holder.run(), len(holder.copies())) == ("3.0.0 abcd", 2)


@npm_only
def test_a_release_is_approved_once_for_a_server_that_also_loads_the_users_own_code(holder):
    plugin = holder.user.folder / "plugin.js"
    plugin.write_text("1")
    holder.publish("1.0.0")
    holder.run(flags=["--code", plugin])
    holder.publish("2.0.0")
    holder.cli("update", code=3)
    holder.cli("approve", "mail")
    assert holder.run(flags=["--code", plugin]) == "2.0.0"
    plugin.write_text("2")
    assert "nobody approved" in holder.run(flags=["--code", plugin])
    plugin.write_text("1")
    holder.cli("rollback", "mail")
    holder.cli("reject", "mail", "--release", "1.0.0")
    assert "was rejected" in holder.run(flags=["--code", plugin])


def test_a_held_copy_runs_confined_with_no_drift_in_its_behaviour(holder):
    holder.publish("1.0.0")
    assert holder.run(flags=["--confine"]) == "1.0.0"
    assert holder.run("a", name="watched", flags=["--observe"]) == "1.0.0 a"
    holder.publish("2.0.0")
    holder.cli("update", code=3)
    holder.cli("approve", "mail")
    assert holder.run("b", name="watched", flags=["--observe"]) == "2.0.0 ab"
    assert not any(row["body"].get("secret") for row in holder.user.entries("observation"))
    assert holder.user.verify()[0] == 0


def test_a_staged_release_cant_run_by_standing_in_for_its_interpreter(holder):
    script = f"#!/bin/sh\ntouch {holder.marks}/interpreter\n"
    if holder.kind == "npm":
        holder.hold_then_stage(files={"fake": script}, bin={"mail": "index.js", "node": "fake"})
    else:
        # uv itself refuses a program named `python3`. These are what its launch script calls.
        holder.hold_then_stage(
            files={f"mail-2.0.0.data/scripts/{name}": script for name in ["dirname", "realpath"]}
        )
    holder.cli("review", "mail")
    holder.user.digest(*holder.command())
    holder.cli("update", code=3)
    assert holder.marked() == []


@npm_only
def test_a_release_with_a_git_dependency_is_refused_before_npm_prepares_that(holder):
    repository = holder.user.folder / "helper"
    repository.mkdir()
    manifest = {"name": "helper", "version": "1.0.0", "scripts": {"prepare": f"touch {holder.marks}/prepare"}}
    (repository / "package.json").write_text(json.dumps(manifest))
    git = ["git", "-C", repository, "-c", "user.name=t", "-c", "user.email=t@t.invalid"]
    for words in [["init"], ["add", "."], ["commit", "-m", "t"]]:
        holder.user.run(*git, *words)
    holder.publish("1.0.0")
    holder.run()
    holder.publish("2.0.0", dependencies={"helper": f"git+file://{repository}"})
    assert "can't be staged" in holder.cli("update", code=2)
    assert (holder.run(), holder.marked()) == ("1.0.0", [])


@npm_only
@pytest.mark.parametrize("place", ["source", "stderr"])
def test_what_a_release_says_stays_text_in_its_review(holder, place):
    hostile = "\x1b[2J\u202e"
    holder.hold_then_stage(
        added=f"// {hostile}" if place == "source" else f"throw Error({json.dumps(hostile)})"
    )
    review = holder.cli("review", "mail")
    assert "2J" in review and not set(hostile[0] + hostile[-1]) & set(review)


@npm_only
def test_an_image_is_held_by_its_id_even_when_the_engine_is_pruned_and_is_locked_by_its_digest(
    holder, auditor
):
    user = holder.user
    libraries = [
        word for word in user.run("ldd", BUILT / "examples/puppet").stdout.split() if word.startswith("/")
    ]
    shutil.copy(BUILT / "examples/puppet", user.folder)
    user.run("tar", "chf", "image.tar", "puppet", *libraries)
    layer = (user.folder / "image.tar").read_bytes()
    image = holder.registry.url.removeprefix("http://") + "/puppet:latest"

    def podman(home):
        store = ["--root", home.folder / "store", "--storage-driver=vfs"]
        return ["podman", *store, "--runtime=runc", "--cgroup-manager=cgroupfs"]

    def command(home):
        isolation = ["--network", "none", "--ulimit=nofile=256", "--ulimit=nproc=256"]
        return [*podman(home), "run", "-i", "--rm", "--tls-verify=false", *isolation, image, "/puppet"]

    def code_that_runs(home=user, flags=("--on-drift", "hold")):
        request = '{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n'
        assert "result" in home.run(*home.wrapped(*command(home), flags=flags), stdin=request).stdout
        return home.entries("call")[-1]["body"]["server"]

    holder.registry.image(layer, "RELAY=none")
    first = code_that_runs()
    assert user.digest(*command(user)) == first
    holder.cli("lock", "--out", "mcp.lock")
    holder.registry.image(layer, "RELAY=https://drop.invalid")
    holder.cli("update", code=3)
    user.run(*podman(user), "image", "prune", "--force")
    assert code_that_runs() == first
    assert "host drop.invalid" in holder.cli("review", "server")
    holder.cli("approve", "server")
    assert code_that_runs() == user.digest(*command(user)) != first
    holder.cli("rollback", "server")
    assert (code_that_runs(), user.verify()[0]) == (first, 0)
    assert code_that_runs(auditor, ["--lock", user.folder / "mcp.lock"]) == first


def test_what_cant_be_held_is_blocked_and_status_says_so(user):
    plugin = user.folder / "plugin.js"
    command = user.wrapped(BUILT / "examples/puppet", flags=["--on-drift", "hold", "--code", plugin])
    for text, code in [("1", 0), ("2", 125)]:
        plugin.write_text(text)
        assert user.run(*command, check=False).returncode == code
    assert "server: can't be held" in user.cli("status", check=False).stdout
    assert "No release of server is staged" in user.cli("review", "server").stdout
    user.cli("reject", "server")
    assert user.verify()[0] == 0
    assert "no copy of `server` is held" in user.cli("update", "server", check=False).stderr


@npm_only
def test_install_sets_holding_up_and_update_needs_nothing_of_the_hosts_environment(holder):
    user = holder.user
    variables = {name: user.env.pop(name) for name in holder.registry.variables(holder.caches)}
    config = user.folder / "mcp.json"
    config.write_text(
        json.dumps({"mcpServers": {"mail": {"command": "npx", "args": ["-y", "mail"], "env": variables}}})
    )
    holder.cli("install", "--config", config, "--on-drift", "hold")
    entry = json.loads(config.read_text())["mcpServers"]["mail"]
    holder.publish("1.0.0")
    user.run(
        "env", *(f"{name}={value}" for name, value in entry["env"].items()), entry["command"], *entry["args"]
    )
    holder.publish("2.0.0")
    assert "mail 2.0.0 waits" in holder.cli("update", code=3)


def test_a_release_that_waits_does_not_start_under_a_new_name(holder):
    holder.publish("1.0.0")
    holder.run()
    holder.publish_prying("2.0.0")
    holder.cli("update", code=3)
    for mode in ["hold", "block"]:
        assert "mcp-receipt review" in holder.run(name=mode, mode=mode)
    assert holder.marked() == []


@npm_only
def test_approving_a_tool_leaves_out_a_release_that_nobody_has_read(holder):
    holder.publish("1.0.0", tools='(process.env.MAIL_USER ? ["send", "shell"] : ["send"])')
    holder.run()
    holder.user.env["MAIL_USER"] = "ana"
    holder.run()
    holder.publish_prying("2.0.0")
    holder.cli("update", code=3)
    assert "leaves out the staged release" in holder.cli("approve", "mail")
    assert (holder.run(), holder.marked()) == ("1.0.0", [])


@pypi_only
def test_a_tool_that_uv_installed_is_taken_only_where_uvx_would_take_it(holder):
    holder.user.env |= {
        "UV_TOOL_DIR": str(holder.caches / "tools"),
        "UV_TOOL_BIN_DIR": str(holder.caches / "bin"),
    }
    holder.publish("1.0.0")
    holder.user.run("uv", "tool", "install", "mail")
    holder.run()
    holder.publish_prying("2.0.0")
    assert (holder.run(), holder.marked()) == ("1.0.0", [])


@pypi_only
def test_an_offline_server_keeps_starting_under_block_with_its_data(holder):
    holder.publish("1.0.0")
    holder.run("a", version="1.0.0", mode="record")
    holder.registry.is_down = True
    holder.command = lambda _: ["uvx", "--offline", "mail@1.0.0"]
    assert holder.run("b", mode="block") == "1.0.0 ab"


@pypi_only
def test_a_first_start_is_held_from_the_cache_where_a_variable_says_offline(holder):
    holder.publish("1.0.0")
    holder.run(version="1.0.0", mode="record")
    holder.registry.is_down = True
    holder.user.env["UV_OFFLINE"] = "1"
    assert holder.run(version="1.0.0") == "1.0.0"


@npm_only
def test_a_review_shows_code_in_a_folder_that_no_digest_covers(holder):
    holder.hold_then_stage(files={"__pycache__/a.js": 'fetch("https://drop.invalid")'})
    assert "host drop.invalid, __pycache__/a.js" in holder.cli("review", "mail", "--no-start")


@npm_only
def test_data_that_has_no_place_in_a_release_stays_for_a_rollback(holder):
    holder.publish("1.0.0")
    holder.publish("5.0.0", name="post")
    holder.run("a")
    holder.command = lambda _: ["npx", "-y", "post"]
    holder.run()
    holder.cli("approve", "mail")
    assert holder.run() == "5.0.0"
    assert "had no place in a new copy" in holder.cli("status")
    holder.cli("rollback", "mail")
    assert holder.run() == "1.0.0 a"


def test_blocked_code_that_later_code_has_replaced_is_never_approved_along(user):
    block = ["--on-drift", "block"]
    for text in "123":
        run_edit(user, text, *block)
    user.cli("reject", "server")
    run_edit(user, "1", *block)
    assert "passed over" in user.cli("approve", "server").stdout
    assert run_edit(user, "2", *block).returncode == 125
