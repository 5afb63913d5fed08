"""OSV records to match against, and servers that have the versions at their edges."""

import copy
import json
import random
import shutil
import sys
import zipfile
from collections import defaultdict

from packaging.utils import canonicalize_name

VERSIONS = {
    "npm": """0.0.0-alpha 0.0.1 0.9.0 0.10.0 1.0.0-2 1.0.0-10 1.0.0-alpha 1.0.0-alpha.1 1.0.0-rc.2 1.0.0-rc.10
        1.0.0 1.0.9 1.0.10 1.2.0 2.0.0-0 2.0.0 10.0.0""".split(),  # noqa: SIM905
    "PyPI": """0.1.dev1 0.1 0.9 0.10 1.0.dev2 1.0a1 1.0b2 1.0rc1 1.0 1.0.post1 1.0.9 1.0.10 1.2.3.4 2.0 10.0
        2024.1 1!0.5""".split(),  # noqa: SIM905
}
"""Each in its order."""


def record(identifier, ecosystem, name, **affected):
    package = {"ecosystem": ecosystem, "name": name}
    return {
        "id": identifier,
        "modified": "2026-01-01T00:00:00Z",
        "summary": f"A flaw in {name}",
        "affected": [{"package": package, **affected}],
    }


def save(folder, records):
    folder.mkdir(parents=True, exist_ok=True)
    for each in records:
        (folder / f"{each['id']}.json").write_text(json.dumps(each))


def generate(count):
    """Records with one to three spans, in any order. Some list versions, and some are withdrawn."""
    chance = random.Random(1)
    for number in range(count):
        ecosystem = chance.choice(list(VERSIONS))
        versions = VERSIONS[ecosystem]
        edges = sorted(chance.sample(versions, chance.randint(1, 6)), key=versions.index)
        if chance.random() < 0.3:
            edges[0] = "0"
        end = chance.choice(["fixed", "last_affected"])
        events = [{end if index % 2 else "introduced": edge} for index, edge in enumerate(edges)]
        chance.shuffle(events)
        kind = chance.choice(["SEMVER", "ECOSYSTEM"]) if ecosystem == "npm" else "ECOSYSTEM"
        name = chance.choice(["@scope/a", "b.js", "c"] if ecosystem == "npm" else ["a", "b-c", "d"])
        listed = chance.sample(versions, chance.randint(0, 2))
        made = record(
            f"TEST-{number}", ecosystem, name, ranges=[{"type": kind, "events": events}], versions=listed
        )
        yield made | ({"withdrawn": made["modified"]} if chance.random() < 0.1 else {})


def entries(records, ecosystem):
    """Each record that is about the ecosystem, with each of its `affected` entries there."""
    for each in records:
        for affected in each.get("affected") or []:
            if affected.get("package", {}).get("ecosystem") == ecosystem:
                yield each, affected


def save_as_osv_does(folder, records):
    for ecosystem in VERSIONS:
        (folder / ecosystem).mkdir(parents=True)
        own = {each["id"]: each for each, _ in entries(records, ecosystem)}
        with zipfile.ZipFile(folder / ecosystem / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for identifier, each in own.items():
                archive.writestr(f"{identifier}.json", json.dumps(each))


def without_commits(records):
    """osv-scanner 2.2.2 looks at no range that follows one of commits, and so misses matches."""
    records = copy.deepcopy(records)
    for each in records:
        for affected in each.get("affected") or []:
            affected["ranges"] = [span for span in affected.get("ranges") or [] if span["type"] != "GIT"]
    return records


def probes(records, ecosystem, most=40):
    """For each package, some versions at the edges of its records, and some others."""
    found = defaultdict(set)
    for _, affected in entries(records, ecosystem):
        name = affected["package"]["name"]
        versions = found[canonicalize_name(name) if ecosystem == "PyPI" else name]
        versions.update((affected.get("versions") or [])[-2:])
        for span in affected.get("ranges") or []:
            if span["type"] != "GIT":
                versions.update(edge for event in span["events"] for edge in event.values() if edge != "0")
    chance = random.Random(1)
    for name, versions in found.items():
        # A .dist-info folder's name has no other dash than the one before its version.
        usable = sorted(version for version in versions if ecosystem == "npm" or "-" not in version)
        edges = chance.sample(usable, min(len(usable), most))
        yield name, sorted({*edges, *VERSIONS[ecosystem][::3]})


def run_with_npm_packages(user, packages):
    root = user.folder / "node_modules/server"
    shutil.rmtree(root, ignore_errors=True)
    for index, (name, version) in enumerate(packages):
        folder = root / f"node_modules/{index}"
        folder.mkdir(parents=True)
        (folder / "package.json").write_text(json.dumps({"name": name, "version": version}))
    (root / "package.json").write_text('{"name": "server", "version": "1.0.0"}')
    (root / "index.js").write_text("")
    user.run(*user.wrapped("node", root / "index.js", name="npm"))


def run_with_pypi_packages(user, packages):
    root = user.folder / "venv"
    user.run(sys.executable, "-m", "venv", "--clear", "--without-pip", root)
    site = next(root.glob("lib/*/site-packages"))
    for name, version in packages:
        info = site / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "RECORD").write_text(f"{info.name}/METADATA,,\n")
    (user.folder / "server.py").write_text("")
    user.run(*user.wrapped(root / "bin/python", "server.py", name="pypi"))


def run_every_probe(user, records):
    """A session has one version of each package."""
    for ecosystem, run in [("npm", run_with_npm_packages), ("PyPI", run_with_pypi_packages)]:
        sessions = defaultdict(list)
        for name, versions in probes(records, ecosystem):
            for index, version in enumerate(versions):
                sessions[index].append((name, version))
        for packages in sessions.values():
            run(user, packages)
