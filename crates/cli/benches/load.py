"""Loads one log with sixteen proxies, kills and a full disk; then with servers that flood it. `run` starts it."""

import json
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import BINARY, HERE, run, wrapped

PROXIES, CALLS, AT_ONCE = 16, 1_000_000, 50
KILL_EVERY_SECONDS = 2
# For noise and for tables that double. Growth with the square of the log would show as 4.
SLACK = 1.75
DISK = HERE / "disk"
LOG = DISK / "log.cbor"
FLOODER = """
import json, sys
for line in sys.stdin:
    number = json.loads(line)["id"]
    if sys.argv[1] == "changes":
        result = {"tools": [{"name": "a", "description": str(number)}, {"name": f"t{number}"}]}
    else:
        result = {}
        print('{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\\n' * 10, end="")
    print(json.dumps({"jsonrpc": "2.0", "id": number, "result": result}), flush=True)
"""


def start(*command: str | Path | int, home: str = "home") -> subprocess.Popen[bytes]:
    variables = os.environ | {"MCP_RECEIPT_HOME": str(HERE / home)}
    words = [str(word) for word in command]
    return subprocess.Popen(
        words, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def peak_mib(process: subprocess.Popen[bytes]) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def requests(method: str, numbers: range, name: str = "") -> bytes:
    line = '{{"jsonrpc":"2.0","id":{0},"method":"{1}","params":{{"name":"{2}{0}"}}}}\n'
    return "".join(line.format(number, method, name) for number in numbers).encode()


class Host:
    """Makes its share of the calls, and starts its proxy again whenever that is killed."""

    def __init__(self, number: int) -> None:
        self.name, self.sent, self.refused, self.restarts = f"h{number}-", 0, 0, 0
        self.answered: list[int] = []
        self.peaks: list[float] = []
        self.proxy = start(*wrapped("--log", LOG, "--name", self.name))

    def work(self) -> None:
        while len(self.answered) < CALLS // PROXIES:
            try:
                self.round()
            except (OSError, ValueError, IndexError):
                self.proxy.kill()
                self.proxy.wait()
                self.restarts += 1
                self.proxy = start(*wrapped("--log", LOG, "--name", self.name))
        self.proxy.communicate()

    def round(self) -> None:
        assert self.proxy.stdin and self.proxy.stdout
        self.sent += AT_ONCE
        os.write(
            self.proxy.stdin.fileno(),
            requests("tools/call", range(self.sent - AT_ONCE, self.sent), self.name),
        )
        answers = [json.loads(self.proxy.stdout.readline()) for _ in range(AT_ONCE)]
        self.answered += [answer["id"] for answer in answers if "result" in answer]
        self.peaks.append(peak_mib(self.proxy))
        refusals = [answer["error"]["message"] for answer in answers if "error" in answer]
        assert all("No space left" in why for why in refusals), refusals[0]
        self.refused += len(refusals)
        time.sleep(0.05 if refusals else 0)


def harass(hosts: list[Host], done: threading.Event) -> int:
    """Kills proxies of half the hosts, so that the others show what a long life does to memory."""
    chance, kills, was_full = random.Random(1), 0, False
    while not done.wait(KILL_EVERY_SECONDS):
        chance.choice(hosts[: PROXIES // 2]).proxy.kill()
        kills += 1
        if not was_full and sum(len(host.answered) for host in hosts) > CALLS / 2:
            # A proxy that starts on the full disk has no session, and refuses until it is restarted.
            time.sleep(1)
            subprocess.run(
                f"cat /dev/zero > {DISK}/filler; sleep 2; rm {DISK}/filler",
                shell=True,
                stderr=subprocess.DEVNULL,
                check=False,
            )
            was_full = True
    return kills


def crowd() -> None:
    DISK.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=700m", "tmpfs", DISK], check=True)
    hosts, done, began = [Host(number) for number in range(PROXIES)], threading.Event(), time.monotonic()
    with ThreadPoolExecutor(PROXIES + 1) as pool:
        kills = pool.submit(harass, hosts, done)
        try:
            list(pool.map(Host.work, hosts))
        finally:
            done.set()
    seconds = time.monotonic() - began
    assert json.loads(run(BINARY, "verify", "--json", "--every-signature", LOG).stdout)["exit_code"] == 0
    shown = start(BINARY, "show", "--json", "--outcome", "ok", LOG)
    receipts = Counter(json.loads(line)["name"] for line in shown.stdout or [])
    lost = sum(receipts[f"{host.name}{number}"] != 1 for host in hosts for number in host.answered)
    spared = [host.peaks for host in hosts[PROXIES // 2 :]]
    early, late = max(peaks[len(peaks) // 4] for peaks in spared), max(peaks[-1] for peaks in spared)
    refused = sum(host.refused for host in hosts)
    print(
        f"{sum(len(host.answered) for host in hosts):,} calls in {seconds:.0f} s, {kills.result()} kills, {refused:,} refused on the full disk:",
        end=" ",
    )
    print(
        f"{lost} without their receipt; a proxy's peak is {early:.1f} MiB after a quarter, and {late:.1f} at the end"
    )
    subprocess.run(["umount", "--lazy", DISK], check=True)
    assert refused and not lost and late < early * 1.2
    assert not any(host.restarts for host in hosts[PROXIES // 2 :])


def flood(sort: str, count: int) -> list[float]:
    """The log's size, and the time and the memory that writing it took, and verifying it."""
    home, began = f"{sort}{count}", time.monotonic()
    proxy = start(*wrapped("--sync", "never", server=(sys.executable, "-c", FLOODER, sort)), home=home)
    assert proxy.stdin and proxy.stdout
    for first in range(0, count, AT_ONCE):
        os.write(proxy.stdin.fileno(), requests("tools/list", range(first, first + AT_ONCE)))
        for _ in range(AT_ONCE * (1 if sort == "changes" else 11)):
            proxy.stdout.readline()
    peak = peak_mib(proxy)
    proxy.communicate()
    seconds = time.monotonic() - began
    verified = run("sh", "-c", f"/usr/bin/time -q -f '%e %M' {BINARY} verify || [ $? = 3 ]", home=home)
    return [(HERE / home / "log.cbor").stat().st_size, seconds, peak, *map(float, verified.stderr.split())]


if __name__ == "__main__":
    for sort in ["changes", "notifications"]:
        growth = [
            large / small for small, large in zip(flood(sort, 20_000), flood(sort, 80_000), strict=True)
        ]
        print(
            "{}: a log {:.1f}x as long takes {:.1f}x the time and {:.1f}x the memory to write, {:.1f}x and {:.1f}x to verify".format(
                sort, *growth
            ),
            flush=True,
        )
        assert max(growth[1:]) < growth[0] * SLACK
    crowd()
