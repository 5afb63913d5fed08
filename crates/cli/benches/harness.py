"""Runs and times the release build in a scratch folder."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[3]
TARGET = ROOT / "target"
BINARY, EXAMPLES = TARGET / "release/mcp-receipt", TARGET / "release/examples"
SIGNET, PUPPET = TARGET / "signet/bin/signet", EXAMPLES / "puppet"
FILESYSTEM = ROOT / "crates/cli/tests/peers/node_modules/.bin/mcp-server-filesystem"
CALL = '{"name":"read_file","arguments":{"path":"a"}}'

Word = str | Path | int
Row = tuple[str, str, str, bool | None]
"""The work, what was measured, the target, and whether that holds."""

scratch = TemporaryDirectory(dir=TARGET)
HERE = Path(scratch.name)


def run(
    *command: Word, home: str = "home", keeps_output: bool = True, code: int = 0
) -> subprocess.CompletedProcess[str]:
    variables = os.environ | {"MCP_RECEIPT_HOME": str(HERE / home), "SIGNET_HOME": str(HERE / home)}
    output = subprocess.PIPE if keeps_output else subprocess.DEVNULL
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=HERE, env=variables, stdout=output, stderr=subprocess.PIPE, text=True, check=False
    )
    assert done.returncode == code, done.stderr
    return done


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def turn_about(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """The median of each, after a round to warm up."""
    results = [[measure() for measure in measures] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*results[1:], strict=True)]


def drive(calls: int, in_flight: int, *command: Word, home: str = "home", call: str = CALL) -> list[float]:
    """The start, the median call, and the rate."""
    return [
        float(word)
        for word in run(EXAMPLES / "drive", calls, in_flight, call, *command, home=home).stdout.split()
    ]


def start_of(command: Sequence[Word]) -> float:
    return drive(0, 1, *command)[0]


def wrapped(*flags: Word, server: tuple[Word, ...] = (PUPPET,)) -> list[Word]:
    return [BINARY, "wrap", *flags, "--", *server]


def log_of(entries: int) -> str:
    """The home of a log with so many `call` and `result` entries."""
    if not (HERE / str(entries)).exists():
        run(EXAMPLES / "many_calls", entries // 2, home=str(entries))
    return str(entries)


def fresh() -> str:
    return f"fresh-{time.monotonic_ns()}"


def peak_mib(*command: Word, home: str) -> float:
    done = run("/usr/bin/time", "-f", "%M", *command, home=home, keeps_output=False)
    return int(done.stderr.split()[-1]) / 1024
