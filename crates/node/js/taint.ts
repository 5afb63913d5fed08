import { carryOut, type Place } from "./requests.js";

/** A scope that has been given untrusted content. With no `principal`, it is the whole log. */
export interface Tainted {
  principal: string | null;
  server: string;
  tool: string | null;
  call: number | null;
  seq: number;
  time: number;
}

/** Who clears, why, and in which log. */
export interface Clearing extends Place {
  by: string;
  reason?: string;
}

/**
 * Lets the clean-only calls of `principal` through again, or with `null` everybody's, and records that.
 * Call it once the untrusted content is out of the conversation. It gives what it cleared.
 */
export async function clearTaint(principal: string | null, clearing: Clearing): Promise<Tainted[]> {
  // A principal that failed to load must not clear everybody.
  if (principal === undefined) throw new TypeError("give a principal, or null for every scope");
  return JSON.parse(`${await carryOut({ ...clearing, verb: "clear-taint", principal })}`);
}
