// What the native part asks of JavaScript: a signature, or a post to a witness.
import type { Listener, Question } from "./native.js";

const POST_MILLISECONDS = 10_000;
const MAX_ANSWER_BYTES = 64 << 10;

/** An Ed25519 key of your own, which signs the log in place of the home's. */
export interface Signer {
  name: string;
  /** Its 32 bytes. */
  publicKey: Uint8Array;
  /** The log is locked meanwhile. After 15 s the call is refused. */
  sign(message: Buffer): Uint8Array | Promise<Uint8Array>;
}

export function describe(signer?: Signer): object | undefined {
  return signer && { name: signer.name, key: [...signer.publicKey] };
}

export function listener(signer?: Signer): Listener {
  const answer = async (question: Question): Promise<void> => {
    const data = question.data();
    const isSigning = question.verb() === "sign" && signer;
    question.answer(isSigning ? Buffer.from(await signer.sign(data)) : await post(JSON.parse(data.toString())));
  };
  return (question) => void answer(question).catch((error) => question.fail(String(error?.cause ?? error)));
}

async function post([url, body]: [string, string]): Promise<Buffer> {
  const response = await fetch(url, { method: "POST", body, redirect: "manual", signal: AbortSignal.timeout(POST_MILLISECONDS) });
  let text = Buffer.alloc(0);
  for await (const piece of (response.body ?? []) as AsyncIterable<Uint8Array>) {
    text = Buffer.concat([text, piece]);
    if (text.length > MAX_ANSWER_BYTES) throw new Error("its answer is too long");
  }
  return Buffer.from(JSON.stringify([response.status, text.toString()]));
}
