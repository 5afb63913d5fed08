// The commands that decide, or hand over evidence.
import { describe, listener, type Signer } from "./callback.js";
import { native, type Receipt } from "./native.js";
import { micros } from "./time.js";

/** Which log, and who signs it. */
export interface Place {
  log?: string;
  home?: string;
  signer?: Signer;
}

/** Who decides, and why. */
export interface Decision extends Place {
  by: string;
  reason?: string;
  /** A version, or the start of a digest; by default the release that waits. */
  release?: string;
}

/** What goes into a bundle: a period, or the calls with these `seq`. */
export interface Bundling extends Place {
  since?: Date;
  until?: Date;
  entries?: number[];
  disclose?: boolean;
}

/** The size of the tree that a witness cosigned, or why it didn't. */
export interface Submission {
  witness: string;
  size: number | null;
  error: string | null;
}

/** As `mcp-receipt approve --json`. With a finding's `through`, it accepts nothing that came later. */
export async function approve(name: string, decision: Decision & { through?: number }): Promise<Record<string, unknown>> {
  return JSON.parse(`${await carryOut({ ...decision, verb: "approve", name })}`);
}

/** As `mcp-receipt reject --json`. */
export async function reject(name: string, decision: Decision): Promise<Record<string, unknown>> {
  return JSON.parse(`${await carryOut({ ...decision, verb: "reject", name })}`);
}

/** A bundle of one log, without its archives. */
export async function bundle({ since, until, ...rest }: Bundling = {}): Promise<Buffer> {
  return carryOut({ ...rest, verb: "bundle", since: micros(since), until: micros(until) });
}

/** A proof that the entry is in the log. It reads the whole log. */
export async function prove({ origin, seq }: Receipt, place: Place = {}): Promise<string> {
  return `${await carryOut({ ...place, verb: "prove", origin, seq })}`;
}

/** Asks the home's witnesses to cosign. */
export async function submit(place: Place = {}): Promise<Submission[]> {
  return JSON.parse(`${await carryOut({ ...place, verb: "submit" })}`);
}

/** @internal */
export function carryOut({ log, home, signer, ...request }: Place & Record<string, unknown>): Promise<Buffer> {
  return native.carryOut(JSON.stringify({ log, home, signer: describe(signer) }), JSON.stringify(request), listener(signer));
}
