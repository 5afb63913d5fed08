"""Measures each target as a ratio within one run, and prints a table. `run` prepares for it.

Arguments name the groups to measure; by default all.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryDirectory

from harness import (
    BINARY,
    EXAMPLES,
    FILESYSTEM,
    HERE,
    PUPPET,
    SIGNET,
    TARGET,
    Row,
    Word,
    drive,
    fresh,
    log_of,
    peak_mib,
    run,
    start_of,
    timed,
    turn_about,
    wrapped,
)
from long_life import idling, reading_years, writing_years

SIGNET_RECEIPTS = 20_000
TWELVE_SERVERS = [
    "npx -y @modelcontextprotocol/server-filesystem .",
    "npx -y @modelcontextprotocol/server-memory",
    "npx -y @modelcontextprotocol/server-everything",
    "npx -y @modelcontextprotocol/server-sequential-thinking",
    "npx -y @modelcontextprotocol/server-github",
    "npx -y @upstash/context7-mcp",
    "npx -y @playwright/mcp",
    "npx -y @notionhq/notion-mcp-server",
    "uvx mcp-server-time",
    "uvx mcp-server-fetch",
    "uvx mcp-server-git",
    "uvx mcp-server-sqlite",
]


def verifying() -> Iterator[Row]:
    from signet_auth import SigningAgent

    agent = SigningAgent.create("bench", signet_dir=str(HERE / "signet"))
    for _ in range(SIGNET_RECEIPTS):
        agent.sign("read_file", {"path": "a"})

    def signet() -> None:
        assert agent.audit_verify_chain().valid and agent.audit_verify_signatures().valid == SIGNET_RECEIPTS

    home = log_of(10**6)
    log = HERE / home / "log.cbor"
    ours, openssl = turn_about(
        15,
        lambda: timed(lambda: run(BINARY, "verify", home=home)),
        lambda: timed(lambda: run("openssl", "dgst", "-sha256", log)),
    )
    every, theirs = turn_about(
        3, lambda: timed(lambda: run(BINARY, "verify", "--every-signature", home=home)), lambda: timed(signet)
    )
    rate = SIGNET_RECEIPTS / theirs
    yield (
        "`verify`, a million entries",
        f"{ours:.2f} s, {ours / openssl:.2f}x `openssl dgst`",
        "1.5x",
        ours <= 1.5 * openssl,
    )
    for work, seconds, least in [("The same", ours, 100), ("`verify --every-signature`", every, 2.5)]:
        ratio = 1e6 / seconds / rate
        yield (
            work,
            f"{1e6 / seconds:,.0f} entries/s, {ratio:.1f}x Signet's {rate:,.0f}",
            f"{least}x",
            ratio >= least,
        )
    size = log.stat().st_size / 500_000
    yield "Log size", f"{size:.0f} bytes a call", "500", size <= 500


def verifying_without_sha_instructions() -> Iterator[Row]:
    home = log_of(10**6)
    log, key = HERE / home / "log.cbor", HERE / "log.vkey"
    key.write_text(run(BINARY, "key", "show", home=home).stdout)
    verifier = BINARY.parents[1] / "no-sha/release/examples/verify"
    ours, openssl = turn_about(
        9,
        lambda: timed(lambda: run(verifier, log, key)),
        lambda: timed(lambda: run("env", "OPENSSL_ia32cap=:~0x20000000", "openssl", "dgst", "-sha256", log)),
    )
    measured = f"{ours:.2f} s, {ours / openssl:.2f}x `openssl dgst`"
    yield "`verify`, both without SHA instructions", measured, "1.5x", ours <= 1.5 * openssl


def memory() -> Iterator[Row]:
    for words in [["verify"], ["show"], ["export", "--format", "jsonl"]]:
        peaks = [peak_mib(BINARY, *words, home=log_of(entries)) for entries in [10**6, 10**7]]
        yield (
            f"Memory of `{words[0]}`",
            "{:.1f} MiB; {:.1f} at ten million".format(*peaks),
            "32 MiB",
            max(peaks) < 32,
        )


def sync() -> float:
    with open(HERE / "synced", "ab", buffering=0) as file:

        def append() -> None:
            file.write(bytes(250))
            os.fdatasync(file.fileno())

        return statistics.median(timed(append) for _ in range(500))


def signet_proxy() -> float:
    """On its first 100 calls, since it slows as its log grows."""
    home = fresh()
    run(SIGNET, "identity", "generate", "--name", "bench", "--unencrypted", home=home)
    return drive(100, 1, SIGNET, "proxy", "--key", "bench", "--target", PUPPET, home=home)[1]


def calling() -> Iterator[Row]:
    never, long = wrapped("--sync", "never"), log_of(10**6)
    bare, signet, first, later, durable, one_sync = turn_about(
        11,
        lambda: drive(2000, 1, PUPPET)[1],
        signet_proxy,
        lambda: drive(2000, 1, *never, home=fresh())[1],
        lambda: drive(2000, 1, *never, home=long)[1],
        lambda: drive(2000, 1, *wrapped(), home=fresh())[1],
        sync,
    )
    for work, own in [
        ("Added to a call by `wrap --sync never`", first),
        ("The same, after a million entries", later),
    ]:
        share = (own - bare) / (signet - bare)
        yield (
            work,
            f"{(own - bare) * 1e6:.0f} µs, {share:.2f}x Signet's {(signet - bare) * 1e6:.0f} µs",
            "0.33x",
            share <= 1 / 3,
        )
    syncs = (durable - first) / one_sync
    yield (
        "Added to that by durable `wrap`",
        f"{syncs:.2f} syncs of {one_sync * 1e6:.0f} µs",
        "1.5",
        syncs <= 1.5,
    )
    unsynced, synced = turn_about(
        7,
        lambda: drive(20_000, 64, *never, home=fresh())[2],
        lambda: drive(20_000, 64, *wrapped(), home=fresh())[2],
    )
    yield (
        "64 calls in flight, durable",
        f"{synced:,.0f} calls/s, {synced / unsynced:.0%} of unsynced",
        "70%",
        synced >= 0.7 * unsynced,
    )


def agent() -> Iterator[Row]:
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "agent-key")
    with TemporaryDirectory() as folder:
        socket = f"{folder}/agent"
        with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout and process.stdout.readline()
                terminal = ["env", f"SSH_AUTH_SOCK={socket}"]
                run(*terminal, "ssh-add", "agent-key")
                run(*terminal, BINARY, "key", "rotate", "--agent", "agent-key.pub", home="agent")
                in_file, in_agent = turn_about(
                    7,
                    lambda: drive(500, 1, *wrapped(), home="file")[1],
                    lambda: drive(500, 1, *wrapped(), home="agent")[1],
                )
            finally:
                process.kill()
    yield (
        "Added to a durable call by a key in `ssh-agent`",
        f"{(in_agent - in_file) * 1e3:.1f} ms, making it {in_agent / in_file:.1f}x {in_file * 1e6:.0f} µs",
        "",
        None,
    )


def writing() -> Iterator[Row]:
    append, signature = map(float, run(EXAMPLES / "append", HERE / fresh()).stdout.split())
    yield (
        "Library append, unsynced",
        f"{append * 1e6:.1f} µs, {append / signature:.2f}x a signature",
        "1.3x",
        append <= 1.3 * signature,
    )
    short, long = log_of(10**5), log_of(10**6)
    tenth, whole = turn_about(
        21, lambda: drive(0, 1, *wrapped(), home=short)[0], lambda: drive(0, 1, *wrapped(), home=long)[0]
    )
    yield (
        "Opening a million entries to write",
        f"{whole * 1e3:.1f} ms, {whole / tenth:.2f}x a tenth of that",
        "1.3x",
        whole <= 1.3 * tenth,
    )


def sandboxes() -> Iterator[Row]:
    (HERE / "notes").mkdir()
    (HERE / "notes/a.txt").write_text("text\n" * 200)
    read, server = (
        f'{{"name":"read_text_file","arguments":{{"path":"{HERE}/notes/a.txt"}}}}',
        (FILESYSTEM, HERE / "notes"),
    )

    def reading(*flags: str) -> Callable[[], float]:
        return lambda: drive(2000, 1, *wrapped("--sync", "never", *flags, server=server), call=read)[1]

    plain, observed = turn_about(9, reading(), reading("--observe"))
    yield (
        "`--observe` on a `server-filesystem` read",
        f"{observed / plain - 1:.0%} more than {plain * 1e6:.0f} µs, unsynced",
        "25%",
        observed <= 1.25 * plain,
    )

    def serving(kind: str) -> Callable[[], float]:
        return lambda: drive(0, 1, BINARY, "serve", TARGET / f"guests/notes-{kind}.wasm")[0]

    module, component = turn_about(21, serving("module"), serving("component"))

    yield (
        "Warm start of `serve`",
        f"{module * 1e3:.0f} ms; {component * 1e3:.0f} ms for a component",
        "50 ms",
        max(module, component) < 0.05,
    )


def confining() -> Iterator[Row]:
    """Each side has a home of its own, so that neither fills the other's bytecode cache."""
    server = ("uvx", "mcp-server-time@2026.10.19")

    def second_start(*flags: str) -> float:
        home = fresh()
        drive(0, 1, *wrapped(*flags, server=server), home=home)
        return drive(0, 1, *wrapped(*flags, server=server), home=home)[0]

    for how, flags in [("through `uvx`", ()), ("held", ("--on-drift", "hold"))]:
        plain, confined = turn_about(
            5, partial(second_start, *flags), partial(second_start, *flags, "--confine")
        )
        yield (
            f"Second start of a confined Python server, {how}",
            f"{confined:.2f} s, {confined / plain:.2f}x an unconfined one's",
            "1.3x",
            confined <= 1.3 * plain,
        )


def starting() -> Iterator[Row]:
    def both(*server: str) -> list[float]:
        return turn_about(9, partial(start_of, server), partial(start_of, wrapped(server=server)))

    for server in [
        ("npx", "-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "."),
        ("uvx", "mcp-server-time@2026.10.19"),
    ]:
        bare, own = both(*server)
        yield f"Warm start through `{server[0]}`", f"{own - bare:.2f} s more than {bare:.2f} s", "", None


def holding() -> Iterator[Row]:
    hold = ("--on-drift", "hold")
    for server, most in [
        (("npx", "-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "."), 0.5),
        (("uvx", "mcp-server-time@2026.10.19"), 1),
    ]:
        bare, held = turn_about(
            21,
            partial(start_of, server),
            partial(start_of, wrapped(*hold, server=server)),
        )
        yield (
            f"Warm start of a held `{server[0]}` server",
            f"{held:.2f} s, {held / bare:.2f}x bare `{server[0]}`",
            f"{most}x",
            held <= most * bare,
        )
    for line in TWELVE_SERVERS:
        # Some end at once for want of a key, and are held all the same.
        words = [str(word) for word in wrapped(*hold, server=tuple(line.split()))]
        variables = os.environ | {"MCP_RECEIPT_HOME": str(HERE / "twelve")}
        subprocess.run(words, cwd=HERE, env=variables, input=b"", capture_output=True, check=False)
    assert len(list((HERE / "twelve/held").glob("*.json"))) == len(TWELVE_SERVERS)
    copies, bytecode = (
        int(run("du", "-sm", HERE / "twelve" / part).stdout.split()[0]) for part in ["held", "pycache"]
    )
    yield "Disk for 12 held servers", f"{copies} MiB, and {bytecode} MiB of bytecode", "", None


def fleet_of(logs: int) -> None:
    """Logs of `server-filesystem` in `fleet`, and their keys. One machine also ran mail 1.0.16."""
    mail = HERE / "node_modules/mail"
    mail.mkdir(parents=True)
    (mail / "package.json").write_text('{"name": "mail", "version": "1.0.16"}')
    greeting = json.dumps({"jsonrpc": "2.0", "id": "hello", "result": {}})
    (mail / "index.js").write_text(f'process.stdin.on("data", () => console.log({greeting!r}))')
    drive(0, 1, *wrapped(server=("node", mail / "index.js")), home="machine-42")
    (HERE / "fleet").mkdir()
    keys = ""
    for number in range(logs):
        home = f"machine-{number}"
        command = wrapped("--sync", "never", server=(FILESYSTEM, HERE))
        drive(1000, 16, *command, home=home, call='{"name":"list_allowed_directories"}')
        shutil.copy(HERE / home / "log.cbor", HERE / f"fleet/{home}.cbor")
        keys += run(BINARY, "key", "show", home=home).stdout
    (HERE / "fleet.vkeys").write_text(keys)


def advisories_of(records: int) -> None:
    """In `osv` and in `all.zip`, of 2 kB each. One in 100 names a package that ran, and only the first matches."""
    (HERE / "osv").mkdir()
    with zipfile.ZipFile(HERE / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(records):
            name = f"package-{number}" if number % 100 else "zod" if number else "mail"
            events = [{"introduced": "1.0.16"}, {"fixed": "1.0.17"}]
            affected = {
                "package": {"ecosystem": "npm", "name": name},
                "ranges": [{"type": "SEMVER", "events": events}],
            }
            record = {
                "id": f"BENCH-{number}",
                "modified": "2026-01-01T00:00:00Z",
                "details": os.urandom(400).hex(" ", 4),
                "references": [{"type": "WEB", "url": f"https://example.com/{number}/{n}"} for n in range(8)],
                "affected": [affected],
            }
            text = json.dumps(record, indent=2)
            (HERE / f"osv/BENCH-{number}.json").write_text(text)
            archive.writestr(f"BENCH-{number}.json", text)


def inventory() -> Iterator[Row]:
    fleet_of(100)
    advisories_of(100_000)
    ask: list[Word] = [BINARY, "inventory", "fleet", "--signer", "fleet.vkeys"]

    def search(place: str) -> None:
        assert "machine-42" in run(*ask, "--advisories", place, code=3).stdout

    listing, unpacked, zipped = turn_about(
        7,
        lambda: timed(lambda: run(*ask, "--package", "mail")),
        lambda: timed(lambda: search("osv")),
        lambda: timed(lambda: search("all.zip")),
    )
    yield (
        "`inventory` of 100 logs against 100,000 advisories",
        f"{unpacked:.2f} s; {zipped:.2f} s from a zip file; {listing:.2f} s without them",
        "",
        None,
    )


if __name__ == "__main__":
    print("| Work | Measured | Target | |\n|---|---|---|---|")
    for group in [
        verifying,
        verifying_without_sha_instructions,
        memory,
        reading_years,
        writing_years,
        idling,
        calling,
        agent,
        writing,
        sandboxes,
        confining,
        starting,
        holding,
        inventory,
    ]:
        for work, measured, target, holds in (
            group() if group.__name__ in (sys.argv[1:] or [group.__name__]) else []
        ):
            print(
                f"| {work} | {measured} | {target} | {'' if holds is None else 'met' if holds else 'MISSED'} |",
                flush=True,
            )
