// The form. It decides nothing: it hands the files and the fields to the worker, and shows what comes back.
{
  const element = (id) => document.getElementById(id);
  const form = element("form");
  const workerUrl = URL.createObjectURL(new Blob([element("worker").textContent], { type: "text/javascript" }));
  let worker;

  /** A verdict must not outlast the question that it answers. */
  const reset = () => {
    worker?.terminate();
    element("paper").replaceChildren();
    delete element("status").dataset.exit;
    element("progress").hidden = element("save").hidden = element("print").hidden = true;
    say("");
  };

  const say = (text, tone = "") => Object.assign(element("status"), { textContent: text, className: tone });

  const verify = () => {
    reset();
    const files = [...form.elements.files.files];
    const fields = { files: files.map(({ name }) => name) };
    for (const field of form.querySelectorAll("[data-field]")) {
      fields[field.name] = field.type === "checkbox" ? field.checked : field.value;
    }
    say("Verifying\u2026");
    const own = (worker = new Worker(workerUrl));
    own.onmessage = ({ data }) => own === worker && (data.progress ? showProgress(files, data.progress) : show(data));
    own.onerror = () => show({ exit_code: 2, error: "this browser can't run the verifier; use the command line" });
    own.postMessage({ code: element("code").textContent, form: fields, files });
  };

  const showProgress = (files, { file, offset }) => {
    const { name, size } = files[file];
    Object.assign(element("progress"), { hidden: false, max: size || 1, value: offset, ariaLabel: `Reading ${name}` });
  };

  const show = ({ exit_code: exit, paper, error }) => {
    reset();
    element("status").dataset.exit = exit;
    if (error) return say(error, "bad");
    // The paper escapes all that a log says, and this page's policy lets no script in it run.
    const parsed = new DOMParser().parseFromString(paper, "text/html");
    parsed.querySelector("script:not(#data)")?.remove();
    element("paper").append(...parsed.querySelector("main").children);
    animate();
    URL.revokeObjectURL(element("save").href);
    element("save").href = URL.createObjectURL(new Blob([paper], { type: "text/html" }));
    element("save").hidden = element("print").hidden = false;
    say("Done. The report follows.");
    Object.assign(element("paper").querySelector("h1"), { tabIndex: -1 }).focus();
  };

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    verify();
  });
  form.addEventListener("input", () => {
    reset();
    worker = undefined;
  });
  element("print").addEventListener("click", () => print());
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    if (event.dataTransfer.files.length === 0) return;
    event.preventDefault();
    form.elements.files.files = event.dataTransfer.files;
    reset();
    if (form.elements.signers.value.trim()) verify();
    else form.elements.signers.focus();
  });
}
