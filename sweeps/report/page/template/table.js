"use strict";
// The table of runs. Only one page of rows is ever in the document, and every value goes in as text.
(() => {
  const PAGE = 25;
  const byId = (id) => document.getElementById(id);
  const { columns, fixed, rows } = JSON.parse(byId("data").textContent);
  const everyRow = Array.from({ length: rows }, (_, row) => row);
  let ordered = everyRow, matching = everyRow, start = 0;

  const valueOf = (column, row) => (column.numbers ? column.numbers[row] : column.texts[column.codes[row]]) ?? null;
  const asNumber = (value) => (value === null || value === "" ? NaN : Number(value));

  function display(column, value) {
    if (typeof value !== "number" || column.exact || Number.isInteger(value)) return String(value ?? "").replaceAll("\n", "\\n");
    if (Math.abs(value) < 1e-4) return value.toExponential(3);
    return Math.abs(value) >= 1e4 ? value.toFixed(0) : value.toPrecision(5);
  }

  function sortKeys(column) {
    if (column.numbers) return column.numbers.map((value) => (typeof value === "number" ? value : null));
    const collator = new Intl.Collator("en", { numeric: true });
    const numbers = column.texts.map(asNumber), isText = numbers.map((number) => !Number.isFinite(number));
    const order = [...column.texts.keys()].sort((a, b) =>
      isText[a] - isText[b] || (!isText[a] && numbers[a] - numbers[b]) || collator.compare(column.texts[a], column.texts[b]));
    const ranks = new Array(order.length);
    order.forEach((code, rank) => { ranks[code] = rank; });
    return column.codes.map((code) => ranks[code] ?? null);
  }

  // Runs without a finite value come last in either direction, so that they never look best.
  function sort(column, heading) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keys = (column.keys ??= sortKeys(column));
    ordered = [...everyRow].sort((a, b) => (keys[a] === null) - (keys[b] === null) || sign * (keys[a] - keys[b]));
    filter();
  }

  const COMPARISONS = {
    "<": (a, b) => asNumber(a) < asNumber(b),
    ">": (a, b) => asNumber(a) > asNumber(b),
    "<=": (a, b) => asNumber(a) <= asNumber(b),
    ">=": (a, b) => asNumber(a) >= asNumber(b),
    "=": (a, b) => String(a) === b || (typeof a === "number" && a === asNumber(b)),
    "!=": (a, b) => !COMPARISONS["="](a, b),
  };

  function testFor(term) {
    const [, name, operator, wanted] = term.match(/^(.+?)(<=|>=|!=|=|<|>)(.+)$/) ?? [];
    const column = columns.find((c) => c.name === name) ?? columns.find((c) => c.name.endsWith(`.${name}`));
    if (column) return (row) => COMPARISONS[operator](valueOf(column, row), wanted);
    const word = term.toLowerCase();
    const searched = columns.filter((c) => c.texts && !c.name.endsWith("run_id"));
    const hits = searched.map((c) => c.texts.map((text) => text.toLowerCase().includes(word)));
    return (row) => searched.some((c, index) => hits[index][c.codes[row]]);
  }

  function filter() {
    const terms = byId("filter").value.replace(/\s*(<=|>=|!=|=|<|>)\s*/g, "$1").split(/\s+/);
    const tests = terms.filter(Boolean).map(testFor);
    matching = ordered.filter((row) => tests.every((test) => test(row)));
    show(0);
  }

  function show(first) {
    start = first;
    const body = byId("table").tBodies[0], page = matching.slice(start, start + PAGE);
    body.replaceChildren();
    for (const row of page) {
      const line = body.insertRow();
      for (const column of columns) {
        const cell = line.insertCell(), value = valueOf(column, row);
        cell.textContent = display(column, value);
        cell.title = value ?? "";
        cell.className = column.numbers ? "number" : column.name === "status" ? value : "";
      }
    }
    const count = (number) => number.toLocaleString("en");
    const range = page.length ? `${count(start + 1)} to ${count(start + page.length)}` : "none";
    byId("count").textContent = `${range} of ${count(matching.length)}`;
    byId("previous").disabled = start === 0;
    byId("next").disabled = start + PAGE >= matching.length;
  }

  // A spreadsheet would run text that starts like a formula, so such text gets an apostrophe.
  function csvCell(value) {
    if (typeof value !== "string") return value ?? "";
    const live = /^(\s*[=+\-@]|[\t\r\n])/.test(value) && !/^-[\d.]+(e[-+]?\d+)?$/.test(value);
    return `"${live ? "'" : ""}${value.replaceAll('"', '""')}"`;
  }

  function save() {
    const lines = [
      [...columns.map((column) => column.name), ...fixed.map(([name]) => name)],
      ...matching.map((row) => [...columns.map((column) => valueOf(column, row)), ...fixed.map(([, value]) => value)]),
    ];
    const text = lines.map((line) => line.map(csvCell).join(",") + "\n").join("");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = "runs.csv";
    link.click();
  }

  for (const column of columns) {
    const heading = byId("table").tHead.rows[0].appendChild(document.createElement("th"));
    heading.className = column.numbers ? "number" : "";
    heading.appendChild(document.createElement("button")).textContent = column.name;
    heading.addEventListener("click", () => sort(column, heading));
  }
  byId("filter").addEventListener("input", filter);
  byId("previous").addEventListener("click", () => show(start - PAGE));
  byId("next").addEventListener("click", () => show(start + PAGE));
  byId("export").addEventListener("click", save);
  filter();
})();
