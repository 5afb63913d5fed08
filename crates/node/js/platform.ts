// What is compiled comes in a package for each platform. A build from source has its own in dist/node_modules.
import { createRequire } from "node:module";

const PACKAGE = `mcp-receipt-${process.platform}-${process.arch}`;

export function fileOfPlatform(name: string): string {
  try {
    return createRequire(import.meta.url).resolve(`${PACKAGE}/${name}`);
  } catch (cause) {
    throw new Error(`the package ${PACKAGE} is missing; install it beside mcp-receipt, or build mcp-receipt from source`, { cause });
  }
}

export function program(): string {
  return fileOfPlatform(process.platform === "win32" ? "mcp-receipt.exe" : "mcp-receipt");
}
