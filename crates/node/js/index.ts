export { entries, verify } from "./reading.js";
export type { Entry, Finding, Questions, Report } from "./reading.js";
export { Recorder } from "./recorder.js";
export type { Action, Labels, Launch, Options, SessionOptions, Side } from "./recorder.js";
export { clearTaint } from "./taint.js";
export type { Clearing, Tainted } from "./taint.js";
export { wrap } from "./transport.js";
export type { ReceiptTransport, StdioServer, Transport, TransportOptions } from "./transport.js";
