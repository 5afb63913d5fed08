import { native } from "./native.js";
import { program } from "./platform.js";
import { insistOnGuards, type SessionOptions } from "./recorder.js";

type Shared = "name" | "log" | "home" | "grant" | "lock" | "approvers" | "blockDrift" | "holdDrift" | "keepPayloads" | "unsynced";

/** The flags of `mcp-receipt wrap`. */
export interface WrapOptions extends Pick<SessionOptions, Shared> {
  /** The server's variables. */
  env?: Record<string, string>;
  /** For a URL. Their values go by `env`, and not by the command line. */
  headers?: Record<string, string>;
  /** Any others, such as `["--confine"]`. */
  flags?: string[];
}

/** A stdio server, in the fields that frameworks take. */
export interface StdioCommand {
  command: string;
  args: string[];
  env: Record<string, string>;
}

/** The command that runs `server` behind `mcp-receipt wrap`. Give a list of words, or a URL. */
export function wrapped(server: string[] | string | URL, options: WrapOptions = {}): StdioCommand {
  insistOnGuards(options);
  const sort = Array.isArray(server) ? "command" : "url";
  return { command: program(), ...JSON.parse(native.wrapped(JSON.stringify({ ...options, [sort]: server }))) };
}
