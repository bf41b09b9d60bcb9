"use strict";
const $ = (selector, within = document) => within.querySelector(selector);
const { id, root, classes, samples, suspects } = JSON.parse($("#data").textContent);
const PAGE = 60;
const DROP = -1;
const KEY = `noisylab-review-${id}`;
const isFiles = root !== null;

let choices = {}; // sample number: its class, or DROP
let shown = suspects;
let current = 0;
let drawnPage = null;

function withStorage(action) {
  try {
    action();
  } catch {
    $("#warning").textContent = "This browser does not store your choices: export before you leave.";
  }
}

// Read before every change, so that two open tabs do not undo each other.
const restore = () => withStorage(() => (choices = JSON.parse(localStorage.getItem(KEY)) ?? choices));

function card(suspect, position) {
  const article = $("template").content.firstElementChild.cloneNode(true);
  const [path, given] = samples[suspect.sample];
  article.dataset.position = position;
  $("img", article).src = `data:image/jpeg;base64,${suspect.picture}`;
  const texts = {
    ".path": path,
    ".given": classes[given],
    ".suggested": classes[suspect.suggested],
    ".clean": `${(100 * suspect.clean).toFixed(1)}% right${suspect.flagged ? "" : ", not flagged"}`,
  };
  for (const [selector, text] of Object.entries(texts)) {
    Object.assign($(selector, article), { textContent: text, title: text });
  }
  $("[value=drop]", article).hidden = !isFiles;
  return article;
}

function described(sample) {
  const choice = choices[sample];
  if (choice === undefined) return ["", "undecided"];
  if (choice === DROP) return ["drop", "dropped"];
  return choice === samples[sample][1] ? ["keep", "kept"] : ["relabel", `now ${classes[choice]}`];
}

function draw() {
  const page = Math.floor(current / PAGE);
  const start = page * PAGE;
  if (page !== drawnPage) {
    const cards = shown.slice(start, start + PAGE).map((suspect, i) => card(suspect, start + i));
    $("main").replaceChildren(...cards);
    drawnPage = page;
  }
  for (const article of $("main").children) {
    const position = Number(article.dataset.position);
    [article.dataset.choice, $(".choice", article).textContent] = described(shown[position].sample);
    article.classList.toggle("current", position === current);
  }
  $(".current")?.scrollIntoView({ block: "nearest" });
  $("#page").textContent = `page ${page + 1} of ${Math.max(1, Math.ceil(shown.length / PAGE))}`;
  $("#progress").textContent = `${Object.keys(choices).length} decided`;
}

function moveTo(position) {
  current = Math.max(0, Math.min(shown.length - 1, position));
  draw();
}

function choose(choice) {
  if (!shown.length) return;
  restore();
  if (choice === undefined) delete choices[shown[current].sample];
  else choices[shown[current].sample] = choice;
  withStorage(() => localStorage.setItem(KEY, JSON.stringify(choices)));
  moveTo(choice === undefined ? current : current + 1);
}

const actions = {
  keep: () => choose(samples[shown[current]?.sample]?.[1]),
  relabel: () => choose(shown[current]?.suggested),
  drop: () => isFiles && choose(DROP),
  undo() {
    // A choice moves on, so on an undecided card it is the one before that is meant.
    if (choices[shown[current]?.sample] === undefined) moveTo(current - 1);
    choose(undefined);
  },
};
const across = () => getComputedStyle($("main")).gridTemplateColumns.split(" ").length;
const keys = {
  arrowright: () => moveTo(current + 1),
  arrowleft: () => moveTo(current - 1),
  arrowdown: () => moveTo(current + across()),
  arrowup: () => moveTo(current - across()),
  k: actions.keep,
  r: actions.relabel,
  d: actions.drop,
  u: actions.undo,
  c() {
    $("#other").focus();
    $("#other").showPicker?.();
  },
};

// The same guard as the product's own tables: a leading quote keeps a spreadsheet from running it.
const cell = (text) => `"${(/^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
// Absolute, so that the list works from wherever the browser saves it.
const located = (path) => (/^(\/|[a-z]:\/)/i.test(path) ? path : `${root}/${path}`);

function exportList() {
  restore();
  const lines = [isFiles ? "path,label,split" : "index,label"];
  samples.forEach(([key, given, split], sample) => {
    const label = choices[sample] ?? given;
    if (label === DROP) return;
    const cells = isFiles ? [located(key), classes[label], split] : [key, classes[label]];
    lines.push(cells.map(cell).join(","));
  });
  const file = new Blob([`\ufeff${lines.join("\r\n")}\r\n`], { type: "text/csv" });
  const link = { href: URL.createObjectURL(file), download: "corrected.csv" };
  Object.assign(document.createElement("a"), link).click();
}

document.addEventListener("keydown", (event) => {
  const action = keys[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  event.preventDefault();
  action();
});
$("main").addEventListener("click", ({ target }) => {
  const article = target.closest("article");
  if (!article) return;
  moveTo(Number(article.dataset.position));
  if (target.matches("button")) actions[target.value]();
});
$("#filter").addEventListener("change", ({ target }) => {
  const wanted = target.value;
  shown = suspects.filter(({ sample }) => wanted === "" || samples[sample][1] === Number(wanted));
  drawnPage = null;
  target.blur();
  moveTo(0);
});
$("#other").addEventListener("change", ({ target }) => {
  if (target.value !== "") choose(Number(target.value));
  target.value = "";
  target.blur();
});
$("#previous").addEventListener("click", () => moveTo((drawnPage - 1) * PAGE));
$("#next").addEventListener("click", () => moveTo((drawnPage + 1) * PAGE));
$("#export").addEventListener("click", exportList);

classes.forEach((name, number) => {
  $("#filter").add(new Option(name, number));
  $("#other").add(new Option(name, number));
});
$("#drop-hint").hidden = !isFiles;
restore();
moveTo(suspects.findIndex(({ sample }) => choices[sample] === undefined));
