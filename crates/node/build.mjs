// Builds the addon and the command line for this machine into dist/. CARGO_PROFILE=dev is quicker than the default.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync } from "node:fs";
import { basename } from "node:path";

const packages = ["--package", "mcp-receipt-node", "--package", "mcp-receipt"];
const flags = ["--locked", "--profile", process.env.CARGO_PROFILE ?? "release", "--message-format=json-render-diagnostics"];
const options = { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"], maxBuffer: Infinity };
const messages = execFileSync("cargo", ["build", ...packages, ...flags], options).trim().split("\n").map((line) => JSON.parse(line));
const built = (name) => messages.findLast(({ target }) => target?.name === name);

const folder = `dist/node_modules/mcp-receipt-${process.platform}-${process.arch}`;
const { executable } = built("mcp-receipt");
mkdirSync(folder, { recursive: true });
copyFileSync(built("mcp_receipt_node").filenames[0], `${folder}/addon.node`);
copyFileSync(executable, `${folder}/${basename(executable)}`);
