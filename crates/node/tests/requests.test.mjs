// Deciding, handing over evidence, and a signer of the host's own.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterEach, beforeEach, test } from "node:test";

import { approve, bundle, prove, Recorder, reject, submit, verify, wrapped } from "mcp-receipt";

const BINARY = join(import.meta.dirname, "../../../target/debug/mcp-receipt");
const CALL = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "prompts/list" });

beforeEach(() => {
  process.chdir(mkdtempSync(join(tmpdir(), "mcp-receipt-")));
  process.env.MCP_RECEIPT_HOME = join(process.cwd(), "home");
});
afterEach(() => rmSync(process.cwd(), { recursive: true }));

function service(name) {
  const { publicKey, privateKey } = generateKeyPairSync("ed25519");
  return {
    name,
    publicKey: Buffer.from(publicKey.export({ format: "jwk" }).x, "base64url"),
    async sign(message) {
      if (this.isDown) throw new Error("the key service is away");
      return sign(null, message, privateKey);
    },
  };
}

async function run(place, options) {
  const recorder = await Recorder.start({ name: "search", url: `https://example.com/${place}`, ...options });
  return recorder.record("host", CALL).finally(() => recorder.close());
}

test("a host with its own signer decides and hands over evidence", async () => {
  const signer = service("example.com/host");
  const blocking = { signer, blockDrift: true };
  const [receipt] = (await run("a", { signer })).receipts;
  assert.equal((await run("b", blocking)).refused, "unapproved");
  assert.equal((await approve("search", { by: "operator", signer })).approved.length, 1);
  assert.equal((await run("b", blocking)).refused, undefined);
  await run("c", blocking);
  assert.equal((await reject("search", { by: "operator", reason: "no", signer })).release.reason, "no");

  const signers = [(await verify()).signer.key];
  const files = [await prove(receipt, { signer }), await bundle({ signer }), await bundle({ entries: [receipt.seq], signer })];
  const seen = [];
  for (const file of files) {
    writeFileSync("file", file);
    const report = await verify("file", { signers });
    seen.push([report.exit_code, report.kinds.call]);
  }
  assert.deepEqual(seen, [[0, 1], [0, 2], [0, 1]]);
  await assert.rejects(approve("search", { by: "operator", resaon: "typo", signer }), /resaon/);
});

test("a signer that fails refuses the call, and the session goes on", async () => {
  const signer = service("example.com/host");
  const recorder = await Recorder.start({ name: "a", digest: "ab".repeat(32), signer });
  signer.isDown = true;
  const { refused, receipts, reply } = await recorder.record("host", CALL);
  assert.deepEqual([refused, receipts], ["unrecorded", []]);
  assert.match(`${reply}`, /is away/);
  signer.isDown = false;
  assert.equal((await recorder.record("host", CALL)).refused, undefined);
  await recorder.close();
  assert.equal((await verify()).status, "intact");
});

test("a witness cosigns", async (t) => {
  const witness = service("example.com/witness");
  const key = Buffer.concat([Buffer.of(4), witness.publicKey]);
  const id = createHash("sha256").update(`${witness.name}\n`).update(key).digest().subarray(0, 4);
  const vkey = `${witness.name}+${id.toString("hex")}+${key.toString("base64")}`;
  const server = createServer(async (request, response) => {
    const [, note] = (await text(request)).split("\n\n");
    const seconds = Math.floor(Date.now() / 1000);
    const time = Buffer.alloc(8);
    time.writeBigUInt64BE(BigInt(seconds));
    const signature = await witness.sign(Buffer.from(`cosignature/v1\ntime ${seconds}\n${note}\n`));
    response.end(`\u2014 ${witness.name} ${Buffer.concat([id, time, signature]).toString("base64")}\n`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());

  await run("a");
  execFileSync(BINARY, ["witness", "add", `http://127.0.0.1:${server.address().port}`, vkey]);
  assert.deepEqual((await submit()).map(({ error }) => error), [null]);
  assert.equal((await verify(undefined, { witnesses: [vkey] })).exit_code, 0);
});

test("a wrapped command has full paths, keeps headers off the command line, and names a mistake", () => {
  const { command, args, env } = wrapped(new URL("https://example.invalid/mcp"), { grant: "g", holdDrift: true, headers: { "X-Key": "s3cret" } });
  const files = ["--home", process.env.MCP_RECEIPT_HOME, "--grant", join(process.cwd(), "g")];
  const remote = ["--url", "https://example.invalid/mcp", "--header-env", "X-Key=MCP_RECEIPT_HEADER_0"];
  assert.deepEqual([args, env], [["wrap", ...files, "--on-drift", "hold", ...remote], { MCP_RECEIPT_HEADER_0: "s3cret" }]);
  assert.match(execFileSync(command, ["--version"], { encoding: "utf8" }), /^mcp-receipt /);
  assert.throws(() => wrapped("npx -y server"), /list of words/);
  assert.throws(() => wrapped(["cat"], { grant: undefined }), /leave it out/);
  assert.throws(() => wrapped(["cat"], { blockdrift: true }), /blockdrift/);
});
