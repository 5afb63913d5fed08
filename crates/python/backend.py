"""Builds a wheel from source as maturin does, with the command line in it.

CARGO_PROFILE=dev is quicker than the default.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

HERE = Path(__file__).parent
# By this name maturin finds what a wheel installs outside its package.
DATA = HERE / "mcp_receipt._native.data"


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    profile = ["--locked", "--profile", os.environ.get("CARGO_PROFILE", "release")]
    flags = [*profile, *maturin.get_maturin_pep517_args(config_settings)]
    try:
        (DATA / "scripts").mkdir(parents=True, exist_ok=True)
        shutil.copy(build_program(profile), DATA / "scripts")
        return str(maturin.build_wheel(wheel_directory, {"maturin.build-args": flags}, metadata_directory))
    finally:
        shutil.rmtree(DATA, ignore_errors=True)


def build_program(profile: list[str]) -> str:
    command = [
        "cargo",
        "build",
        "--package=mcp-receipt",
        "--message-format=json-render-diagnostics",
        *profile,
    ]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    [program] = [own["executable"] for own in map(json.loads, lines) if own.get("executable")]
    return str(program)


build_editable = maturin.build_editable
build_sdist = maturin.build_sdist
