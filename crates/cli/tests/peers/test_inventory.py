"""The inventory of real servers, against the CycloneDX schema and against osv-scanner."""

import json
import os
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

import osv
from conftest import NODE_BIN, PYTHON_BIN, ROOT, call

SCANNER = ROOT / "target/osv-scanner/bin/osv-scanner"


def inventory(user, *flags, code=0):
    done = user.cli("inventory", *flags, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(done.stdout)


def check_schema(document):
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(json.dumps(document)) is None


def test_published_servers_are_listed_with_their_ecosystems_as_valid_cyclonedx(user):
    files = [NODE_BIN / "mcp-server-filesystem", user.folder]
    for _ in range(2):
        user.drive(user.wrapped(*files, name="files"), [call("list_allowed_directories")])
    user.drive(user.wrapped(PYTHON_BIN / "mcp-server-time", name="time"))
    assert sum("code" in entry["body"] for entry in user.entries("definition")) == 2

    packages = inventory(user, "--json")["packages"]
    uses = [(package["ecosystem"], use) for package in packages for use in package["uses"]]
    assert {(ecosystem, use["server"], use["ecosystem"]) for ecosystem, use in uses} == {
        ("npm", "files", "recorded"),
        ("PyPI", "time", "recorded"),
    }
    served = {row["server"]: row["calls"] for row in user.verify()[1]["served"]}
    assert {(use["server"], use["calls"]) for _, use in uses} == set(served.items())

    everything = [{"type": "ECOSYSTEM", "events": [{"introduced": "0"}]}]
    osv.save(user.folder / "osv", [osv.record("A", "PyPI", "MCP_Server_Time", ranges=everything)])
    (user.folder / "osv/cut.json").write_text("{")
    document = inventory(user, "--format", "cyclonedx", "--advisories", "osv", code=3)
    check_schema(document)
    purls = {component["bom-ref"]: component["purl"] for component in document["components"]}
    assert "pkg:npm/%40modelcontextprotocol/server-filesystem@2026.8.31" in purls.values()
    assert purls[document["vulnerabilities"][0]["affects"][0]["ref"]] == "pkg:pypi/mcp-server-time@2026.10.19"


def test_a_review_says_which_advisories_a_release_brings_keeps_and_fixes(holder):
    holder.hold_then_stage()
    ecosystem = "npm" if holder.kind == "npm" else "PyPI"
    versions = {
        "BROUGHT": ["2.0.0"],
        "KEPT": ["1.0.0", "2.0.0"],
        "FIXED": ["1.0.0"],
        "OTHER": ["3.0.0"],
        "VAGUE": [],
    }
    records = (osv.record(name, ecosystem, "mail", versions=listed) for name, listed in versions.items())
    osv.save(holder.user.folder / "osv", records)
    review = ["review", "mail", "--no-start", "--advisories"]

    summary = holder.cli(*review, "osv")
    assert "BRINGS BROUGHT in mail 2.0.0: A flaw in mail" in summary
    assert "keeps KEPT in mail 2.0.0" in summary and "fixes FIXED in mail 1.0.0" in summary
    assert "UNDECIDED VAGUE in mail 2.0.0" in summary and "OTHER" not in summary
    advisories = json.loads(holder.user.cli(*review, "osv", "--json").stdout)["advisories"]
    assert [affected["id"] for affected in advisories["brings"]] == ["BROUGHT"]
    assert "holds no OSV record" in holder.cli(*review, "marks", code=2)

    # What is only staged has not run.
    matches = inventory(holder.user, "--advisories", "osv", "--json", code=3)["advisories"]["matches"]
    assert [match["id"] for match in matches] == ["FIXED", "KEPT"]
    assert matches[0]["package"]["uses"][0]["ecosystem"] == "recorded"


def scan(user, document):
    """What osv-scanner finds in the document, as IDs with names and versions."""
    (user.folder / "ran.cdx.json").write_text(json.dumps(document))
    user.env["OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY"] = str(user.folder)
    flags = ["--offline", "--format", "json", "--all-vulns", "--lockfile", "ran.cdx.json"]
    done = user.run(SCANNER, "scan", "source", *flags, check=False)
    assert done.returncode == 1, done.stderr
    return {
        (vulnerability["id"], found["package"]["name"], found["package"]["version"])
        for result in json.loads(done.stdout)["results"]
        for found in result["packages"]
        for vulnerability in found["vulnerabilities"]
    }


@pytest.mark.release
def test_osv_scanner_reads_the_inventory_and_finds_the_same_matches(user):
    """OSV_RECORDS may name a folder of real records, in JSON, to use in place of generated ones."""
    if folder := os.environ.get("OSV_RECORDS"):
        records = [json.loads(path.read_bytes()) for path in sorted(Path(folder).rglob("*.json"))]
    else:
        records = list(osv.generate(400))
    osv.save_as_osv_does(user.folder / "osv", records)
    osv.save_as_osv_does(user.folder / "osv-scanner", osv.without_commits(records))
    osv.run_every_probe(user, records)

    document = inventory(user, "--format", "cyclonedx")
    theirs = scan(user, document)
    advisories = inventory(user, "--advisories", "osv", "--json", code=3)["advisories"]
    ours, undecided = (
        {(found["id"], found["package"]["name"], found["package"]["version"]) for found in advisories[field]}
        for field in ["matches", "undecided"]
    )
    only_ours = ours - theirs
    print(f"{len(records)} records, {len(document['components'])} versions, {len(ours)} matches")
    print(f"undecided: {sorted(undecided)}\nonly ours: {sorted(only_ours)}")
    assert theirs <= ours and len(undecided) <= len(ours) / 1000
    # In a few real records, it misses a name that is not normalized, and unsorted spans that touch.
    assert len(only_ours) <= (len(ours) / 1000 if folder else 0)
