import { createRequire } from "node:module";

import { fileOfPlatform } from "./platform.js";

/** Where an entry is: the origin of its log, and its place there. */
export interface Receipt {
  origin: string;
  seq: number;
}

/** With `unrecorded`, the log or the signer has failed. */
export type Refused = "invalid" | "denied" | "unapproved" | "unrecorded";

export interface Question {
  verb(): "sign" | "post";
  data(): Buffer;
  answer(answer: Buffer): void;
  fail(why: string): void;
}

export type Listener = (question: Question) => void;

export interface Verdict {
  forward: "unchanged" | "replaced" | "nothing";
  replacement?: Buffer;
  reply?: Buffer;
  complaint?: string;
  receipts: Receipt[];
  refused?: Refused;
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
  start(options: string, listener: Listener): Promise<NativeRecorder>;
  carryOut(place: string, request: string, listener: Listener): Promise<Buffer>;
  verify(file: string | undefined, questions: string): Promise<string>;
  entries(file: string | undefined, questions: string): Promise<{ nextBatch(): Promise<string | null> }>;
  wrapped(options: string): string;
} = createRequire(import.meta.url)(fileOfPlatform("addon.node"));
