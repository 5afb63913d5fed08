"""The verifier in a web page, in real Chromium with the network off."""

import hashlib
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import sync_playwright

from conftest import BUILT, ROOT, User, call

pytestmark = pytest.mark.release

PAGE = ROOT / "target/verifier.html"
VECTORS = ROOT / "test-vectors"
MARKUP = "<img src=x onerror=alert(1)></script><script>alert(2)</script>"
CASES = [
    (folder, case)
    for folder in [VECTORS / "generated", VECTORS / "verdicts"]
    for case in json.loads((folder / "manifest.json").read_text())
]


@pytest.fixture
def page():
    """It must ask for nothing, and raise no error or dialog."""
    events = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda own: own.url.startswith(("blob:", PAGE.as_uri())) or events.append(own.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(error))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(PAGE.as_uri())
        yield page
    assert events == []


def ask(page, files, **fields):
    page.set_input_files("[name=files]", files)
    page.evaluate(
        """fields => {
            for (const field of document.querySelectorAll("[data-field]")) {
                field[field.type === "checkbox" ? "checked" : "value"] = fields[field.name] ?? "";
            }
            document.getElementById("form").requestSubmit();
        }""",
        fields,
    )
    return exit_code(page)


def exit_code(page):
    return int(page.wait_for_selector("#status[data-exit]", timeout=120_000).get_attribute("data-exit"))


def written(microseconds):
    return (
        microseconds and (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)).isoformat()
    )


def test_every_vector_gets_the_command_lines_verdict(user, page):
    assert len(CASES) > 100
    for folder, case in CASES:
        files = [folder / name for name in case.get("files") or [case["file"]]]
        note = case["checkpoint"] and folder / case["checkpoint"]
        period = {end: written(case.get(end)) for end in ("since", "until")}
        flags = {"signer": case["signer"], "checkpoint": note, "witness": case["witness"], **period}
        words = [f"--{flag}={value}" for flag, value in flags.items() if value]
        words += ["--every-signature"] * case.get("every_signature", False)
        fields = {
            "signers": case["signer"],
            "checkpoint": note and note.read_text(),
            "witnesses": case["witness"],
            "every_signature": case.get("every_signature"),
            **period,
        }
        done = user.cli("verify", *files, *words, check=False)
        assert ask(page, files, **fields) == done.returncode == case["exit"], case
        if done.returncode != 2:
            assert f": {page.text_content('h1')}\n" in done.stdout, case
        if "files" in case:
            strict = user.cli("verify", "--strict", *files, *words, check=False).returncode
            assert ask(page, files, strict=True, **fields) == strict, case


def marked_up_log(user):
    (user.folder / "answers").write_text(
        json.dumps({"tools/list": json.dumps({"tools": [{"name": MARKUP}]})})
    )
    user.cli("grant", "issue", "--tool", "<*", "--out", "grant")
    requests = [{"id": 1, "method": "tools/list"}, {"id": 2, "method": "tools/call", "params": call(MARKUP)}]
    command = user.wrapped(BUILT / "examples/puppet", name=MARKUP, flags=["--grant", "grant"])
    user.run(*command, stdin="".join(json.dumps(own) + "\n" for own in requests))
    user.cli("approve", MARKUP, "--by", MARKUP, "--reason", MARKUP)
    return shutil.copy(user.log, user.folder / "<img src=x>.cbor")


def test_markup_stays_text_and_the_paper_is_the_command_lines(user, auditor, page):
    log = marked_up_log(user)
    key = user.cli("key", "show").stdout
    assert ask(page, [log], signers=f"\ufeff# ours\r\n  {key}\r\n", strict=True) == 3
    shown = page.inner_text("#paper")
    assert shown.count(MARKUP) >= 8 and page.locator("#paper img").count() == 0
    assert hashlib.sha256(log.read_bytes()).hexdigest() in shown

    shutil.copy(log, auditor.folder)
    auditor.cli("report", log.name, "--signer", key.strip(), "--strict", "--out", "report.html")
    with page.expect_download() as saving:
        page.click("#save")
    assert saving.value.path().read_text() == (auditor.folder / "report.html").read_text()
    command = page.inner_text("#command").replace("mcp-receipt", str(user.binary), 1)
    assert auditor.run("sh", "-c", command, check=False).returncode == 3


def test_a_mistake_is_named_and_no_verdict_outlasts_its_question(page):
    log = VECTORS / "recorded/filesystem.cbor"
    for fields, cause in [({"signers": "nonsense"}, "The key"), ({"since": "7d"}, "From")]:
        assert ask(page, [log], **fields) == 2 and page.inner_text("#status").startswith(cause)
    assert ask(page, [log]) == 5
    page.fill("[name=since]", "2026-01-01")
    assert page.inner_text("#paper") == page.inner_text("#status") == ""


def test_it_works_by_keyboard_and_by_dropping(page):
    log = VECTORS / "recorded/filesystem.cbor"
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as choosing:
        page.keyboard.press("Space")
    choosing.value.set_files(log)
    page.keyboard.press("Tab")
    page.keyboard.insert_text(log.with_suffix(".vkey").read_text())
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert exit_code(page) == 0 and page.evaluate("document.activeElement.tagName") == "H1"

    dropped = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(bytes)], "cut.cbor"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(dropped, list(log.read_bytes()[:-1]))
    assert exit_code(page) == 4


def test_it_stays_responsive_and_shows_progress_on_a_log_of_100_mb(tmp_path, page):
    owner = User(tmp_path)
    owner.run(BUILT / "examples/years", "home", 400)
    assert owner.log.stat().st_size > 100e6
    watch = """() => {
        window.seen = new Set();
        setInterval(() => seen.add(document.getElementById("progress").value), 20);
    }"""
    page.evaluate(watch)
    assert ask(page, [owner.log], signers=owner.cli("key", "show").stdout) == 0
    # A page that was busy would have run no timer between these steps.
    assert page.evaluate("seen.size") > 30
