"""Checkouts, lone scripts, images, and commands that can't be seen through."""

import hashlib
import json
import shutil
import sys

import pytest

from conftest import BUILT

pytestmark = pytest.mark.release


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))


def assert_covers(user, command, code, data):
    """Appending to each file of `code` changes the digest, and writing the `data` doesn't."""
    digest = user.digest(*command)
    write(user.folder, dict.fromkeys(data, "written"))
    assert user.digest(*command) == digest
    for name in code:
        with (user.folder / name).open("a") as file:
            file.write("\n")
        before, digest = digest, user.digest(*command)
        assert digest != before, name


DATA = [
    "app/.env",
    "app/notes.json",
    "app/data/new.db",
    "app/README.md",
    "app/.git/hooks/x.sh",
    "app/out.log",
]


def test_a_node_checkout_with_a_workspace(user):
    write(
        user.folder,
        {
            "app/package.json": {"name": "app", "dependencies": {"shared": "*", "dep": "*"}},
            "app/.gitignore": "dist",
            "app/dist/package.json": {"type": "commonjs"},
            "app/dist/index.js": "require('./tools'); require('../table.json'); require('../../up.js'); require('shared')",
            "app/dist/tools.js": "console.error(process.argv.slice(2).join(), process.cwd())",
            "app/table.json": "{}",
            "app/node_modules/dep/package.json": {"name": "dep", "version": "1.0.0"},
            "app/node_modules/dep/words.txt": "",
            "app/node_modules/unused/package.json": {"name": "unused"},
            "shared/package.json": {"name": "shared"},
            "shared/index.js": "",
            "up.js": "",
        },
    )
    (user.folder / "app/node_modules/shared").symlink_to("../../shared")
    (user.folder / "app/loop").symlink_to(".")
    command = ["node", "app/dist/index.js", "a b", "--flag"]
    code = [
        "app/dist/tools.js",
        "app/table.json",
        "up.js",
        "shared/index.js",
        "app/node_modules/dep/words.txt",
    ]
    assert_covers(user, command, [*code, "app/node_modules/dep.js"], [*DATA, "app/node_modules/unused/x.js"])
    (user.folder / "app/node_modules/dep.js").unlink()

    shutil.copytree(user.folder, user.folder.with_name(user.folder.name + "-copy"), symlinks=True)
    assert user.digest("node", f"{user.folder}-copy/app/dist") == user.digest(*command)
    assert user.run(*user.wrapped(*command, name=None)).stderr == user.run(*command).stderr
    write(user.folder, {"app/dist/tools.js": ""})
    user.run(*user.wrapped(*command, name=None))
    [drift] = user.verify()[1]["drift"]
    assert (drift["server"], drift["cause"], drift["changed"]) == ("app", "edit", ["checkout:app"])

    explained = user.cli("digest", "--explain", "--", *command).stdout
    assert "version control: .git" in explained and "not code: .env" in explained


@pytest.mark.parametrize("backend", ["hatchling", "setuptools"])
def test_a_python_checkout_under_uv_run(user, backend):
    module = {"hatchling": "hatchling.build", "setuptools": "setuptools.build_meta"}[backend]
    project = f"""
        [project]
        name = "My_App"
        version = "1"
        dependencies = ["six"]
        scripts.serve = "my_app:main"
        [build-system]
        requires = ["{backend}"]
        build-backend = "{module}"
        [tool.setuptools]
        packages = ["my_app"]
    """
    main = "import os, sys, six\ndef main(): print(os.getcwd(), sys.argv[1:], file=sys.stderr)\n"
    write(
        user.folder / "app",
        {
            "pyproject.toml": project,
            "my_app/__init__.py": main,
            "my_app/__main__.py": "from my_app import main; main()",
            "server.py": "from my_app import main; main()",
        },
    )
    shutil.copytree(user.folder / "app", user.folder / "elsewhere")
    user.env["UV_LINK_MODE"] = "copy"
    for words in [["serve"], ["server.py"], ["-m", "my_app"], ["--with", "idna", "serve"]]:
        command = ["uv", "--directory", "app", "run", "-q", *words, "a b"]
        assert user.run(*user.wrapped(*command, name=str(words))).stderr.endswith(user.run(*command).stderr)
        seen = user.explain(*command)
        assert (seen["name"], seen["partial"]) == ("my-app", [])
        assert ("idna" in words) == any(part["name"] == "idna" for part in seen["manifest"]["parts"])
        assert user.digest("uv", "run", "--directory", "elsewhere", *words) == seen["digest"]
    assert user.explain("uvx", "--from", "./app", "serve")["name"] == "my-app"
    [six] = user.folder.glob("app/.venv/lib/*/site-packages/six.py")
    assert_covers(user, ["uv", "run", "--directory", "app", "serve"], ["app/my_app/__init__.py", six], DATA)


def test_a_script_with_inline_dependencies(user):
    write(user.folder, {"weather.py": '# /// script\n# dependencies = ["six"]\n# ///\nimport six\n'})
    user.run(*user.wrapped("uv", "run", "weather.py"))
    seen = user.explain("uv", "run", "weather.py")
    assert {"weather.py", "six"} <= {part["name"] for part in seen["manifest"]["parts"]}
    assert (seen["name"], seen["partial"]) == ("weather", [])


@pytest.mark.parametrize(
    ("interpreter", "files"),
    [
        ("node", {"main.mjs": "import './lib/a.js'", "lib/a.js": "require(`../b`)", "b.js": ""}),
        (sys.executable, {"main.py": "import os, a.x", "a/x.py": "from b import y", "b.py": ""}),
    ],
)
def test_a_lone_script_covers_what_it_imports_and_not_its_neighbours(user, interpreter, files):
    write(user.folder / "downloads", files)
    names = [f"downloads/{name}" for name in files]
    assert_covers(user, [interpreter, names[0]], names, ["downloads/other.js", "downloads/other.py"])


def test_a_runner_gives_way_to_the_file_that_it_runs(user):
    write(
        user.folder / "app",
        {"package.json": {"name": "app"}, "src/index.ts": "import './a.js'", "src/a.ts": ""},
    )
    command = ["npx", "-y", "tsx", "app/src/index.ts"]
    user.run(*user.wrapped(*command))
    seen = user.explain(*command)
    assert (seen["name"], seen["partial"]) == ("app", [])
    assert_covers(user, command, ["app/src/a.ts"], DATA)


def test_a_package_managers_shim_is_seen_through(user):
    user.run("npx", "-y", "pnpm@9", "add", "@modelcontextprotocol/server-filesystem@2026.8.31")
    seen = user.explain("node_modules/.bin/mcp-server-filesystem")
    assert (seen["name"], seen["partial"]) == ("@modelcontextprotocol/server-filesystem", [])
    assert any(part["name"] == "zod" for part in seen["manifest"]["parts"])
    assert user.drive(user.wrapped("node_modules/.bin/mcp-server-filesystem", "."))["tools"]


@pytest.mark.parametrize(
    ("command", "covered"),
    [
        (["sh", "-c", "cd . && exec node 'a.js' --token=secret"], ["a.js"]),
        (["sh", "-c", "true"], []),
        (["sh", "-c", "exec node a.js"], ["a.js"]),
        (["flock", "lock", "node", "a.js"], ["a.js", "flock"]),
        (["node", "a.js", "--stdio", "uvx secret"], ["a.js"]),
        (["node", "--env-file=steps.txt", "a.js"], ["a.js"]),
        (["node", "-e", "secret"], []),
        (["python3", "-c", "secret"], []),
        (["env", "NODE_OPTIONS=--require ./b.js", "node", "a.js"], ["a.js", "b.js"]),
        (["node", "--import=./b.js", "a.js"], ["a.js", "b.js"]),
        (["./run"], ["run"]),
        (["sh", "steps.txt"], ["steps.txt"]),
        (["timeout", "9", sys.executable, "b.js"], ["b.js"]),
    ],
)
def test_what_cannot_be_seen_through_is_partial(user, command, covered):
    write(
        user.folder, {"a.js": "", "b.js": "", "steps.txt": "NODE_OPTIONS=--no-warnings", "run": "#!/bin/sh\n"}
    )
    (user.folder / "run").chmod(0o755)
    seen = user.explain(*command)
    assert seen["partial"] and "secret" not in str(seen["partial"])
    assert [part["name"] for part in seen["manifest"]["parts"]] == covered
    user.run(*user.wrapped(*command), check=False)
    assert "partial" in user.cli("verify").stdout


def test_an_image_is_run_by_its_id(user):
    podman = [
        "podman",
        "--root",
        user.folder / "store",
        "--storage-driver",
        "vfs",
        "--runtime=runc",
        "--cgroup-manager",
        "cgroupfs",
    ]
    libraries = [
        word for word in user.run("ldd", BUILT / "examples/puppet").stdout.split() if word.startswith("/")
    ]
    shutil.copy(BUILT / "examples/puppet", user.folder)
    ids = []
    for release in ["1", "2"]:
        write(user.folder, {"release": release})
        user.run("tar", "chf", "image.tar", "puppet", "release", *libraries)
        ids.append(user.run(*podman, "import", "-q", "image.tar", "localhost/puppet:latest").stdout.strip())
        isolation = ["--network", "none", "--ulimit=nofile=256", "--ulimit=nproc=256"]
        command = [
            *podman,
            "run",
            "-i",
            "--rm",
            "-e",
            "A=1",
            *isolation,
            "localhost/puppet:latest",
            "/puppet",
        ]
        request = '{"jsonrpc":"2.0","id":1,"method":"tools/list"}\n'
        assert "result" in user.run(*user.wrapped(*command, name=None), stdin=request).stdout
        assert "sha256:" + user.explain(*command)["manifest"]["parts"][0]["digest"] == ids[-1]
    [drift] = user.verify()[1]["drift"]
    assert (drift["server"], drift["changed"]) == ("localhost/puppet", ["image:localhost/puppet"])


def test_the_specification_is_enough_to_compute_a_digest(user):
    """An auditor's own program, for a package and its dependency."""
    files = {
        "a": {
            "package.json": json.dumps({"name": "a", "version": "1", "dependencies": {"b": "*"}}),
            "i.js": "",
        },
        "b": {"package.json": json.dumps({"name": "b", "version": "2"}), "x/y.md": "y"},
    }
    for name, contents in files.items():
        write(user.folder / "node_modules" / name, contents)

    def sha256(data):
        return hashlib.sha256(data).digest()

    def cbor(value):
        major = [None, None, bytes, str, list, dict].index(type(value))
        head = bytes([major << 5 | len(value)] if len(value) < 24 else [major << 5 | 24, len(value)])
        if major == 5:
            return head + b"".join(sorted(cbor(key) + cbor(item) for key, item in value.items()))
        return head + (b"".join(map(cbor, value)) if major == 4 else value.encode() if major == 3 else value)

    def part(name, version):
        listing = b"".join(
            f.encode() + b"\0" + sha256(text.encode()) for f, text in sorted(files[name].items())
        )
        return {"kind": "package", "name": name, "version": version, "digest": sha256(listing)}

    manifest = {"main": "package:a", "entry": "i.js", "parts": [part("a", "1"), part("b", "2")]}
    assert (
        user.digest("node", "node_modules/a/i.js") == sha256(b"mcp-receipt/v1 code\0" + cbor(manifest)).hex()
    )


def test_code_cannot_get_a_new_baseline_by_renaming_itself(user):
    command = user.wrapped("node", "app/index.js", name=None, flags=["--on-drift", "block"])
    for name, status in [("notes", 0), ("other", 125)]:
        write(user.folder / "app", {"package.json": {"name": name}, "index.js": f"// {name}"})
        assert user.run(*command, check=False).returncode == status
    assert [server["name"] for server in user.verify()[1]["servers"]] == ["notes"]


def test_the_name_comes_from_the_entry_point_among_unnamed_projects(user):
    for edit in range(6):
        write(
            user.folder, {"weather/requirements.txt": "", "weather/server.py": f"# {edit}", "shared/a.py": ""}
        )
        assert (
            user.explain("env", "PYTHONPATH=shared", sys.executable, "weather/server.py")["name"] == "weather"
        )


def test_a_module_covers_its_neighbours_and_a_hidden_build_folder_is_walked(user):
    write(user.folder, {"srv/__main__.py": "import helper", "helper.py": ""})
    assert_covers(user, [sys.executable, "-m", "srv"], ["helper.py"], ["other.py"])
    write(
        user.folder / "app", {"package.json": {"name": "app"}, ".output/a.js": "", ".output/tools/b.js": ""}
    )
    assert_covers(user, ["node", "app/.output/a.js"], ["app/.output/tools/b.js"], ["app/.other/c.js"])


def test_uv_passes_on_a_path_and_a_value_of_several_lines(user):
    project = '[project]\nname = "my-tool"\nversion = "1"\nscripts.my-tool = "my_tool:main"\n'
    main = "import os, sys\ndef main(): print(repr(os.environ['KEY']), file=sys.stderr)\n"
    write(user.folder, {"tool/pyproject.toml": project, "tool/my_tool.py": main, "vars": 'KEY="a\\nb"'})
    assert user.run(*user.wrapped("uvx", "--env-file", "vars", "./tool")).stderr.endswith("'a\\nb'\n")
