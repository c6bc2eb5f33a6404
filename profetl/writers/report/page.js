// Draws the blocks in #data. Every text is set as a text node, never as markup.
"use strict";

const FIRST_ROWS = 12;
const MORE_ROWS = 100;
const LONG_TEXT = 20;
const byId = (id) => document.getElementById(id);
const captures = JSON.parse(byId("data").textContent);
const collator = new Intl.Collator("en", { numeric: true });

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Only `profetl view` has a timeline to link to.
function addTimelineLink(parent, textContent, moment = "") {
  const name = captures[byId("capture").selectedIndex]?.name;
  if (document.body.dataset.served !== "true" || !name) return;
  const capture = new URLSearchParams({ capture: name });
  add(parent, "a", { className: "timeline", href: `moment?${capture}&${moment}`, target: "_blank", textContent });
}

function addText(parent, block) {
  const text = add(parent, "p", { className: block.tone, textContent: block.text });
  if (block.moment) addTimelineLink(text, "Show in the timeline", block.moment);
}

// Returns the function that draws it, which must wait until its neighbours have taken their room.
function addChart(parent, block) {
  const frame = add(parent, "div", { className: block.is_half ? "chart half" : "chart" });
  add(frame, "h3", { textContent: block.title });
  const plot = add(frame, "div");
  plot.style.height = `${block.height}px`;
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  return () => Plotly.newPlot(plot, block.data, block.layout, config);
}

function comparator({ places, cells }, sign) {
  if (!places) return (a, b) => sign * collator.compare(cells[a], cells[b]);
  return (a, b) => (places[a] === null) - (places[b] === null) || sign * (places[a] - places[b]);
}

function addTable(parent, { title, columns }) {
  const frame = add(parent, "div", { className: "table" });
  const top = add(frame, "div", { className: "bar" });
  add(top, "h3", { textContent: title });
  const order = columns[0].cells.map((_, row) => row);
  const texts = order.map((row) => columns.map((c) => (c.places ? "" : c.cells[row])).join("\n").toLowerCase());
  // Long texts share the room that the figures leave, and wrap.
  const kinds = columns.map((c) => (c.places ? "figure" : c.cells.some((t) => t.length > LONG_TEXT) ? "long" : ""));
  const isLong = order.length > FIRST_ROWS;
  const search = add(top, "input", { type: "search", placeholder: "Search", ariaLabel: `Search ${title}` });
  search.hidden = order.length < 3;
  const table = add(add(frame, "div", { className: "scroller" }), "table");
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");
  const bottom = add(frame, "div", { className: "bar" });
  const extent = add(bottom, "span", { className: "extent" });
  const more = add(bottom, "button", { textContent: "Show more" });
  let shown = FIRST_ROWS;

  function fill() {
    const words = search.value.toLowerCase().split(/\s+/);
    const rows = order.filter((row) => words.every((word) => texts[row].includes(word)));
    body.replaceChildren();
    for (const row of rows.slice(0, shown)) {
      const line = add(body, "tr");
      columns.forEach(({ cells }, at) => add(line, "td", { className: kinds[at], textContent: cells[row] }));
    }
    const count = `${Math.min(shown, rows.length)} of ${rows.length.toLocaleString("en")}`;
    extent.textContent = !rows.length ? "No row matches." : isLong ? `${count} rows` : "";
    more.hidden = rows.length <= shown;
  }

  const longColumns = kinds.filter((kind) => kind === "long").length;
  table.style.setProperty("--long", `${Math.max(20, 100 - (columns.length > 10 ? 4 : 8) * (columns.length - longColumns)) / longColumns}%`);
  for (const column of columns) {
    const cell = add(head, "th", { className: column.places ? "figure" : "" });
    add(cell, "button", { textContent: column.title });
    cell.onclick = () => {
      const descending = cell.ariaSort ? cell.ariaSort === "ascending" : Boolean(column.places);
      for (const other of head.children) other.ariaSort = null;
      cell.ariaSort = descending ? "descending" : "ascending";
      order.sort(comparator(column, descending ? -1 : 1));
      fill();
    };
  }
  search.oninput = fill;
  more.onclick = () => {
    shown += MORE_ROWS;
    fill();
  };
  fill();
}

async function showCapture({ sections }) {
  document.body.ariaBusy = "true";
  for (const plot of document.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
  byId("sections").replaceChildren();
  byId("contents").replaceChildren();
  const adders = { text: addText, chart: addChart, table: addTable };
  const drawings = sections.flatMap(({ title, blocks }, number) => {
    const section = add(byId("sections"), "section", { id: `section-${number}` });
    if (title) {
      add(section, "h2", { textContent: title });
      add(byId("contents"), "a", { href: `#${section.id}`, textContent: title });
    }
    return blocks.map((block) => adders[block.kind](section, block));
  });
  addTimelineLink(byId("contents"), "Timeline");
  await Promise.all(drawings.filter(Boolean).map((draw) => draw()));
  document.body.ariaBusy = "false";
}

const chooser = byId("capture");
for (const { title } of captures) add(chooser, "option", { textContent: title });
chooser.disabled = captures.length < 2;
// A served page holds one capture, and asks its server for another.
chooser.selectedIndex = captures.findIndex(({ sections }) => sections);
chooser.onchange = () => {
  const { name, sections } = captures[chooser.selectedIndex];
  if (sections) showCapture({ sections });
  else location.search = new URLSearchParams({ capture: name });
};
showCapture(captures[chooser.selectedIndex] ?? { sections: [] });
