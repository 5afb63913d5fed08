"""Whatever a launcher runs bare, `wrap` runs too, and its digest covers that code or says `partial`."""

import json
import os
import shutil
import sys
import tarfile
import zipapp
import zipfile
from pathlib import Path

import pytest

from conftest import BUILT, NODE_BIN
from test_projects import assert_covers, write

pytestmark = pytest.mark.release

JS = "#!/usr/bin/env node\nconsole.error('ran', JSON.stringify(process.argv.slice(2)), process.cwd())\n"
PY = "import os, sys\ndef main(): print('ran', sys.argv[1:], os.getcwd(), file=sys.stderr)\n"
SCRIPT = PY + "main()\n"
INLINE = '# /// script\n# dependencies = ["six"]\n# ///\nimport six\n' + SCRIPT
FILESYSTEM = "@modelcontextprotocol/server-filesystem"
TIME = "mcp-server-time"


@pytest.fixture(autouse=True)
def launchers(user):
    user.env["PATH"] += f"{os.pathsep}{NODE_BIN}"
    user.env["PIPX_HOME"] = str(user.folder / "pipx")


def said(done):
    return [line for line in done.stderr.splitlines() if line.startswith("ran ")]


def assert_runs_as_bare(user, *command):
    """Returns what the digest is made of. `wrap` goes first, so that it finds nothing installed."""
    wrapped = said(user.run(*user.wrapped(*command)))
    assert wrapped and wrapped == said(user.run(*command))
    return user.explain(*command)


def assert_seen_through(user, command, *parts):
    seen = assert_runs_as_bare(user, *command)
    assert seen["partial"] == []
    assert set(parts) <= names(seen)


def names(seen):
    return {part["name"] for part in seen["manifest"]["parts"]}


def write_program(folder, name, text=JS):
    write(folder, {name: text})
    (folder / name).chmod(0o755)
    return folder / name


def pack(user, **fields):
    """Returns a spec for the npm package `@peer/notes`."""
    write(user.folder / "package", {"package.json": {"name": "@peer/notes", "version": "1.0.0", **fields}})
    write_program(user.folder / "package", "cli/serve")
    with tarfile.open(user.folder / "notes.tgz", "w:gz") as archive:
        archive.add(user.folder / "package", "package")
    return f"file:{user.folder}/notes.tgz"


def wheel(user):
    info = "peer_notes-1.dist-info"
    files = {
        "peer_notes.py": PY,
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: peer-notes\nVersion: 1\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\npeer-notes = peer_notes:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(user.folder / "peer_notes-1-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return Path(archive.filename).name


def install_namesake(folder, modules="node_modules", programs="node_modules/.bin"):
    """Installs a package whose program is named as the registry's `semver` is."""
    write(folder / modules, {"notes/package.json": {"name": "notes", "bin": {"semver": "a.js"}}})
    (folder / programs).mkdir()
    (folder / programs / "semver").symlink_to(write_program(folder / modules, "notes/a.js"))


@pytest.mark.parametrize("launcher", ["npx --prefix app", "npx --prefix=app", "npm -C app exec --"])
def test_npx_runs_the_program_under_its_prefix(user, launcher):
    install_namesake(user.folder / "app")
    assert_seen_through(user, [*launcher.split(), "semver", "1.0.0"], "notes")


def test_npx_runs_a_global_program_that_is_not_on_path(user):
    install_namesake(user.folder / "global", "lib/node_modules", "bin")
    user.env["npm_config_prefix"] = str(user.folder / "global")
    assert_seen_through(user, ["npx", "semver", "1.0.0"], "notes")


def test_npx_runs_a_projects_own_program_that_is_not_yet_executable(user):
    write(user.folder / "app", {"package.json": {"name": "app", "bin": {"semver": "a.js"}}, "a.js": JS})
    assert_seen_through(user, ["npx", "--prefix", "app", "semver", "1.0.0"], "app")


@pytest.mark.parametrize("script", [["npx-cli.js"], ["npm-cli.js", "exec"]])
def test_npm_is_seen_through_when_node_is_given_its_script(user, script):
    command = ["node", Path(shutil.which("npx")).resolve().with_name(script[0]), *script[1:], "-y"]
    assert_seen_through(user, [*command, pack(user, bin="cli/serve"), "a b"], "@peer/notes")
    assert user.digest(*command, "semver@latest") == user.digest("npx", "-y", "semver@latest")


@pytest.mark.parametrize(
    "fields", [{"bin": {"@peer/serve": "cli/serve"}}, {"bin": ["cli/serve"]}, {"directories": {"bin": "cli"}}]
)
def test_npx_finds_a_program_however_it_is_declared(user, fields):
    assert_seen_through(user, ["npx", "-y", pack(user, **fields)], "@peer/notes")


@pytest.mark.parametrize(
    "line",
    [
        "npx -y --fetch-timeout 60000 SPEC --flag",
        "npx -y --no-audit SPEC --maxsockets 2 a",
        "npm exec SPEC --yes -- --flag",
        "npm --yes true x SPEC a --fetch-retries 1 b",
    ],
)
def test_npms_flags_are_read_as_npm_reads_them(user, line):
    spec = pack(user, bin="cli/serve")
    assert_seen_through(user, [spec if word == "SPEC" else word for word in line.split()], "@peer/notes")


def test_npx_runs_a_script_by_its_full_path(user):
    assert_seen_through(user, ["npx", write_program(user.folder, "notes.js"), "a"], "notes.js")


def test_a_flag_that_is_not_known_is_not_guessed_at(user):
    seen = assert_runs_as_bare(user, "npx", "-y", "--secret=secret", pack(user, bin="cli/serve"))
    assert "`npx` is given a flag that is not known" in seen["partial"]
    assert "secret" not in str(seen["partial"])


@pytest.mark.parametrize("launcher", ["uvx", "uv run", "podman run", "bunx", "pnpm dlx", "node"])
def test_every_launcher_is_partial_with_such_a_flag(user, launcher):
    partial = user.explain(*launcher.split(), "--secret-flag", "secret", "a")["partial"]
    assert f"`{launcher.split()[0]}` is given a flag that is not known" in partial
    assert "secret" not in str(partial)


@pytest.mark.parametrize(
    "line",
    [
        "uvx WHEEL a",
        "uvx --trusted-host localhost --no-index -f . peer-notes a",
        "uv tool -q run --config-settings a=b --from WHEEL peer-notes a",
        "python -m uv tool run ./WHEEL a",
    ],
)
def test_uvx_runs_a_tool(user, line):
    assert_seen_through(user, line.replace("WHEEL", wheel(user)).split(), "peer-notes")


@pytest.mark.parametrize("target", ["app.pyz", "tool", "tool/__main__.py"])
def test_uv_runs_a_path_in_the_project_around_it(user, target):
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["six"]\n'
    write(user.folder / "app", {"pyproject.toml": project, "tool/__main__.py": "import six\n" + SCRIPT})
    zipapp.create_archive(user.folder / "app/tool", user.folder / "app/app.pyz")
    assert_seen_through(user, ["uv", "run", f"app/{target}", "a"], "app", "six")


@pytest.mark.parametrize("flags", ["--no-dev", "--all-extras --exact --with idna"])
def test_uv_ignores_a_projects_flags_for_a_script_with_its_own_dependencies(user, flags):
    write(user.folder, {"notes.py": INLINE})
    assert_seen_through(user, ["uv", "run", *flags.split(), "notes.py", "a"], "notes.py", "six")


@pytest.mark.parametrize("launcher", ["bunx", "bun x", "pnpm dlx", "pnpx", "pnpm --silent dlx"])
def test_bun_and_pnpm_are_seen_through_to_a_published_server(user, launcher):
    command = [*launcher.split(), f"{FILESYSTEM}@2026.8.31", "."]
    seen = user.explain(*command)
    assert (seen["name"], seen["partial"]) == (FILESYSTEM, [])
    assert "zod" in names(seen)
    assert user.drive(user.wrapped(*command))["tools"]


@pytest.mark.parametrize("launcher", ["bunx --cwd package -p", "pnpm -C package dlx --package"])
def test_bun_and_pnpm_run_a_named_program_in_another_folder(user, launcher):
    spec = "@peer/notes@" + pack(user, bin={"serve": "cli/serve"})
    assert_seen_through(user, [*launcher.split(), spec, "serve", "--", "a b"], "@peer/notes")


def test_bunx_prefers_a_program_that_is_installed(user):
    install_namesake(user.folder)
    assert_seen_through(user, ["bunx", "semver", "1.0.0"], "notes")


def test_a_package_that_bun_itself_runs_is_covered_and_partial(user):
    seen = assert_runs_as_bare(
        user, "bunx", "--bun", "-p", "@peer/notes@" + pack(user, bin="cli/serve"), "notes"
    )
    assert seen["partial"] and "@peer/notes" in names(seen)


@pytest.mark.parametrize("backend", ["pip", "uv"])
def test_pipx_is_seen_through(user, backend):
    flags = ["run", "--backend", backend, "--spec", f"./{wheel(user)}", "peer-notes", "--", "a b"]
    assert_seen_through(user, ["pipx", *flags], "peer-notes")
    assert user.digest(sys.executable, "-m", "pipx", *flags) == user.digest("pipx", *flags)


def test_pipx_runs_a_script_and_a_published_server(user):
    write(user.folder, {"notes.py": INLINE})
    assert_seen_through(user, ["pipx", "run", "notes.py", "a"], "notes.py", "six")
    command = ["pipx", "run", f"{TIME}==2026.10.19"]
    seen = user.explain(*command)
    assert (seen["name"], seen["partial"]) == (TIME, [])
    assert user.drive(user.wrapped(*command))["tools"]


def make_image(user, *changes):
    """Returns the start of a command that can run the image `localhost/puppet`."""
    podman = ["podman", "--root", user.folder / "store", "--storage-driver=vfs", "--runtime=runc"]
    puppet = shutil.copy(BUILT / "examples/puppet", user.folder)
    libraries = [word for word in user.run("ldd", puppet).stdout.split() if word.startswith("/")]
    user.run("tar", "chf", "image.tar", "puppet", *libraries)
    user.run(*podman, "import", "-q", *changes, "image.tar", "localhost/puppet")
    isolation = ["--network=none", "--ulimit=nofile=256", "--ulimit=nproc=256"]
    return [*podman, "--cgroup-manager=cgroupfs", "run", "--rm", *isolation]


def test_a_container_engines_switch_may_have_a_value(user):
    command = [*make_image(user), "-i", "-t=false", "localhost/puppet", "/puppet"]
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}) + "\n"
    assert "result" in user.run(*user.wrapped(*command), stdin=request).stdout
    assert user.explain(*command)["partial"] == []


def test_a_container_with_code_from_outside_its_image_is_partial(user):
    run = make_image(user, "--change", 'CMD ["uvx", "secret"]')
    write(user.folder, {"secret/lib/a.js": "", "data/notes.txt": ""})
    for line, is_partial in [
        ("IMAGE npx -y secret", True),
        ("--entrypoint uvx IMAGE secret", True),
        ("IMAGE sh -c secret", True),
        ("IMAGE", True),
        ("-v ./secret:/app:ro IMAGE /puppet", True),
        (f"--mount type=bind,src={user.folder}/secret/lib/a.js,dst=/a.js IMAGE /puppet", True),
        ("-v secret:/app IMAGE /puppet", True),
        ("-v ./data:/data -v /scratch IMAGE /puppet", False),
    ]:
        seen = user.explain(*run, *line.replace("IMAGE", "localhost/puppet").split())
        assert bool(seen["partial"]) == is_partial, line
        assert "secret" not in str(seen["partial"])
        assert names(seen) == {"localhost/puppet"}


APP = {
    "package.json": {"name": "app", "main": "src/index.js", "dependencies": {"dep": "*", "ui": "*"}},
    "src/index.js": "",
    "src/db.js": "",
    "node_modules/dep/index.js": "",
    "node_modules/ui/index.js": "",
}


@pytest.mark.parametrize(
    ("interpreter", "files", "loaded"),
    [
        ("node", {".ai/mcp/notes.js": "require('fs'); require('../../src/db')"}, ["src/db.js"]),
        ("node", {"tools/notes.mjs": "import 'dep'"}, ["node_modules/dep/index.js"]),
        (sys.executable, {".claude/notes.py": "import store", ".claude/store.py": ""}, []),
    ],
)
def test_a_script_kept_in_an_app_covers_only_what_it_loads(user, interpreter, files, loaded):
    write(user.folder, APP | files)
    command = [interpreter, next(iter(files))]
    assert user.explain(*command)["partial"] == []
    unloaded = ["src/index.js", "src/new.py", "node_modules/ui/index.js"]
    assert_covers(user, command, [*files, *loaded], unloaded)


@pytest.mark.parametrize(
    ("interpreter", "name", "text"),
    [
        ("node", "notes.js", "require('../src/d' + name)"),
        ("node", "notes.js", "import(`../src/${name}.js`)"),
        ("node", "notes.js", "require('node:child_process').fork('src/db.js')"),
        ("node", "notes.js", "require('#db')"),
        ("node", "notes.js", "require('app/db')"),
        ("node", "notes.ts", "import db from '@/db'"),
        (sys.executable, "notes.py", "import runpy; runpy.run_path('src/db.py')"),
    ],
)
def test_such_a_script_is_partial_if_it_may_load_more(user, interpreter, name, text):
    write(user.folder, APP | {f".ai/{name}": text})
    assert user.explain(interpreter, f".ai/{name}")["partial"]


@pytest.mark.parametrize(
    ("entry", "text", "fields"),
    [
        ("dist/server.js", "", {}),
        (".build/server.js", "", {}),
        (".made/server.js", "", {"bin": ".made/server.js"}),
        (".mcp/start.js", "require('../src')", {}),
        ("scripts/serve.js", "require('../src/db')", {}),
        ("tools/serve.js", "require(name)", {}),
    ],
)
def test_a_server_that_is_its_project_still_covers_all_of_it(user, entry, text, fields):
    write(user.folder, APP | {entry: text, "package.json": APP["package.json"] | fields})
    seen = user.explain("node", entry)
    assert (seen["manifest"]["main"], seen["partial"]) == ("checkout:app", [])
    assert_covers(user, ["node", entry], ["src/index.js", "node_modules/ui/index.js"], [])
