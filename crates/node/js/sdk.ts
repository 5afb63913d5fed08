import { getDefaultEnvironment, StdioClientTransport, type StdioServerParameters } from "@modelcontextprotocol/sdk/client/stdio.js";

import type { SessionOptions } from "./recorder.js";
import { type ReceiptTransport, spawning, type TransportOptions } from "./transport.js";

/** Use it in place of `new StdioClientTransport(server)` of `@modelcontextprotocol/sdk`. It starts the code that it hashed. */
export function stdio(server: StdioServerParameters, options: SessionOptions & TransportOptions = {}): ReceiptTransport {
  return spawning(StdioClientTransport, getDefaultEnvironment, server, options);
}
