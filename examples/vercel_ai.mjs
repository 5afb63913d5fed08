// A server for the Vercel AI SDK. Pass `tools` to `generateText`.
import { createMCPClient } from "@ai-sdk/mcp";
import { StdioMCPTransport } from "@ai-sdk/mcp/mcp-stdio";
import { wrapped } from "mcp-receipt";

const server = wrapped(["mcp-server-filesystem", "."], { name: "files", grant: "files.grant" });

const client = await createMCPClient({ transport: new StdioMCPTransport(server) });
const tools = await client.tools();
console.log(Object.keys(tools));
console.log(await tools.list_allowed_directories.execute({}, { toolCallId: "1", messages: [] }));
await client.callTool({ name: "write_file", arguments: { path: "a", content: "b" } }).catch(({ message }) => console.log(message));
await client.close();
