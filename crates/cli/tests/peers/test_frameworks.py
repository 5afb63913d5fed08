"""Each of `examples/`, with its framework at the versions that this resolves to, and no model."""

import json
import os
import re
import shutil
import sys

import pytest

from conftest import NODE_BIN, ROOT

pytestmark = pytest.mark.release

PACKAGES = ROOT / "target/packages"
PYTHON_EXAMPLES = {
    "fastmcp_server.py": "fastmcp==4.2.11",
    "fastmcp_proxy.py": "fastmcp==4.2.11",
    "openai_agents.py": "openai-agents==0.30.0",
    "langchain_adapters.py": "langchain-mcp-adapters==0.3.2",
    "pydantic_ai_toolset.py": "pydantic-ai-slim[mcp]==2.84.0",
}


def run_example(user, interpreter, name):
    shutil.copy(ROOT / "examples" / name, user.folder)
    code = (user.folder / name).read_text().splitlines()[1:]
    assert 1 <= sum(bool(re.search("receipt|wrapped", line, re.IGNORECASE)) for line in code) <= 5
    user.env["PATH"] = f"{NODE_BIN}{os.pathsep}{user.env['PATH']}"
    user.cli("grant", "issue", "--tool", "list_allowed_*", "--out", "files.grant")

    listed, *rest = user.run(interpreter, name).stdout.splitlines()
    assert re.findall(r"\w+", listed) == ["list_allowed_directories"]
    assert "refused `write_file`" in rest[-1] and not (user.folder / "a").exists()
    code, report = user.verify()
    assert (code, report["warnings"], user.outcomes()) == (0, [], [("list_allowed_directories", "ok")])
    assert [row["name"] for row in user.entries("refusal")] == ["write_file"]
    return [row["body"] for row in user.entries("session")]


@pytest.mark.parametrize("name", PYTHON_EXAMPLES)
def test_a_python_framework_gets_a_receipt_and_a_refusal(user, name):
    [wheel] = PACKAGES.glob("*-abi3-*.whl")
    user.run("uv", "venv", "--quiet", "--python", sys.executable, "venv")
    user.run("uv", "pip", "install", "--quiet", "--python", "venv", f"{wheel}[mcp]", PYTHON_EXAMPLES[name])
    sessions = run_example(user, user.folder / "venv/bin/python", name)
    assert {"reencoded" in session for session in sessions} == {name.startswith("fastmcp")}


def test_the_vercel_ai_sdk_gets_a_receipt_and_a_refusal(user):
    user.env["PATH"] = f"{ROOT / 'target/node22/bin'}{os.pathsep}{user.env['PATH']}"
    (user.folder / "package.json").write_text(json.dumps({"dependencies": {"@ai-sdk/mcp": "2.0.108"}}))
    user.run("npm", "install", "--no-audit", "--no-fund", *PACKAGES.glob("*.tgz"))
    sessions = run_example(user, "node", "vercel_ai.mjs")
    assert not any("reencoded" in session for session in sessions)
