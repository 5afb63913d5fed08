"""Whatever fails, the approved copy stays whole, and no other code runs."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from conftest import npm_only


def with_install_step(holder, code):
    """The fields of a release that runs `code` when it is installed."""
    if holder.kind == "npm":
        return {"files": {"setup.js": code}, "scripts": {"postinstall": "node setup.js"}}
    return {"on_build": code}


def test_a_registry_that_is_down_or_slow_is_named_and_stops_no_start(holder):
    holder.publish("1.0.0")
    holder.run()
    holder.cli("update")
    holder.registry.is_down = True
    said = holder.cli("update", code=2)
    assert "mail was not updated, and runs as before" in said and "503" in said
    assert holder.run(mode="block") == "1.0.0"
    holder.registry.is_down = False
    holder.registry.delay = 100
    assert holder.run() == "1.0.0"
    if holder.kind == "npm":
        assert "down or slow" in holder.cli("update", "--timeout", "1s", code=2)
    assert len(holder.copies()) == 1


def test_an_altered_copy_never_runs_and_update_fetches_it_anew(holder):
    holder.hold_then_stage()
    holder.run("a")
    code = holder.code_of("running")
    code.write_text(code.read_text() + holder.mark("altered"))
    assert "`mcp-receipt update mail` fetches that anew" in holder.run()
    assert "was fetched anew" in holder.cli("update", code=3)
    assert (holder.run(), holder.user.verify()[0]) == ("1.0.0 a", 3)
    [aside] = holder.user.log.parent.glob(f"held/*.displaced/**/{code.name}")
    assert "altered" in aside.read_text()

    code = holder.code_of("waiting")
    code.with_name("extra.txt").write_text("not even code")
    for command in ["review", "approve"]:
        assert "mail 2.0.0 was altered" in holder.cli(command, "mail", code=2)
    holder.cli("update", code=3)
    assert "passed over" in holder.cli("approve", "mail")
    assert (holder.run(), holder.user.verify()[0]) == ("2.0.0 a", 0)

    code = holder.code_of("previous")
    code.write_text(code.read_text() + holder.mark("altered"))
    assert "mail 1.0.0 was altered" in holder.cli("rollback", "mail", code=2)
    assert (holder.run(), holder.marked()) == ("2.0.0 a", [])


def test_a_planted_interpreter_never_runs_and_a_deleted_copy_is_fetched_anew(holder):
    holder.hold_then_stage()
    tree = holder.held()["running"]["folder"]
    planted = f"{tree}/node_modules/.bin/node" if holder.kind == "npm" else f"{tree}/bin/python"
    if os.path.lexists(planted):
        os.unlink(planted)
    with open(planted, "w", opener=lambda path, flags: os.open(path, flags, 0o755)) as file:
        file.write(f"#!/bin/sh\ntouch {holder.marks}/planted\n")
    assert "mail 1.0.0 was altered" in holder.run()
    shutil.rmtree(os.path.dirname(tree))
    assert (holder.run(), holder.marked()) == ("1.0.0", [])


def test_an_install_that_fails_leaves_the_copy_running_and_can_be_tried_again(holder):
    allowed = holder.user.folder / "allowed"
    check = f'require("fs").statSync("{allowed}")' if holder.kind == "npm" else f'open("{allowed}")'
    holder.hold_then_stage(**with_install_step(holder, check))
    assert "is approved, but was not installed" in holder.cli("approve", "mail", code=2)
    assert "not installed yet: mcp-receipt approve mail" in holder.cli("status")
    assert holder.run() == "1.0.0"
    allowed.touch()
    holder.cli("approve", "mail")
    assert holder.run() == "2.0.0"


def test_two_first_starts_and_two_updates_at_once_make_one_copy_each(holder):
    user = holder.user
    holder.publish("1.0.0")
    wrapped = user.wrapped(*holder.command(), name="mail", flags=["--on-drift", "hold"])
    for command, code in [(wrapped, 0), ([user.binary, "update"], 3)]:
        both = [user.start(*command) for _ in range(2)]
        said = [process.communicate() for process in both]
        assert [process.returncode for process in both] == [code, code], said
        holder.publish("2.0.0")
    assert (holder.steps(), len(holder.copies())) == (["staged 2.0.0"], 2)


@npm_only
def test_a_full_disk_is_named_and_leaves_nothing_behind(holder):
    user = holder.user
    home = user.log.parent
    home.mkdir()
    holder.publish("1.0.0")
    holder.run("a")
    holder.publish("2.0.0", files={"big.bin": random.Random(1).randbytes(3 << 20)})
    on_a_small_disk = f"""
        cp -a {home}/held {user.folder}/kept && mount -t tmpfs -o size=1m tmpfs {home}/held
        cp -a {user.folder}/kept/. {home}/held
        {user.binary} update; echo exit $?; ls -d {home}/held/copies/*/ | wc -l
        echo '{{"id":1,"method":"tools/call","params":{{"name":"send"}}}}' | "$@"
    """
    wrapped = user.wrapped(*holder.command(), name="mail", flags=["--on-drift", "hold"])
    done = user.run("unshare", "--map-root-user", "--mount", "sh", "-c", on_a_small_disk, "sh", *wrapped)
    assert "no space left" in done.stderr.lower()
    assert done.stdout.startswith("exit 2\n1\n") and "1.0.0 a" in done.stdout


@pytest.mark.release
def test_a_kill_at_any_moment_leaves_an_approved_copy_and_its_data(holder):
    user = holder.user
    chance = random.Random(7)
    holder.publish("1.0.0")
    holder.run("a")

    def killed(*arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([user.binary, *arguments], env=user.env, start_new_session=True, **quiet)
        time.sleep(chance.expovariate(1 / (0.03 if arguments[0] == "rollback" else 0.7)))
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    for major in range(2, 12):
        old, new = f"{major - 1}.0.0 a", f"{major}.0.0 a"
        holder.publish(f"{major}.0.0", **with_install_step(holder, holder.mark(f"{major}")))
        killed("update")
        assert holder.run() == old
        holder.cli("update", code=3)
        assert f"{major}" not in holder.marked()
        killed("approve", "mail")
        assert holder.run() in (old, new)
        holder.cli("approve", "mail")
        killed("rollback", "mail")
        assert holder.run() in (old, new)
        holder.cli("approve", "mail", "--release", f"{major}.0.0")
        assert holder.run() == new
    holder.cli("update")
    assert (len(holder.copies()), user.verify()[0]) == (2, 0)
