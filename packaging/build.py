"""Builds the release for this machine's platform into dist/: a wheel, npm packages, an archive,
the verifier in a web page, and checksums.

It needs Rust, Node, and `pip install -r packaging/requirements.txt`. It publishes nothing.
"""

import argparse
import hashlib
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from page import write_page
from tools import ROOT, VERSION, run

NODE = ROOT / "crates/node"
PYTHON = ROOT / "crates/python"
LICENCES = [ROOT / "LICENSE-APACHE", ROOT / "LICENSE-MIT"]
# All but `wasm`, which few need and which would double the size.
FEATURES = "mcp-receipt/s3,mcp-receipt/postgres"
# That of manylinux2014, and the oldest that Rust supports.
GLIBC = "2.17"
# Rust's name of each platform, and Node's.
PLATFORMS = {
    "x86_64-unknown-linux-gnu": "linux-x64",
    "aarch64-unknown-linux-gnu": "linux-arm64",
    "x86_64-apple-darwin": "darwin-x64",
    "aarch64-apple-darwin": "darwin-arm64",
    "x86_64-pc-windows-msvc": "win32-x64",
}


@dataclass(frozen=True)
class Compiled:
    target: str
    program: Path
    addon: Path


def is_linux(target: str) -> bool:
    return "linux" in target


def compile_for(target: str) -> Compiled:
    # Zig links against an old glibc, whichever this machine has.
    build = (
        ["zigbuild", f"--target={target}.{GLIBC}"] if is_linux(target) else ["build", f"--target={target}"]
    )
    packages = ["--package=mcp-receipt", "--package=mcp-receipt-node", f"--features={FEATURES}"]
    lines = run(
        "cargo", *build, *packages, "--locked", "--release", "--message-format=json-render-diagnostics"
    )
    built = {own["target"]["name"]: own for own in map(json.loads, lines.splitlines()) if "filenames" in own}
    program = Path(built["mcp-receipt"]["executable"])
    return Compiled(target, program, Path(built["mcp_receipt_node"]["filenames"][0]))


def fill(folder: Path, files: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)


def make_archive(compiled: Compiled, scratch: Path, out: Path) -> None:
    name = f"mcp-receipt-{VERSION}-{compiled.target}"
    fill(scratch / name, [compiled.program, ROOT / "README.md", *LICENCES])
    sort = "zip" if "windows" in compiled.target else "gztar"
    shutil.make_archive(str(out / name), sort, scratch, name)


def make_wheel(compiled: Compiled, out: Path) -> None:
    # As in the package's `backend.py`, which builds from source.
    data = PYTHON / "mcp_receipt._native.data"
    linking = ["--zig", "--compatibility=manylinux2014"] if is_linux(compiled.target) else []
    try:
        fill(data / "scripts", [compiled.program])
        fill(PYTHON, LICENCES)
        flags = ["--locked", "--release", f"--target={compiled.target}", f"--out={out}", *linking]
        run("maturin", "build", *flags, cwd=PYTHON)
    finally:
        shutil.rmtree(data, ignore_errors=True)
        for licence in LICENCES:
            (PYTHON / licence.name).unlink(missing_ok=True)


def npm_manifest() -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((NODE / "package.json").read_text())
    if manifest["version"] != VERSION:
        raise SystemExit(f"set the version in {NODE / 'package.json'} to {VERSION}")
    return manifest


def pack(folder: Path, manifest: dict[str, Any], out: Path) -> None:
    fill(folder, LICENCES)
    # npm holds this against the provenance of a package that a workflow publishes.
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        manifest = manifest | {
            "repository": {"type": "git", "url": f"git+https://github.com/{repository}.git"}
        }
    (folder / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
    run("npm", "pack", "--silent", f"--pack-destination={out}", cwd=folder)


def make_platform_package(compiled: Compiled, scratch: Path, out: Path) -> None:
    platform = PLATFORMS[compiled.target]
    system, processor = platform.split("-")
    fill(scratch / platform, [compiled.program])
    shutil.copy(compiled.addon, scratch / platform / "addon.node")
    manifest = {
        "name": f"mcp-receipt-{platform}",
        "version": VERSION,
        "description": f"The compiled part of mcp-receipt for {platform}",
        "license": npm_manifest()["license"],
        "os": [system],
        "cpu": [processor],
    }
    if is_linux(compiled.target):
        manifest["libc"] = ["glibc"]
    pack(scratch / platform, manifest, out)


def make_main_package(scratch: Path, out: Path) -> None:
    """It is the same on every platform. npm installs the one of its optional dependencies that fits."""
    folder = scratch / "main"
    run("npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", cwd=NODE)
    run("npx", "--no-install", "tsc", "--outDir", folder / "dist", cwd=NODE)
    manifest = npm_manifest()
    del manifest["scripts"], manifest["devDependencies"]
    manifest["optionalDependencies"] = {f"mcp-receipt-{platform}": VERSION for platform in PLATFORMS.values()}
    fill(folder, [ROOT / "README.md"])
    pack(folder, manifest, out)


def write_checksums(out: Path) -> None:
    files = sorted(file for file in out.glob("mcp[-_]receipt*"))
    lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files]
    (out / "SHA256SUMS").write_text("".join(lines), newline="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="the folder to fill [default: dist]")
    out = parser.parse_args().out.resolve()
    target = run("rustc", "--print=host-tuple").strip()
    if target not in PLATFORMS:
        raise SystemExit(f"no release is made for {target}; install from source")

    out.mkdir(parents=True, exist_ok=True)
    compiled = compile_for(target)
    make_wheel(compiled, out)
    with tempfile.TemporaryDirectory() as scratch:
        make_archive(compiled, Path(scratch), out)
        make_platform_package(compiled, Path(scratch), out)
        make_main_package(Path(scratch), out)
    write_page(out / f"mcp-receipt-verifier-{VERSION}.html")
    write_checksums(out)
    print((out / "SHA256SUMS").read_text(), end="")


if __name__ == "__main__":
    main()
