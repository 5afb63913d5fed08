// The client for the conformance suite's scenarios: the official one, by itself or on stdio behind the proxy.
// Usage: node conformance_client.mjs [PROXY] URL
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { createInterface } from "node:readline";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const url = process.argv.at(-1);
const proxy = process.argv.length > 3 ? process.argv[2] : undefined;
const { MCP_CONFORMANCE_SCENARIO: scenario, MCP_CONFORMANCE_PROTOCOL_VERSION: revision } = process.env;
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const DOCUMENT = "https://conformance-test.local/client-metadata.json";
const MAX_LOGINS = 3;
const way = proxy ? throughProxy() : direct();

for (let logins = 0; ; logins += 1) {
  try {
    await work();
    break;
  } catch (error) {
    if (logins === MAX_LOGINS || !way.needsLogin(error)) throw error;
    await way.logIn();
  }
}

async function work() {
  const capabilities = { elicitation: { form: { applyDefaults: true } }, sampling: {}, roots: {} };
  const mode = revision >= "2026" ? "auto" : "legacy";
  const client = new Client({ name: "peer-test", version: "1" }, { capabilities, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: {} }));
  try {
    await client.connect(way.transport());
    const { tools } = await client.listTools();
    for (const call of context.toolCalls ?? tools.map((tool) => callOf(tool, tools))) {
      await client.callTool(call).catch((error) => {
        if (way.needsLogin(error)) throw error;
        console.error(error);
      });
    }
    if (scenario === "http-standard-headers") await useTheRest(client);
  } finally {
    await client.close();
  }
}

function callOf({ name }, tools) {
  const known = { add_numbers: { a: 1, b: 2 }, json_schema_echo: { schema: tools[0].inputSchema } };
  return { name, arguments: known[name] ?? {} };
}

async function useTheRest(client) {
  for (const { uri } of (await client.listResources()).resources) await client.readResource({ uri });
  for (const { name } of (await client.listPrompts()).prompts) await client.getPrompt({ name });
}

function direct() {
  const { client_id, client_secret } = context;
  const kept = { client: client_id && { client_id, client_secret } };
  const redirectUrl = "http://127.0.0.1/callback";
  const grant_types = ["authorization_code", "refresh_token"];
  const authProvider = {
    redirectUrl,
    clientMetadataUrl: scenario === "auth/basic-cimd" ? DOCUMENT : undefined,
    clientMetadata: { client_name: "peer-test", redirect_uris: [redirectUrl], grant_types },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => void (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => void (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
    redirectToAuthorization: (page) => void (kept.page = page),
  };
  // A busy suite may close an idle connection just as a request takes it.
  const options = { authProvider, requestInit: { headers: { connection: "close" } } };
  return {
    transport: () => (kept.transport = new StreamableHTTPClientTransport(new URL(url), options)),
    needsLogin: () => kept.page !== undefined,
    async logIn() {
      const answer = await fetch(kept.page, { redirect: "manual", ...options.requestInit });
      kept.page = undefined;
      await kept.transport.finishAuth(new URL(answer.headers.get("location")).searchParams);
    },
  };
}

// As a user would, it logs in when an error says to.
function throughProxy() {
  const env = { ...process.env, MCP_RECEIPT_HOME: mkdtempSync("home-"), SECRET: context.client_secret };
  const flags = [];
  if (scenario === "auth/basic-cimd") flags.push("--client-id", DOCUMENT);
  if (context.client_id) flags.push("--client-id", context.client_id, "--client-secret-env", "SECRET");
  const args = ["wrap", "--name", "remote", "--url", url];
  return {
    transport: () => new StdioClientTransport({ command: proxy, args, env }),
    needsLogin: (error) => error.message.includes("mcp-receipt login remote"),
    async logIn() {
      const login = spawn(proxy, ["login", "remote", "--no-browser", ...flags], { env });
      const ended = once(login, "close");
      for await (const line of createInterface(login.stderr)) {
        console.error(line);
        if (line.includes(", open http")) await fetch(line.split(" ").at(-1));
      }
      const [code] = await ended;
      if (code !== 0) throw new Error("the login failed");
    },
  };
}
