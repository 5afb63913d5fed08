// Tells the sandbox which variables a Node server reads. Node's own reads don't count.
const { openSync } = require("node:fs");

function tell(name, trap) {
  const trace = {};
  Error.captureStackTrace(trace, trap);
  const caller = String(trace.stack).split("\n").find((line) => /:\d+:\d+/.test(line));
  if (typeof name !== "string" || /[( ]node:/.test(caller)) return;
  try {
    openSync(`SIGNAL/${name}`);
  } catch {
    // The attempt is the message.
  }
}

// A copy reads each variable once, which `*` has said already.
let listed = new Set();
const traps = {
  get(variables, name) {
    if (!(name in Object.prototype) && name !== "toJSON" && !listed.delete(name)) tell(name, traps.get);
    return variables[name];
  },
  ownKeys(variables) {
    tell("*", traps.ownKeys);
    listed = new Set(Object.keys(variables));
    return Reflect.ownKeys(variables);
  },
  set: (variables, name, value) => Reflect.set(variables, name, value),
};
process.env = new Proxy(process.env, traps);
