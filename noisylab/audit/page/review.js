// Filters, paging, keys and buttons.
const PAGE = 60;
let shown = [];
let current = 0;
let drawnPage = null;

const openOnPage = () => shown.slice(drawnPage * PAGE, (drawnPage + 1) * PAGE).filter(isOpen);
const bulk = () => openOnPage().filter((card) => allowsBulk(card, $("#kind").value === "off_topic"));

function drawTotals() {
  const accepted = bulk();
  const apart = openOnPage().length - accepted.length;
  const effect = totals(accepted.flatMap((card) => outcomeOf(card, advised(card))));
  Object.assign($("#accept-all"), { textContent: `Accept all ${accepted.length} shown: ${effect}`, disabled: !accepted.length });
  $("#apart").textContent = apart ? `It leaves ${apart} to you: test and validation labels, and off-topic images.` : "";
  const outcomes = cards.map((card) => outcomeOf(card));
  $("#export").textContent = `Export corrected list: ${totals(outcomes.flat())}`;
  const done = outcomes.filter((rows) => rows.every((row) => row.decided)).length;
  Object.assign($("progress"), { max: Math.max(1, cards.length), value: done });
  $("#progress").textContent = `${done.toLocaleString("en")} of ${cards.length.toLocaleString("en")} decided`;
}

function draw() {
  const page = Math.floor(current / PAGE);
  if (page !== drawnPage) {
    const start = page * PAGE;
    $("main").replaceChildren(...shown.slice(start, start + PAGE).map((card, n) => article(card, start + n)));
    drawnPage = page;
  }
  for (const node of $("main").children) {
    const card = shown[node.dataset.position];
    [node.dataset.choice, $(".choice", node).textContent] = described(card);
    node.classList.toggle("current", card === shown[current]);
  }
  drawMarked(shown[current]);
  const pages = Math.max(1, Math.ceil(shown.length / PAGE));
  $("#page").textContent = `page ${page + 1} of ${pages}`;
  $("#previous").disabled = page === 0;
  $("#next").disabled = page + 1 === pages;
  $("#undo").disabled = !steps.length;
  drawTotals();
}

function moveTo(position, scroll = true) {
  current = Math.max(0, Math.min(shown.length - 1, position));
  draw();
  if (scroll) $(".current")?.scrollIntoView({ block: "nearest" });
}

const STATES = { open: isOpen, done: (card) => !isOpen(card), disputed: isDisputed, "": () => true };

// Cards that are decided meanwhile stay in place, so that nothing moves under the reviewer's hand.
function filter() {
  const [state, kind, label, confusion] = ["#state", "#kind", "#label", "#confusion"].map((id) => $(id).value);
  shown = cards.filter(
    (card) =>
      STATES[state](card) &&
      (!kind || card.kinds.includes(kind)) &&
      (!label || card.samples.some((sample) => samples.given[sample] === Number(label))) &&
      (!confusion || confusionOf(card) === confusion),
  );
  drawnPage = null;
  moveTo(0);
}

function showOnly(state) {
  for (const select of document.querySelectorAll("header select")) select.value = "";
  $("#state").value = state;
  filter();
}

function decide(decided, choicesFor) {
  const entries = (card) => choicesFor(card).flatMap((choice, place) => entriesFor(card.samples[place], choice));
  change(decided.flatMap(entries), shown[current].samples[0]);
}

function choose(choicesFor, advance) {
  if (!shown.length) return;
  decide([shown[current]], choicesFor);
  moveTo(current + advance, advance);
}

function undo() {
  if (!steps.length) return;
  const sample = undoLast();
  const position = () => shown.findIndex((card) => card.samples[0] === sample);
  // What was undone must be seen, whatever the filters hid.
  if (sample !== undefined && position() < 0) showOnly("");
  moveTo(position());
}

function zoom(sample) {
  const image = Object.assign($("#zoom img"), { src: source(sample), className: "" });
  image.dataset.sample = sample;
  $("#zoom").showModal();
  // The original has more detail, if it is still there and the browser can read it.
  const original = new Image();
  original.onload = () => image.dataset.sample === String(sample) && (image.src = original.src);
  original.src = fileAddress(sample);
}

function listClasses() {
  const typed = $("#classes input").value.trim().toLowerCase();
  const rank = (name) => [name === typed, name.startsWith(typed), name.includes(typed)].indexOf(true);
  const ranked = classes.map((name, number) => [rank(name.toLowerCase()), number]).filter(([place]) => place >= 0);
  const buttons = ranked.sort((a, b) => a[0] - b[0]).map(([, value]) => element("button", { value, textContent: classes[value] }));
  $("#classes div").replaceChildren(...buttons);
}

const actions = {
  accept: (advance) => choose(advised, advance),
  keep: (advance) => choose(asGiven, advance),
  relabel: (advance) => choose((card) => relabelling(card, card.other), advance),
  drop: (advance) => choose(dropping, advance),
  reset: () => choose((card) => card.samples.map(() => undefined), false),
  mine: (advance) => choose((card) => card.samples.map(choiceOf), advance),
  theirs: (advance) => choose(rivals, advance),
  other() {
    $("#classes input").value = "";
    listClasses();
    $("#classes").showModal();
    $("#classes input").focus();
  },
};
// A key does what its button does, and nothing while that is disabled.
const pressing = (value) => () => shown.length && !$(`#actions [value=${value}]`).disabled && actions[value](true);
const across = () => getComputedStyle($("main")).gridTemplateColumns.split(" ").length;
const keys = {
  arrowright: () => moveTo(current + 1),
  arrowleft: () => moveTo(current - 1),
  arrowdown: () => moveTo(current + across()),
  arrowup: () => moveTo(current - across()),
  a: pressing("accept"),
  k: pressing("keep"),
  r: pressing("relabel"),
  d: pressing("drop"),
  c: pressing("other"),
  n: pressing("reset"),
  m: pressing("mine"),
  t: pressing("theirs"),
  u: undo,
  z: () => shown.length && zoom(shown[current].samples[0]),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || $("#classes").open) return;
  if ($("#zoom").open) return key === "z" && $("#zoom").close();
  if (!Object.hasOwn(keys, key) || event.target.matches("select, input")) return;
  event.preventDefault();
  // Otherwise Enter or Space would later press a button of some other image.
  document.activeElement.blur();
  keys[key](true);
});
document.addEventListener(
  "click",
  (event) => {
    // The second click of a double-click would fall on whatever the first one brought up.
    if (event.detail > 1 && !event.target.closest("#undo, #previous, #next")) event.stopPropagation();
    if (event.detail) event.target.closest("button")?.blur();
  },
  { capture: true },
);
$("main").addEventListener("click", ({ target }) => {
  const node = target.closest("article");
  if (!node) return;
  moveTo(Number(node.dataset.position), false);
  if (target.matches("button")) actions[target.value](false);
});
$("main").addEventListener("dblclick", ({ target }) => target.matches("img") && keys.z());
$("#actions").addEventListener("click", ({ target }) => actions[target.closest("button")?.value]?.(true));
$("#large").addEventListener("click", keys.z);
$("#zoom").addEventListener("click", ({ target, offsetX, offsetY }) => {
  if (target.matches("img") && target.classList.toggle("close")) $("#zoom").scrollTo(2 * offsetX, 2 * offsetY);
});
$("#classes input").addEventListener("input", listClasses);
$("#classes input").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  if (event.target.value.trim()) $("#classes div button")?.click();
});
$("#classes div").addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  $("#classes").close();
  choose((card) => relabelling(card, Number(target.value)), true);
});
$("aside").addEventListener("click", ({ target }) => {
  if (!target.closest("figure")) return;
  const sample = Number(target.closest("figure").dataset.sample);
  if (target.matches("img")) zoom(sample);
  if (target.value === "toggle") choose((card) => toggling(card, sample), false);
  if (target.value === "only") choose((card) => keepingOnly(card, sample, choiceOf(sample)?.label ?? card.advice), false);
});
for (const dialog of document.querySelectorAll("dialog")) {
  // A click on the backdrop has the dialog itself as its target.
  dialog.addEventListener("click", ({ target }) => (target === dialog || target.matches(".dismiss")) && dialog.close());
}
for (const select of document.querySelectorAll("header select")) {
  // After a choice by mouse, keys are meant for the cards. While one types, they are not.
  let byMouse = false;
  select.addEventListener("pointerdown", () => (byMouse = true));
  select.addEventListener("keydown", () => (byMouse = false));
  select.addEventListener("change", () => {
    if (byMouse) select.blur();
    filter();
  });
}
$("#previous").addEventListener("click", () => moveTo((drawnPage - 1) * PAGE));
$("#next").addEventListener("click", () => moveTo((drawnPage + 1) * PAGE));
$("#undo").addEventListener("click", undo);
$("#accept-all").addEventListener("click", () => {
  decide(bulk(), advised);
  draw();
});
$("#export").addEventListener("click", () => ($("#notice").textContent = exportList()));
$("#save").addEventListener("click", saveChoices);
$("#load").addEventListener("click", () => $("#file").click());
$("#file").addEventListener("change", async ({ target }) => {
  try {
    const count = await loadChoices(target.files[0], shown[current]?.samples[0]);
    addMissingCards();
    const disputed = cards.filter(isDisputed).length;
    const more = disputed ? ` On the ${disputed} cards shown they differ from yours, which stand until you settle them.` : "";
    $("#notice").textContent = `Loaded ${count} choices.${more}`;
    if (disputed) showOnly("disputed");
    else filter();
  } catch {
    $("#notice").textContent = "That is not a file from “Save choices”, so nothing was changed.";
  }
  target.value = "";
});
addEventListener("storage", () => {
  addMissingCards();
  draw();
});

function confusionOf(card) {
  return card.kinds.includes("wrong_label") ? `${givenOf(card)} ${card.other}` : undefined;
}

function offer(selector, values, title) {
  const counts = new Map();
  for (const value of values) if (value !== undefined) counts.set(value, (counts.get(value) ?? 0) + 1);
  for (const [value, count] of [...counts].sort((a, b) => b[1] - a[1])) {
    $(selector).add(new Option(`${title(value)} (${count})`, value));
  }
}

addMissingCards();
offer("#kind", cards.flatMap((card) => card.kinds), (kind) => TITLES[kind]);
offer("#label", cards.flatMap((card) => [...new Set(card.samples.map((sample) => samples.given[sample]))]), shownName);
offer("#confusion", cards.map(confusionOf), (pair) => pair.split(" ").map((label) => classes[label]).join(" looks like "));
filter();
