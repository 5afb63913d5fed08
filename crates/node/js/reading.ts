import { native } from "./native.js";
import type { Tainted } from "./taint.js";
import { micros } from "./time.js";

/** The flags of `mcp-receipt verify`. A key may also be the path of a file of keys. */
export interface Questions {
  signers?: string[];
  checkpoints?: string[];
  witnesses?: string[];
  approvers?: string[];
  expect?: string[];
  since?: Date;
  until?: Date;
  everySignature?: boolean;
  strict?: boolean;
  home?: string;
}

/** One change under a server's name. */
export interface Finding {
  server: string;
  class: string;
  seq: number;
  through: number;
  silent: boolean;
  approved: boolean;
  added: string[];
  removed: string[];
  changed: string[];
  [field: string]: unknown;
}

/** What `mcp-receipt verify --json` prints. All is well only if `exit_code` is 0. */
export interface Report {
  exit_code: number;
  status: "intact" | "incomplete" | "damaged";
  entries: number;
  origin: string | null;
  root: string;
  signer: { key: string | null; trusted: boolean; succession: string[] };
  problem: { seq: number; offset: number; reason: string } | null;
  drift: Finding[];
  taint: Tainted[];
  kinds: Record<string, number>;
  [field: string]: unknown;
}

/** A line of `mcp-receipt show --json`. Its texts are untrusted, and `time` is in microseconds. */
export interface Entry {
  seq: number;
  time: number;
  kind: string;
  server: string | null;
  method: string | null;
  name: string | null;
  outcome: string | null;
  body: Record<string, unknown>;
}

/**
 * Verifies a log, a bundle or a proof; by default the home's log. Damage is in the report.
 * It rejects if there is no verdict, as for a missing file.
 */
export async function verify(path?: string, questions: Questions = {}): Promise<Report> {
  return JSON.parse(await native.verify(path, encode(questions)));
}

/** Yields the entries that verify, and then throws if the file is damaged. Without `signers`, it doesn't judge who signed. */
export async function* entries(path?: string, questions: Questions = {}): AsyncGenerator<Entry> {
  const reader = await native.entries(path, encode(questions));
  for (let batch; (batch = await reader.nextBatch()); ) yield* JSON.parse(batch);
}

function encode({ since, until, ...rest }: Questions): string {
  return JSON.stringify({ ...rest, since: micros(since), until: micros(until) });
}
