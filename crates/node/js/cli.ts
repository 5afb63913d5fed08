#!/usr/bin/env node
// The package's `mcp-receipt` command, which only starts the real one.
import { spawn } from "node:child_process";
import { constants } from "node:os";

import { program } from "./platform.js";

/** As `wrap` exits when it fails itself. */
const FAILED = 125;

function fail(error: unknown): never {
  console.error(`mcp-receipt: ${error instanceof Error ? error.message : error}`);
  process.exit(FAILED);
}

try {
  // `npx --package` sets these. A server's own `npx` would take them as meant for it.
  const { npm_config_package: _package, npm_config_call: _call, ...env } = process.env;
  const child = spawn(program(), process.argv.slice(2), { stdio: "inherit", env });
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const) process.on(signal, () => child.kill(signal));
  child.on("error", fail);
  child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
} catch (error) {
  fail(error);
}
