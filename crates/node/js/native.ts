import { createRequire } from "node:module";

export interface Verdict {
  forward: "unchanged" | "replaced" | "nothing";
  replacement?: Buffer;
  reply?: Buffer;
  complaint?: string;
}

export interface NativeRecorder {
  obstacle(): string | null;
  launch(): Promise<string>;
  /** `listener` gets each message's verdict in order, and between them any request that must be sent. */
  relay(
    sender: string,
    messages: { bytes: Buffer; principal?: string; trace?: string }[],
    mayAsk: boolean,
    listener: (event: { request?: Buffer; verdict?: Verdict }) => void,
  ): void;
  giveUpAsking(): Promise<void>;
  takeFindings(): string;
  close(reason: string): Promise<void>;
}

export const native: {
  start(options: string): Promise<NativeRecorder>;
  clearTaint(options: string): Promise<string>;
  verify(file: string | undefined, questions: string): Promise<string>;
  entries(file: string | undefined, questions: string): Promise<{ nextBatch(): Promise<string | null> }>;
} = createRequire(import.meta.url)(`./${process.platform}-${process.arch}.node`);
