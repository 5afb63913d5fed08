// Builds the addon for this machine into dist/. CARGO_PROFILE=dev is quicker than the default.
import { execFileSync } from "node:child_process";
import { copyFileSync } from "node:fs";

const flags = ["--locked", "--profile", process.env.CARGO_PROFILE ?? "release", "--message-format=json-render-diagnostics"];
const options = { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"], maxBuffer: Infinity };
const messages = execFileSync("cargo", ["build", ...flags], options).trim().split("\n").map((line) => JSON.parse(line));
const addon = messages.findLast(({ target }) => target?.name === "mcp_receipt_node");
copyFileSync(addon.filenames[0], `dist/${process.platform}-${process.arch}.node`);
