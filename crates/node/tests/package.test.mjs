// The built package, with both official SDKs.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Client } from "@modelcontextprotocol/client";
import { Client as OldClient } from "@modelcontextprotocol/sdk/client/index.js";
import { InMemoryTransport } from "@modelcontextprotocol/sdk/inMemory.js";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { clearTaint, entries, Recorder, verify, wrap } from "mcp-receipt";
import { stdio } from "mcp-receipt/client";
import { stdio as oldStdio } from "mcp-receipt/sdk";

const ROOT = join(import.meta.dirname, "../../..");
const VECTORS = join(ROOT, "test-vectors/generated");
const EVERYTHING = join(ROOT, "crates/cli/tests/peers/node_modules/.bin/mcp-server-everything");
const ASSERTED = { name: "tools", digest: "ab".repeat(32) };
const INFO = { name: "test", version: "1" };
const cli = (...words) => execFileSync(join(ROOT, "target/debug/mcp-receipt"), words, { encoding: "utf8" });

beforeEach(() => {
  process.chdir(mkdtempSync(join(tmpdir(), "mcp-receipt-")));
  process.env.MCP_RECEIPT_HOME = join(process.cwd(), "home");
});
afterEach(() => rmSync(process.cwd(), { recursive: true }));

async function rows(kind, path) {
  const all = [];
  for await (const entry of entries(path)) if (!kind || entry.kind === kind) all.push(entry);
  return all;
}

async function connect(side, options) {
  const [client, server] = [new Client(INFO), new Server(INFO, { capabilities: { tools: {} } })];
  const tools = ["search", "shell"].map((name) => ({ name, inputSchema: { type: "object", properties: { q: {} } } }));
  server.setRequestHandler(ListToolsRequestSchema, () => ({ tools }));
  server.setRequestHandler(CallToolRequestSchema, () => ({ content: [] }));
  const [near, far] = InMemoryTransport.createLinkedPair();
  const end = (transport, own) => (own === side ? wrap(transport, { ...ASSERTED, side, ...options }) : transport);
  await server.connect(end(far, "server"));
  await client.connect(end(near, "host"));
  const closed = new Promise((resolve) => (server.onclose = resolve));
  return { client, close: () => Promise.all([client.close(), closed]) };
}

test("every vector gets its verdict", async () => {
  const recorded = { file: "../recorded/filesystem.cbor", signer: join(VECTORS, "../recorded/filesystem.vkey") };
  Object.assign(recorded, { checkpoint: "../recorded/filesystem.note", exit: 0, status: "intact", entries: 30 });
  for (const vector of [...JSON.parse(readFileSync(join(VECTORS, "manifest.json"))), recorded]) {
    const verdict = verify(join(VECTORS, vector.file), {
      signers: vector.signer ? [vector.signer] : undefined,
      checkpoints: vector.checkpoint ? [join(VECTORS, vector.checkpoint)] : [],
      witnesses: vector.witness ? [vector.witness] : [],
      everySignature: vector.every_signature,
    });
    if (vector.exit === 2) {
      await assert.rejects(verdict, /version/);
      continue;
    }
    const report = await verdict;
    const found = [report.exit_code, report.status, report.entries, report.problem?.seq];
    assert.deepEqual(found, [vector.exit, vector.status, vector.entries, vector.problem_seq ?? undefined], vector.file);
  }
});

test("messages are recorded in order, and reports and entries are the CLI's", async () => {
  const recorder = await Recorder.start({ ...ASSERTED, principal: "service" });
  const calls = Array.from({ length: 300 }, (_, id) => JSON.stringify({ id, method: "tools/call", params: { name: `t${id}` } }));
  const actions = calls.map((call) => recorder.record("host", call, { trace: "t" }));
  const refused = recorder.record("host", Buffer.from("{"));
  await recorder.close();
  assert.deepEqual((await Promise.all(actions)).map(({ forward }) => `${forward}`), calls);
  assert.match(`${(await refused).reply}`, /-32700/);
  const receipts = (await rows("call")).map(({ name, body }) => [name, body.principal, body.trace]);
  assert.deepEqual(receipts, calls.map((_, id) => [`t${id}`, "service", "t"]));
  assert.deepEqual(await verify(), JSON.parse(cli("verify", "--json")));
  assert.deepEqual(await rows(), cli("show", "--json").trim().split("\n").map((line) => JSON.parse(line)));
  assert.deepEqual((await verify(undefined, { since: new Date(Date.now() + 1) })).served, []);
});

test("bad input is a clear error", async () => {
  await assert.rejects(Recorder.start({}), /command or its digest/);
  await assert.rejects(Recorder.start({ ...ASSERTED, grants: "g" }), /unknown field `grants`/);
  await assert.rejects(new Client(INFO).connect(stdio({ command: "no-such-program" })), /can't find the program/);
  await assert.rejects(Recorder.start({ ...ASSERTED, token: undefined }), /leave it out/);
  await assert.rejects(Recorder.start({ ...ASSERTED, on_drift() {} }), /unknown field `on_drift`/);
  await assert.rejects(verify(undefined, { signers: [] }), /is empty/);
  await assert.rejects(verify(undefined, { since: new Date("never") }), RangeError);
  await assert.rejects(rows("", join(VECTORS, "edited.cbor")), /damaged/);
});

for (const side of ["host", "server"]) {
  test(`a grant holds at the ${side}'s end, even for a tool that was not listed`, async () => {
    cli("grant", "issue", "--tool", "search", "--arg", "q=yes", "--out", "g");
    // More than libuv has threads.
    const options = { grant: "g", labels: ({ method }) => ({ principal: method.length && "tenant-7", trace: null }) };
    const pairs = await Promise.all(Array.from({ length: 6 }, () => connect(side, options)));
    await Promise.all(pairs.map(({ client }) => client.callTool({ name: "search", arguments: { q: "yes" } })));
    const [{ client }] = pairs;
    await assert.rejects(client.callTool({ name: "search", arguments: { q: "no" } }), /must be `yes`/);
    await assert.rejects(client.callTool({ name: "shell" }), /doesn't allow/);
    assert.deepEqual((await client.listTools()).tools.map(({ name }) => name), ["search"]);
    await Promise.all(pairs.map(({ close }) => close()));

    const { exit_code, kinds } = await verify();
    assert.deepEqual([exit_code, kinds.refusal, kinds.close], [0, 2, 6]);
    assert.ok((await rows("result")).every(({ outcome }) => outcome === "ok"));
    assert.ok((await rows("session"))[0].body.reencoded);
    assert.equal((await rows("refusal"))[0].body.principal, "tenant-7");
  });
}

test("under blocking, a call is refused if its listing fails or the recorder closes first", async () => {
  const recorder = await Recorder.start({ ...ASSERTED, blockDrift: true });
  const call = (ask) => recorder.record("host", '{"id":1,"method":"tools/call","params":{"name":"a"}}', { ask });
  const failed = await call(() => Promise.reject(new Error("503")));
  let closed;
  const hung = await call(() => new Promise(() => (closed = recorder.close())));
  await closed;
  for (const { reply } of [failed, hung]) assert.match(`${reply}`, /has not got the server's list/);
  assert.deepEqual((await rows("result")).map(({ outcome }) => outcome), ["lost", "lost"]);
});

test("a server's listing knows who asks, and its transport's handlers stay", async () => {
  const [server, [near, far], seen] = [new Server(INFO, { capabilities: { tools: {} } }), InMemoryTransport.createLinkedPair(), []];
  server.setRequestHandler(ListToolsRequestSchema, (_, { authInfo }) => seen.push(authInfo) && { tools: [] });
  far.onclose = () => seen.push("closed");
  await server.connect(wrap(far, { ...ASSERTED, side: "server", blockDrift: true }));
  const answered = new Promise((resolve) => (near.onmessage = resolve));
  await near.send({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "a" } }, { authInfo: "alice" });
  await answered;
  await server.close();
  assert.deepEqual([...new Set(seen)], ["alice", "closed"]);
});

test("a write that waits leaves the event loop free", async () => {
  const { client, close } = await connect("host");
  const holder = spawn("flock", ["home/log.cbor.lock", "-c", "echo held; cat"]);
  await once(holder.stdout, "data");
  const call = client.callTool({ name: "shell" });
  assert.equal(await Promise.race([call, setTimeout(300, "waiting")]), "waiting");
  holder.stdin.end();
  assert.deepEqual((await call).content, []);
  await close();
});

for (const [version, newClient, transport] of [
  [1, () => new OldClient(INFO), oldStdio],
  [2, () => new Client(INFO, { versionNegotiation: { mode: "auto" } }), stdio],
]) {
  test(`stdio of SDK ${version} runs the hashed code as the SDK would, and blocks a change`, async () => {
    process.env.SECRET = "the host's own";
    mkdirSync("server");
    const source = `(await import("node:fs")).writeFileSync("started", ""); await import(${JSON.stringify(EVERYTHING)});`;
    writeFileSync("server/s.mjs", source);
    const found = [];
    async function environment() {
      const [client, server] = [newClient(), { command: "node", args: ["s.mjs"], cwd: "server", env: { GIVEN: "yes" } }];
      try {
        await client.connect(transport(server, { name: "s", blockDrift: true, onDrift: (finding) => found.push(finding.class) }));
        return JSON.parse((await client.callTool({ name: "get-env", arguments: {} })).content[0].text);
      } finally {
        await client.close();
      }
    }
    const { GIVEN, SECRET } = await environment();
    assert.deepEqual([GIVEN, SECRET], ["yes", undefined]);
    assert.equal((await rows("session"))[0].body.server, cli("digest", "--", "node", "server/s.mjs").slice(0, 64));
    rmSync("server/started");
    writeFileSync("server/s.mjs", `${source} // changed`);
    await assert.rejects(environment(), /approve s/);
    assert.deepEqual([existsSync("server/started"), found], [false, ["code"]]);
    cli("approve", "s");
    await environment();
  });
}

test("taint is by principal", async () => {
  cli("grant", "issue", "--tool", "*", "--taints", "search", "--clean-only", "shell", "--out", "g");
  const [a, b] = await Promise.all(["a", "b"].map((principal) => connect("host", { grant: "g", principal })));
  await a.client.callTool({ name: "search" });
  await assert.rejects(a.client.callTool({ name: "shell" }), /taint clear --principal=a/);
  await b.client.callTool({ name: "shell" });
  const { taint } = await verify();
  assert.equal(taint[0].principal, "a");
  await assert.rejects(clearTaint(undefined, { by: "gateway" }), TypeError);
  assert.deepEqual(await clearTaint("a", { by: "gateway" }), taint);
  await a.client.callTool({ name: "shell" });
  await Promise.all([a.close(), b.close()]);
});
