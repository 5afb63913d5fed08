"""The groups of `measure.py` on a log of years, which is mostly sessions and listings."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import (
    BINARY,
    CALL,
    EXAMPLES,
    HERE,
    Row,
    Word,
    drive,
    fresh,
    peak_mib,
    run,
    timed,
    turn_about,
    wrapped,
)


def years_of(days: int) -> str:
    """The home of a busy user's log, which a writer has opened."""
    home = f"days-{days}"
    if not (HERE / home).exists():
        run(EXAMPLES / "years", HERE / home, days)
        drive(0, 1, *wrapped(), home=home)
    return home


def reading_years() -> Iterator[Row]:
    year, decade = years_of(365), years_of(3650)
    log = HERE / year / "log.cbor"

    def seconds(*command: Word, home: str = year) -> Callable[[], float]:
        return lambda: timed(lambda: run(*command, home=home, keeps_output=False))

    for words, most in [
        ("verify", 2),
        ("status", 2),
        ("drift", 4),
        ("report --out year.html", 4),
        ("bundle --since 7d --out week.bundle", 4),
    ]:
        ours, openssl = turn_about(
            7, seconds(BINARY, *words.split()), seconds("openssl", "dgst", "-sha256", log)
        )
        work = f"`{words.partition(' --out')[0]}`, a year"
        yield work, f"{ours:.2f} s, {ours / openssl:.1f}x `openssl dgst`", f"{most}x", ours <= most * openssl
    share = (HERE / "week.bundle").stat().st_size / log.stat().st_size
    yield "A week's bundle", f"{share:.0%} of a year's log", "10%", share < 0.1
    one, ten = turn_about(3, seconds(BINARY, "verify"), seconds(BINARY, "verify", home=decade))
    yield "`verify`, ten years", f"{ten:.1f} s, {ten / one:.1f}x one year", "11x", ten <= 11 * one
    peak = peak_mib(BINARY, "verify", home=decade)
    findings = json.loads(run(BINARY, "verify", "--json", home=decade).stdout)["drift"]
    extra = len(json.dumps(findings, separators=(",", ":"))) / 2**20
    target = f"32 MiB, and {extra:.1f} for its {len(findings)} findings"
    yield "Memory of `verify`, ten years", f"{peak:.1f} MiB", target, peak < 32 + extra


def writing_years() -> Iterator[Row]:
    homes = [years_of(1), years_of(3650)]
    new, old = turn_about(
        21, *(partial(lambda home: drive(0, 1, *wrapped(), home=home)[0], home) for home in homes)
    )
    yield (
        "Start of `wrap`, ten years",
        f"{old * 1e3:.0f} ms, {old / new:.1f}x on a day's log",
        "1.3x",
        old <= 1.3 * new,
    )
    new, old = (peak_mib(EXAMPLES / "drive", 0, 1, CALL, *wrapped(), home=home) for home in homes)
    yield (
        "Memory of `wrap`, ten years",
        f"{old:.1f} MiB, {old / new:.1f}x on a day's log",
        "1.3x",
        old <= 1.3 * new,
    )


def wake_ups(process: int) -> int:
    """Of its threads, and of all processes below it."""
    total = 0
    for task in Path(f"/proc/{process}/task").iterdir():
        total += int((task / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])
        total += sum(wake_ups(int(child)) for child in (task / "children").read_text().split())
    return total


def idling() -> Iterator[Row]:
    variables = os.environ | {"MCP_RECEIPT_HOME": str(HERE / fresh())}
    words = [str(word) for word in wrapped("--on-drift", "block")]
    with subprocess.Popen(words, env=variables, stdin=subprocess.PIPE) as proxy:
        time.sleep(2)
        before = wake_ups(proxy.pid)
        time.sleep(20)
        rate = (wake_ups(proxy.pid) - before) / 20
    yield "Wake-ups of an idle `wrap`", f"{rate:.1f} a second", "2", rate < 2
