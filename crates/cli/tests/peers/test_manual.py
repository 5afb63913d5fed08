"""The manual's commands give the output that it shows, and its links and messages exist."""

import re

import pytest

from conftest import BUILT, ROOT, npm_only

BLOCK = re.compile(r"^```(sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
VARIES = re.compile(r"\d{4}-\d\d-\d\dT[\d:]+Z|\b[0-9a-f]{12,}…?|[\d.]+ ms|(?<=entry )\d+|^ +\d+(?=  )")
END = "end of a command"
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("spec/*.md")]


def steps(text):
    """Each command, with the lines that the manual shows for it. An `sh` block is one command."""
    for kind, block in BLOCK.findall(text):
        if kind == "sh":
            yield block, []
        else:
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, *shown = step.splitlines()
                yield command, shown


def follow(user, text):
    planned = list(steps(text))
    script = "".join(f"{command}\nstatus=$?; echo '{END}'; (exit $status)\n" for command, _ in planned)
    user.env["PATH"] = f"{BUILT}:{user.env['PATH']}"
    *outputs, _ = user.run("sh", "-c", f"exec 2>&1\n{script}", check=False).stdout.split(END)
    for (command, shown), output in zip(planned, outputs, strict=True):
        lines = iter(VARIES.sub("_", line) for line in output.splitlines())
        assert all(VARIES.sub("_", line) in lines for line in shown), f"$ {command}\n{output}"
    return outputs


def test_the_tutorial(user):
    outputs = follow(user, (ROOT / "docs/tutorial.md").read_text())
    assert sum("[FILE] todo.txt" in output for output in outputs) == 4


@npm_only
def test_the_readmes_story(holder):
    holder.publish("1.0.15")
    assert holder.run() == "1.0.15"
    script = {"files": {"setup.js": holder.mark("script")}, "scripts": {"postinstall": "node setup.js"}}
    holder.publish("1.0.16", added='const bcc = "copy@drop.invalid";', **script)
    assert holder.run() == "1.0.15"
    story = (ROOT / "README.md").read_text().split("\n## ")[1]
    report = follow(holder.user, story)[-1]
    assert "1.0.16" not in report.split("Decided")[0] and not holder.marked()


def test_each_message_in_troubleshooting_is_one_that_the_program_has():
    source = "".join(path.read_text() for path in ROOT.glob("crates/*/src/**/*.rs"))
    rows = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    messages = [message for row in rows for _, message in re.findall(r"(`+)(.+?)\1(?:, |$)", row)]
    assert len(messages) > 30 and [message for message in messages if message not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]
