// Drives a server with an official TypeScript client, and prints all that the client saw.
// Usage: node client.mjs MODE CALLS_JSON COMMAND...
// In the `sdk` modes, the command may be a URL.
const [mode, calls, command, ...args] = process.argv.slice(2);
const info = { name: "peer-test", version: "1" };
const server = { command, args, env: process.env };
const seen = { results: [] };
let client;

if (mode.startsWith("sdk")) {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const { CreateMessageRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  const capabilities = mode === "sdk-sampling" ? { sampling: {} } : {};
  client = new Client(info, { capabilities });
  if (capabilities.sampling) {
    const content = { type: "text", text: "sampled" };
    client.setRequestHandler(CreateMessageRequestSchema, () => ({ model: "m", role: "assistant", content }));
  }
  const http = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const isUrl = command.startsWith("http://");
  await client.connect(isUrl ? new http.StreamableHTTPClientTransport(new URL(command)) : new StdioClientTransport(server));
} else {
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  client = new Client(info, { versionNegotiation: { mode } });
  await client.connect(new StdioClientTransport(server));
  seen.revision = client.getNegotiatedProtocolVersion();
}

seen.server = client.getServerVersion();
seen.instructions = client.getInstructions();
seen.tools = (await client.listTools()).tools;
for (const { how, ...call } of JSON.parse(calls)) {
  seen.results.push(await run(call, how).catch((error) => ({ threw: error.message })));
}
await client.close();
console.log(JSON.stringify(seen));

async function run(call, how) {
  if (how === "cancel") {
    const abort = new AbortController();
    return client.callTool(call, undefined, { signal: abort.signal, onprogress: () => abort.abort("enough") });
  }
  if (how === "task") {
    let last;
    for await (last of client.experimental.tasks.callToolStream(call, undefined, { task: {} }));
    return last.result.content;
  }
  return client.callTool(call);
}
