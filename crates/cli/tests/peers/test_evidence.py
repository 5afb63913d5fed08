"""An auditor's files, from a real server's sessions, and what other programs make of ours."""

import json
import shutil
import sys
from datetime import UTC, datetime

import jsonschema
import ocsf_json_schema
import pytest

from conftest import NODE_BIN, call

HOSTILE = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(2)>",
    '"><svg onload=alert(3)><!--',
    "\x1b[2J\u202e=1+1",
]
SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("odd", version={names!r}[0])
for name in {names!r}:
    server.add_tool(lambda: "done", name=name, description=f"{release}: {{name}}")
server.run()
"""


def now():
    return datetime.now(UTC).isoformat()


def test_the_auditors_two_questions_are_answered_from_a_bundle(user, auditor):
    plugins, note = user.folder / "plugins", user.folder / "note.txt"
    plugins.mkdir()
    flags = ["--keep-payloads", "--code", plugins]
    server = user.wrapped(NODE_BIN / "mcp-server-filesystem", user.folder, name="files", flags=flags)

    def session(text):
        user.drive(server, [call("write_file", path=str(note), content=text)])
        return user.entries("call")[-1]

    approved = session("before")["body"]["server"]
    user.cli("approve", "files")
    since = now()
    session("usual")
    middle = now()
    (plugins / "extra.js").write_text("changed")
    odd = session("pay 900 €")
    until = now()
    session("after")

    user.cli("bundle", "--since", since, "--until", until, "--disclose", "--out", "march.bundle")
    shutil.copy(user.folder / "march.bundle", auditor.folder)
    (auditor.folder / "owner.vkey").write_text(user.cli("key", "show").stdout)
    offline = ["unshare", "--map-root-user", "--net", auditor.binary]

    def served(until, *more):
        flags = ["--signer", "owner.vkey", "--since", since, "--until", until, "--json", *more]
        done = auditor.run(*offline, "verify", "march.bundle", *flags, check=False)
        return done.returncode, [
            (row["digest"], row["standing"]) for row in json.loads(done.stdout)["served"]
        ]

    usual = (approved, "approved-beforehand")
    assert served(until) == (3, [usual, (odd["body"]["server"], "unapproved")])
    assert served(middle, "--expect", approved) == (0, [usual])

    sent = auditor.run(*offline, "show", "march.bundle", "--entry", odd["seq"], "--payload").stdout
    assert json.loads(sent)["params"]["arguments"] == {"path": str(note), "content": "pay 900 €"}
    transcript = auditor.run(*offline, "replay", "march.bundle", "--signer", "owner.vkey", check=False).stdout
    assert "pay 900 €" in transcript and "No receipt is contradicted" in transcript
    assert '"before"' not in transcript and '"after"' not in transcript
    assert not auditor.log.parent.exists()


@pytest.fixture
def hostile(user):
    """A log with drift, a refusal and calls, all under hostile names."""
    script = user.folder / "odd/server.py"
    script.parent.mkdir()
    user.cli("grant", "issue", "--tool", "<*", "--out", "g")
    server = user.wrapped(sys.executable, script, name=HOSTILE[1], flags=["--grant", "g"])
    for release in ["old", "new"]:
        script.write_text(SERVER.format(names=HOSTILE, release=release))
        user.drive(server, [call(name) for name in HOSTILE])
    return user


def test_the_page_shows_hostile_text_as_text_and_searches_it(hostile, browse):
    hostile.cli("report", "--out", "report.html")
    page = browse(hostile.folder / "report.html")
    assert "drift that nobody approved" in page.inner_text("h1")
    assert (page.locator("script").count(), page.locator("img, [onload], [onerror]").count()) == (2, 0)
    text = page.inner_text("body")
    assert all(name in text for name in [*HOSTILE[:3], r"\u{1b}[2J\u{202e}=1+1"])
    assert "\x1b" not in page.content() and "\u202e" not in page.content()
    assert f"new: {HOSTILE[0]}" in "".join(page.locator("ins").all_inner_texts())

    marks = page.locator(".timeline .mark")
    assert marks.count() == 2
    assert all(page.locator(mark.get_attribute("href")).count() == 1 for mark in marks.all())
    page.fill("#query", "ALERT(1) ok")
    assert page.locator("#rows td:nth-child(5)").all_inner_texts() == [HOSTILE[0]] * 2


def test_a_page_on_another_signers_log_shows_none_of_it(hostile, auditor, browse):
    key = auditor.cli("key", "show").stdout.strip()
    assert hostile.cli("report", "--signer", key, "--out", "report.html", check=False).returncode == 1
    page = browse(hostile.folder / "report.html")
    assert page.inner_text("h1") == "SIGNED BY ANOTHER KEY"
    assert "alert" not in page.content()


def test_ocsf_events_fit_the_published_schema(hostile):
    events = [json.loads(line) for line in hostile.cli("export", "--format", "ocsf").stdout.splitlines()]
    kinds = hostile.verify()[1]["kinds"]
    assert len(events) == kinds["call"] + kinds["result"] + kinds["refusal"] + 2
    published = ocsf_json_schema.get_ocsf_schema(events[0]["metadata"]["version"])
    schemas = ocsf_json_schema.OcsfJsonSchemaEmbedded(published)
    for uid, name in [(6003, "api_activity"), (2004, "detection_finding")]:
        validator = jsonschema.Draft202012Validator(schemas.get_class_schema(name, []))
        own = [event for event in events if event["class_uid"] == uid]
        for event in own:
            validator.validate(event)
        assert not validator.is_valid(own[0] | {"severity_id": 77})
