import { PassThrough, type Stream } from "node:stream";

import { type Labels, type Launch, type Options, Recorder, type SessionOptions, type Side } from "./recorder.js";

/** The `Transport` of the official SDK, in versions 1 and 2. Their messages differ in type, not in kind. */
export interface Transport {
  start(): Promise<void>;
  send(message: any, options?: any): Promise<void>;
  close(): Promise<void>;
  onclose?: () => void;
  onerror?: (error: Error) => void;
  onmessage?: (message: any, extra?: any) => void;
  sessionId?: string;
  readonly hasPerRequestStream?: boolean;
  setProtocolVersion?: (version: string) => void;
  setSupportedProtocolVersions?: (versions: string[]) => void;
}

export interface TransportOptions {
  /** Gives a request's principal and trace id. `extra` is what the SDK passes along with it. */
  labels?: (message: any, extra?: any) => Labels | undefined;
}

/** The parameters of the SDK's `StdioClientTransport`. */
export interface StdioServer {
  command: string;
  args?: string[];
  cwd?: string;
  env?: Record<string, string>;
  stderr?: unknown;
}

/** A transport whose every message goes through a recorder. Receipts commit to a re-encoding, and the log says so. */
export class ReceiptTransport implements Transport {
  onclose?: () => void;
  onerror?: (error: Error) => void;
  onmessage?: (message: any, extra?: any) => void;
  readonly #open: (recorder: Recorder) => Promise<Transport | undefined>;
  readonly #side: Side;
  readonly #options: Options & TransportOptions;
  #inner?: Transport;
  #recorder?: Promise<Recorder>;
  #started?: Promise<void>;
  #ended?: Promise<void>;

  /** @internal Without a transport, the recorder refuses all. */
  constructor(
    open: (recorder: Recorder) => Promise<Transport | undefined>,
    side: Side,
    options: Options & TransportOptions,
    inner?: Transport,
  ) {
    this.#open = open;
    this.#side = side;
    this.#options = options;
    if (inner) this.#attach(inner);
  }

  get sessionId(): string | undefined {
    return this.#inner?.sessionId;
  }

  get hasPerRequestStream(): boolean | undefined {
    return this.#inner?.hasPerRequestStream;
  }

  setProtocolVersion(version: string): void {
    this.#inner?.setProtocolVersion?.(version);
  }

  setSupportedProtocolVersions(versions: string[]): void {
    this.#inner?.setSupportedProtocolVersions?.(versions);
  }

  start(): Promise<void> {
    return (this.#started ??= this.#begin());
  }

  send(message: unknown, options?: unknown): Promise<void> {
    const onward = async (passed: unknown, extra?: unknown): Promise<void> => this.#inner?.send(passed, extra);
    return this.#carry(this.#side, message, options, onward, (reply) => this.onmessage?.(reply));
  }

  async close(): Promise<void> {
    await this.#started?.catch(() => {});
    try {
      await this.#inner?.close();
    } finally {
      await this.#end();
    }
  }

  async #begin(): Promise<void> {
    const { labels: _, ...options } = this.#options;
    this.#recorder = Recorder.start({ ...options, reencoded: true });
    const recorder = await this.#recorder;
    try {
      const opened = await this.#open(recorder);
      this.#inner = opened && opened !== this.#inner ? this.#attach(opened) : opened;
      await this.#inner?.start();
    } catch (error) {
      await recorder.close("the transport didn't start");
      throw error;
    }
  }

  #attach(inner: Transport): Transport {
    const peer = this.#side === "host" ? "server" : "host";
    const report = (error: Error): void => this.onerror?.(error);
    const deliver = (message: unknown, extra?: unknown): void => this.onmessage?.(message, extra);
    const { onerror, onclose } = inner;
    inner.onerror = (error) => {
      onerror?.(error);
      report(error);
    };
    inner.onclose = () => {
      void this.#end().catch(report);
      onclose?.();
    };
    inner.onmessage = (message, extra) => void this.#carry(peer, message, extra, deliver, (reply) => inner.send(reply)).catch(report);
    return (this.#inner = inner);
  }

  async #carry(
    sender: Side,
    message: unknown,
    extra: unknown,
    onward: (message: unknown, extra?: unknown) => unknown,
    back: (reply: unknown) => unknown,
  ): Promise<void> {
    // What goes on is what was recorded, even if the caller changes its object meanwhile.
    const text = JSON.stringify(message);
    const labels = "method" in Object(message) && "id" in Object(message) ? this.#options.labels?.(message, extra) : undefined;
    if (!this.#recorder) throw new Error("the transport has not been started");
    // A server's handler may need to know who asks. A client's options are about the call itself.
    const ask = (request: Buffer): unknown => onward(parse(request), this.#side === "server" ? extra : undefined);
    const { forward, reply } = await (await this.#recorder).record(sender, text, { ...labels, ask });
    await Promise.all([reply && back(parse(reply)), forward && onward(parse(forward), extra)]);
  }

  #end(): Promise<void> {
    const close = async (): Promise<void> => {
      const recorder = await this.#recorder?.then(undefined, () => undefined);
      await recorder?.close("the transport was closed");
    };
    return (this.#ended ??= close().finally(() => this.onclose?.()));
  }
}

/** Wraps any transport, of a client or, with `side: "server"`, of a server. Give `command`, `url` or `digest`. */
export function wrap(transport: Transport, options: Options & TransportOptions & { side?: Side }): ReceiptTransport {
  const { side = "host", ...rest } = options;
  const open = async ({ obstacle }: Recorder): Promise<Transport | undefined> => (side === "host" && obstacle ? undefined : transport);
  return new ReceiptTransport(open, side, rest, transport);
}

/** @internal */
export function spawning<Server extends StdioServer>(
  Stdio: new (server: Server & Launch) => Transport & { pid: number | null; stderr: Stream | null },
  defaults: () => Record<string, string>,
  server: Server,
  options: SessionOptions & TransportOptions,
): ReceiptTransport {
  let child: InstanceType<typeof Stdio> | undefined;
  // There before the start, as the SDK's is.
  const stderr = server.stderr === "pipe" || server.stderr === "overlapped" ? new PassThrough() : null;
  const open = async (recorder: Recorder): Promise<Transport | undefined> => {
    if (recorder.obstacle) return undefined;
    child = new Stdio({ ...server, ...(await recorder.launch()) });
    if (stderr) child.stderr?.pipe(stderr);
    return child;
  };
  const { command, args = [], cwd, env } = server;
  const identity = { command: [command, ...args], cwd, env: { ...defaults(), ...env } };
  // By these two the SDK knows a transport as stdio.
  return Object.defineProperties(new ReceiptTransport(open, "host", { ...options, ...identity }), {
    pid: { get: () => child?.pid ?? null },
    stderr: { value: stderr },
  });
}

function parse(message: Buffer): unknown {
  return JSON.parse(message.toString());
}
