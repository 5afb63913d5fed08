"use strict";
/** Brings the paper that is in the document to life. Every value goes in as textContent, never as markup. */
// oxlint-disable-next-line no-unused-vars -- Each page that has this script calls it.
function animate() {
  const PAGE = 100;
  const CLASSES = ["number", "time", "", "", "", "", "number", "digest"];
  const OUTCOME = 5;
  const [data, query, found, rows, more] = ["data", "query", "found", "rows", "more"].map((id) => document.getElementById(id));
  if (!data) return;
  const calls = JSON.parse(data.textContent).map((cells) => ({ cells, text: cells.join(" ").toLowerCase() }));
  let matches = [];

  function search() {
    const words = query.value.toLowerCase().split(/\s+/);
    matches = calls.filter(({ text }) => words.every((word) => text.includes(word)));
    found.textContent = `${matches.length.toLocaleString("en")} of ${calls.length.toLocaleString("en")}`;
    rows.replaceChildren();
    showMore();
  }

  function showMore() {
    const shown = rows.rows.length;
    for (const { cells } of matches.slice(shown, shown + PAGE)) {
      const row = rows.insertRow();
      cells.forEach((value, at) => {
        const isOdd = at === OUTCOME && value !== "ok" && value !== "pending";
        Object.assign(row.insertCell(), { textContent: value ?? "", className: isOdd ? "odd" : CLASSES[at] });
      });
    }
    more.hidden = rows.rows.length === matches.length;
  }

  query.addEventListener("input", search);
  more.addEventListener("click", showMore);
  search();
}

// Nobody can unfold a change on paper.
addEventListener("beforeprint", () => document.querySelectorAll("details.change").forEach((change) => (change.open = true)));
