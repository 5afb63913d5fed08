"""What the scripts of this folder share."""

import shutil
import subprocess
import tomllib
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSION: str = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


def run(program: str, *arguments: object, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> str:
    found = shutil.which(program)
    if not found:
        raise SystemExit(f"{program} is not on the PATH; docs/packages.md says what a release needs")
    words = [found, *map(str, arguments)]
    return subprocess.run(
        words, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE, encoding="utf-8"
    ).stdout
