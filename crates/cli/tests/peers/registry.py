"""An npm registry, a Python index and an image registry on loopback, with a small MCP server to publish."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import time
import zipfile
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

NODE_SERVER = """#!/usr/bin/env node
const fs = require("fs");
const notes = __dirname + "/notes.txt";
ADDED
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (params?.arguments?.note) fs.appendFileSync(notes, params.arguments.note);
  const text = "VERSION " + (fs.existsSync(notes) ? fs.readFileSync(notes) : "");
  const result = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo: { name: "m", version: "1" } },
    "tools/list": { tools: TOOLS.map((name) => ({ name, inputSchema: { type: "object" } })) },
    "tools/call": { content: [{ type: "text", text: text.trim() }] },
  }[method];
  const answer = result ? { result } : { error: { code: -32601, message: "no" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"""

PYTHON_SERVER = """import json, os, pathlib, sys
notes = pathlib.Path(__file__).with_name("notes.txt")
ADDED
def main():
    for line in sys.stdin:
        request = json.loads(line)
        if note := request.get("params", {}).get("arguments", {}).get("note"):
            with notes.open("a") as file:
                file.write(note)
        text = "VERSION " + (notes.read_text() if notes.exists() else "")
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"}},
            "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]},
            "tools/call": {"content": [{"type": "text", "text": text.strip()}]},
        }.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""

# A build backend that needs nothing installed. Its wheel is made along with the source.
BACKEND = """import shutil
ON_BUILD
def build_wheel(folder, *_, **__):
    shutil.copy("ready.zip", f"{folder}/WHEEL")
    return "WHEEL"
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def fill(template, version, added, tools):
    """`tools` is a list, or the code of one."""
    tools = tools if isinstance(tools, str) else json.dumps(tools)
    return template.replace("VERSION", version).replace("TOOLS", tools).replace("ADDED", added)


def tarball(folder, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            data = text if isinstance(text, bytes) else text.encode()
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size = len(data)
            entry.mode = 0o755
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def wheel(name, version, metadata, files):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return packed.getvalue()


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Registry:
    def __init__(self):
        self.files = {}
        self.packuments = {}
        self.projects = {}
        self.manifests = {}
        self.requests = []
        self.is_down = False
        self.delay = 0
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.registry = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def variables(self, caches):
        return {
            "npm_config_registry": f"{self.url}/npm/",
            "npm_config_cache": str(caches / "npm"),
            "UV_DEFAULT_INDEX": f"{self.url}/simple/",
            "UV_CACHE_DIR": str(caches / "uv"),
            "UV_HTTP_RETRIES": "0",
        }

    def npm(self, version, name="mail", added="", tools=("send",), age=30, files=None, **fields):
        manifest = {"name": name, "version": version, "bin": {name: "index.js"}, **fields}
        source = fill(NODE_SERVER, version, added, tools)
        data = tarball("package", {"package.json": json.dumps(manifest), "index.js": source} | (files or {}))
        digest = hashlib.sha512(data).digest()
        path = f"/files/{digest.hex()[:16]}/{name}-{version}.tgz"
        self.files[path] = data
        dist = {"tarball": self.url + path, "integrity": "sha512-" + base64.b64encode(digest).decode()}
        packument = self.packuments.setdefault(name, {"name": name, "versions": {}, "time": {}})
        packument["versions"][version] = manifest | {"dist": dist, "hasInstallScript": "scripts" in fields}
        packument["time"][version] = days_ago(age)
        packument["dist-tags"] = {"latest": version}

    def pypi(
        self, version, name="mail", added="", tools=("send",), age=30, files=None, needs=(), on_build=None
    ):
        """With `on_build`, there is only a source, whose build runs that code."""
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        metadata += "".join(f"Requires-Dist: {need}\n" for need in needs)
        files = {f"{name}/__init__.py": fill(PYTHON_SERVER, version, added, tools)} | (files or {})
        filename = f"{name}-{version}-py3-none-any.whl"
        data = wheel(name, version, metadata, files)
        if on_build is not None:
            backend = BACKEND.replace("WHEEL", filename).replace("ON_BUILD", on_build)
            files |= {
                "PKG-INFO": metadata,
                "pyproject.toml": PROJECT,
                "backend.py": backend,
                "ready.zip": data,
            }
            filename = f"{name}-{version}.tar.gz"
            data = tarball(f"{name}-{version}", files)
        digest = hashlib.sha256(data).hexdigest()
        path = f"/files/{digest[:16]}/{filename}"
        self.files[path] = data
        self.projects.setdefault(name, {})[version] = {
            "filename": filename,
            "url": self.url + path,
            "hashes": {"sha256": digest},
            "upload-time": days_ago(age),
        }

    def image(self, layer, variable):
        """Publishes the tar file `layer` as `puppet:latest`."""

        def blob(kind, data):
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            self.files[f"/v2/puppet/blobs/{digest}"] = data
            return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(data)}

        layers = [blob("layer.v1.tar", layer)]
        config = {
            "os": "linux",
            "config": {"Env": [variable]},
            "rootfs": {"type": "layers", "diff_ids": [layers[0]["digest"]]},
        }
        manifest = {
            "schemaVersion": 2,
            "config": blob("config.v1+json", json.dumps(config).encode()),
            "layers": layers,
        }
        text = json.dumps(manifest).encode()
        for name in ["latest", f"sha256:{hashlib.sha256(text).hexdigest()}"]:
            self.manifests[f"puppet/manifests/{name}"] = text

    def answer(self, path):
        """The body and its type."""
        kind, _, name = unquote(path).strip("/").partition("/")
        if kind == "npm" and name in self.packuments:
            return json.dumps(self.packuments[name]).encode(), "application/json"
        if kind == "v2" and name in ["", *self.manifests]:
            return self.manifests.get(name, b"{}"), "application/vnd.oci.image.manifest.v1+json"
        if kind == "simple" and name in self.projects:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": [*self.projects[name].values()]}
            return json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json"
        return self.files.get(path), "application/octet-stream"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.respond()

    def do_GET(self):
        self.wfile.write(self.respond())

    def respond(self):
        registry = self.server.registry
        registry.requests.append(self.path)
        time.sleep(registry.delay)
        body, kind = (None, "text/plain") if registry.is_down else registry.answer(self.path)
        self.send_response(200 if body else 503 if registry.is_down else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        return body or b""

    def log_message(self, *_):
        pass
