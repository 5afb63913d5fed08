"use strict";
// Runs the verifier apart from the page, which so stays responsive. `src/browser.rs` is the other side.
onmessage = async ({ data: { code, form, files } }) => {
  const blobs = [new Blob([JSON.stringify(form)]), ...files];
  const reader = new FileReaderSync();
  const view = (start, length) => new Uint8Array(instance.exports.memory.buffer, start >>> 0, length);
  const page = {
    read_file(file, offset, start, length) {
      try {
        const bytes = new Uint8Array(reader.readAsArrayBuffer(blobs[file].slice(offset, offset + length)));
        view(start, length).set(bytes);
        if (file > 0) postMessage({ progress: { file: file - 1, offset: offset + bytes.length } });
        return bytes.length;
      } catch {
        return -1;
      }
    },
    take_answer: (start, length) => postMessage(JSON.parse(new TextDecoder().decode(view(start, length)))),
  };
  let instance;
  try {
    ({ instance } = await WebAssembly.instantiate(Uint8Array.from(atob(code), (letter) => letter.charCodeAt(0)), { page }));
    instance.exports.run();
  } catch (error) {
    postMessage({ exit_code: 2, error: `the verifier failed, perhaps for lack of memory (${error}); use the command line` });
  }
};
