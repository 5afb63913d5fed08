import { describe, listener, type Signer } from "./callback.js";
import { native, type NativeRecorder, type Receipt, type Refused } from "./native.js";
import type { Finding } from "./reading.js";

export type Side = "host" | "server";

/** The flags of `mcp-receipt wrap`. */
export interface SessionOptions {
  name?: string;
  log?: string;
  home?: string;
  /** A grant's file. */
  grant?: string;
  /** Or its text. */
  token?: string;
  signer?: Signer;
  lock?: string;
  approvers?: string[];
  blockDrift?: boolean;
  holdDrift?: boolean;
  /** Called for each unapproved change. By default the process emits a warning. */
  onDrift?: (finding: Finding) => void;
  keepPayloads?: boolean;
  unsynced?: boolean;
  code?: string[];
  exclude?: string[];
  /** Whom the host's requests are made for. */
  principal?: string;
}

/** With what the server is: the `command` that runs it, its `url`, or a `digest` that you assert. */
export interface Options extends SessionOptions {
  command?: string[];
  cwd?: string;
  env?: Record<string, string | undefined>;
  url?: string;
  digest?: string;
  /** Say so if you pass messages that were parsed and encoded anew. */
  reencoded?: boolean;
}

/** What a request's receipt has in the clear. */
export interface Labels {
  principal?: string;
  trace?: string;
}

/** How to start the code that was hashed. `env` is the whole environment. */
export interface Launch {
  command: string;
  args: string[];
  cwd: string;
  env: Record<string, string>;
}

/** What to do with a message. */
export interface Action {
  /** What its receiver gets, if anything. */
  forward?: Buffer;
  /** Whether that differs from what was sent. */
  changed: boolean;
  /** What its sender gets back. */
  reply?: Buffer;
  /** Why something was held back. It may quote the peers. */
  complaint?: string;
  /** The entry of each request, response or refusal. Only a batch has several. */
  receipts: Receipt[];
  /** Why it was refused, if it was. */
  refused?: Refused;
}

type Ask = (request: Buffer) => unknown;

interface Waiting extends Labels {
  bytes: Buffer;
  ask?: Ask;
  resolve(action: Action): void;
  reject(error: unknown): void;
}

/** So many messages that wait together share a sync. */
const BATCH = 64;

/** One run of a server. Show it each message before passing that on. Nothing here blocks the event loop. */
export class Recorder {
  readonly #native: NativeRecorder;
  readonly #onDrift: (finding: Finding) => void;
  readonly #waiting: Record<Side, Waiting[]> = { host: [], server: [] };
  readonly #drained: Partial<Record<Side, Promise<void>>> = {};
  #isClosing = false;

  private constructor(recorder: NativeRecorder, onDrift: (finding: Finding) => void) {
    this.#native = recorder;
    this.#onDrift = onDrift;
    this.#announce();
  }

  /** Identifies the server, opens the log and records the session's start. */
  static async start({ onDrift = warn, signer, ...options }: Options): Promise<Recorder> {
    insistOnGuards(options);
    // JSON would drop a misspelled listener without a word.
    const text = JSON.stringify({ ...options, signer: describe(signer) }, (_, value) => (typeof value === "function" ? "function" : value));
    return new Recorder(await native.start(text, listener(signer)), onDrift);
  }

  /** Why the server must not start, if it mustn't. Every request is then refused. */
  get obstacle(): string | undefined {
    return this.#native.obstacle() ?? undefined;
  }

  /** Start the server with this, so that a launcher can't resolve to other code. */
  async launch(): Promise<Launch> {
    return JSON.parse(await this.#native.launch());
  }

  /**
   * Records one JSON-RPC message or batch, without its framing. Each side's resolve in order.
   *
   * To enforce something on a tool that was not listed, the recorder needs a listing of its own.
   * `ask` then sends that request to the server, whose answer you record as any other.
   * If there is no `ask`, or no answer, the call is refused.
   */
  record(sender: Side, message: string | Uint8Array, more: Labels & { ask?: Ask } = {}): Promise<Action> {
    return new Promise((resolve, reject) => {
      const waiting = this.#waiting[sender];
      if (!waiting) throw new TypeError('the sender is "host" or "server"');
      // As text, since one label of another type would fail all that share its sync.
      const [principal, trace] = [more.principal?.toString(), more.trace?.toString()];
      if (waiting.push({ principal, trace, ask: more.ask, bytes: Buffer.from(message), resolve, reject }) === 1) {
        this.#drained[sender] = this.#drain(sender);
      }
    });
  }

  /** Gives each open call a `lost` result, and ends with a synced checkpoint. */
  async close(reason = "the recorder was closed"): Promise<void> {
    this.#isClosing = true;
    await Promise.all([this.#native.giveUpAsking(), ...Object.values(this.#drained)]);
    await this.#native.close(reason);
    this.#announce();
  }

  async #drain(sender: Side): Promise<void> {
    const waiting = this.#waiting[sender];
    while (waiting.length > 0) {
      const { ask } = waiting[0];
      const end = waiting.slice(0, BATCH).findIndex((other) => !other.ask !== !ask);
      const batch = waiting.slice(0, end < 0 ? BATCH : end);
      await this.#relay(sender, batch).catch((error) => batch.forEach(({ reject }) => reject(error)));
      waiting.splice(0, batch.length);
    }
  }

  #relay(sender: Side, batch: Waiting[]): Promise<void> {
    return new Promise((done) => {
      let next = 0;
      this.#native.relay(sender, batch, !!batch[0].ask, ({ request, verdict }) => {
        const { bytes, ask, resolve } = batch[next];
        if (request && ask) void this.#ask(ask, request);
        if (!verdict) return;
        this.#announce();
        const { forward, replacement, reply, complaint, receipts, refused } = verdict;
        const changed = forward !== "unchanged";
        resolve({ forward: changed ? replacement : bytes, changed, reply, complaint, receipts, refused });
        if (++next === batch.length) done();
      });
    });
  }

  /** Nobody awaits it, since an HTTP transport's `send` may take as long as the answer. */
  async #ask(ask: Ask, request: Buffer): Promise<void> {
    const isSent = !this.#isClosing && (await (async () => ask(request))().then(() => true, () => false));
    if (!isSent) await this.#native.giveUpAsking();
  }

  #announce(): void {
    // Apart from the caller, so that a message that has its receipt still goes on.
    for (const finding of JSON.parse(this.#native.takeFindings())) {
      Promise.resolve(finding).then(this.#onDrift).catch((error) => process.emitWarning(`onDrift failed: ${error}`));
    }
  }
}

/** @internal An unset variable must not switch a protection off. */
export function insistOnGuards(options: SessionOptions): void {
  const unset = (["grant", "token", "lock", "approvers"] as const).find((name) => name in options && options[name] == null);
  if (unset) throw new TypeError(`\`${unset}\` has no value; leave it out to run without it`);
}

function warn({ server, class: sort, seq }: Finding): void {
  process.emitWarning(`${encodeURI(server)}: ${sort} changed at entry ${seq}; see \`mcp-receipt drift\``, "McpReceiptDrift");
}
