"""Builds the verifier that is one HTML file: `page.py FILE`.

It needs `rustup target add wasm32-unknown-unknown`. Where rustup can't do that, it builds the standard
library too, from conda-forge's `rust-src`.
"""

import base64
import hashlib
import json
import os
import sys
from pathlib import Path
from string import Template

from tools import ROOT, VERSION, run

TARGET = "wasm32-unknown-unknown"
PAGE = ROOT / "crates/web/page"
PAPER = ROOT / "crates/render/src/html"


def variables_for_std() -> dict[str, str]:
    if Path(run("rustc", "--print=target-libdir", f"--target={TARGET}").strip()).is_dir():
        return {}
    version = run("rustc", "--version").split()[1]
    source = ROOT / f"target/rust-src-{version}"
    if not source.is_dir():
        flags = ["--quiet", "--yes", "--no-deps", "--channel=conda-forge"]
        run("micromamba", "create", *flags, f"--prefix={source}", f"rust-src={version}")
    return {
        "RUSTC_BOOTSTRAP": "1",
        "CARGO_UNSTABLE_BUILD_STD": "std,panic_abort",
        "__CARGO_TESTS_ONLY_SRC_ROOT": str(source / "lib/rustlib/src/rust/library"),
    }


def compile_verifier() -> bytes:
    flags = ["--locked", "--profile=web", f"--target={TARGET}", "--message-format=json-render-diagnostics"]
    lines = run("cargo", "build", "--package=mcp-receipt-web", *flags, env=os.environ | variables_for_std())
    *_, last = (own for own in map(json.loads, lines.splitlines()) if "filenames" in own)
    return Path(last["filenames"][0]).read_bytes()


def text(file: Path) -> str:
    return file.read_text(encoding="utf-8")


def allowing(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def write_page(file: Path) -> None:
    script = text(PAPER / "paper.js") + text(PAGE / "form.js")
    paper_style = text(PAPER / "style.css")
    form_style = text(PAGE / "form.css")
    policy = [
        "default-src 'none'",
        f"script-src {allowing(script)} 'wasm-unsafe-eval'",
        f"style-src {allowing(paper_style)} {allowing(form_style)}",
        "worker-src blob:",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
    ]
    page = Template(text(PAGE / "page.html")).substitute(
        policy="; ".join(policy),
        version=VERSION,
        paper_style=paper_style,
        form_style=form_style,
        worker=text(PAGE / "worker.js"),
        code=base64.b64encode(compile_verifier()).decode(),
        script=script,
    )
    file.write_text(page, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    write_page(Path(sys.argv[1]))
