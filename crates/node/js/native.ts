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
  advance(
    sender: string,
    messages: { bytes: Buffer; principal?: string; trace?: string }[],
    mayAsk: boolean,
  ): Promise<{ request?: Buffer; verdicts: Verdict[] }>;
  giveUpAsking(): Promise<void>;
  takeFindings(): string;
  close(reason: string): Promise<void>;
}

export const native: {
  start(options: string): Promise<NativeRecorder>;
  verify(file: string | undefined, questions: string): Promise<string>;
  entries(file: string | undefined, questions: string): Promise<{ nextBatch(): Promise<string | null> }>;
} = createRequire(import.meta.url)(`./${process.platform}-${process.arch}.node`);
