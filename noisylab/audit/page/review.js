const PAGE = 60;
const MOST_BESIDE = 40;
const TITLES = {
  small_class: "Very small class",
  conflict: "Copies, labels differ",
  wrong_label: "Wrong label?",
  off_topic: "Off topic?",
  low_quality: "Poor image",
  leak: "Also in training",
  copy: "Copy",
  near_miss: "Probably fine",
};
const FAULTS = { blank: "blank", dark: "far darker than the others", blurry: "far blurrier than the others" };
const quoted = (label) => `“${classes[label]}”`;
const givenOf = (card) => samples.given[card.sample];
const source = (sample) => `data:image/jpeg;base64,${pictures[sample]}`;
const doubtsLabel = (card) => ["small_class", "conflict", "wrong_label", "near_miss"].includes(card.kinds[0]);
const adviceFor = (card) => (card.advice === DROP ? "drop it" : card.advice === givenOf(card) ? "keep it" : quoted(card.advice));
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const members = new Map();
samples.group.forEach((group, sample) => {
  if (group) members.get(group)?.push(sample) ?? members.set(group, [sample]);
});

let shown = [];
let current = 0;
let drawnPage = null;
let toDecide = 0;

function explained(card, kind) {
  const [given, other] = [quoted(givenOf(card)), quoted(card.other)];
  const sureness = card.clean < 0.05 ? "very much" : card.clean < 0.25 ? "clearly more" : "a little more";
  return {
    small_class: `Hardly any images are labelled ${given}. Perhaps ${other} was meant.`,
    conflict: "The same picture is also there under another label. Only one can be right.",
    wrong_label: `It is labelled ${given}, but looks ${sureness} like ${other}.`,
    off_topic: "It does not look like any of your classes.",
    low_quality: `It is ${FAULTS[card.fault]}.`,
    leak: "The model trains on a copy of it, so testing on it proves nothing. The export leaves the training copy out.",
    copy: "The same picture is there more than once.",
    near_miss: `The label ${given} is probably right. The next best guess is ${other}.`,
  }[kind];
}

function described(card, choice) {
  if (choice === undefined) return ["", `advice: ${adviceFor(card)}`];
  if (choice === DROP) return ["drop", "dropped"];
  return choice === givenOf(card) ? ["keep", "kept"] : ["relabel", `now ${classes[choice]}`];
}

function article(card, position) {
  const own = $("template").content.firstElementChild.cloneNode(true);
  own.dataset.position = position;
  $("img", own).src = source(card.sample);
  const texts = {
    ".kind": card.kinds.map((kind) => TITLES[kind]).join(" · "),
    ".path": samples.path[card.sample],
    ".given": classes[givenOf(card)],
    ".or": doubtsLabel(card) ? "or" : "",
    ".other": doubtsLabel(card) ? classes[card.other] : "",
  };
  for (const [selector, text] of Object.entries(texts)) {
    Object.assign($(selector, own), { textContent: text, title: text });
  }
  $("[value=relabel]", own).hidden = !doubtsLabel(card);
  $("[value=drop]", own).hidden = !isFiles;
  return own;
}

function fill(selector, title, rows, caption) {
  const section = $(selector);
  section.hidden = !rows.length;
  $("h2", section).textContent = title;
  const figures = rows.slice(0, MOST_BESIDE).map((sample) => {
    const figure = element("figure");
    figure.append(element("img", { src: source(sample), title: samples.path[sample], onclick: () => zoom(sample) }));
    if (caption) figure.append(element("figcaption", { textContent: caption(sample) }));
    return figure;
  });
  $("div", section).replaceChildren(...figures);
}

function drawMarked(card) {
  $("aside").style.visibility = card ? "" : "hidden";
  if (!card) return;
  const given = givenOf(card);
  $("#large").src = source(card.sample);
  $("#path").textContent = `${samples.path[card.sample]} (${samples.split[card.sample]})`;
  $("#why").replaceChildren(...card.kinds.map((kind) => element("li", { textContent: explained(card, kind) })));
  $("#actions [value=accept] span").textContent = `Accept: ${adviceFor(card)}`;
  $("#actions [value=keep] span").textContent = `Keep ${quoted(given)}`;
  $("#actions [value=relabel] span").textContent = `Make it ${quoted(card.other)}`;
  const copies = (members.get(samples.group[card.sample]) ?? []).filter((own) => own !== card.sample);
  const caption = (own) => `${own === card.sample ? "This one" : samples.path[own]}: ${classes[samples.given[own]]}, ${samples.split[own]}`;
  fill("#copies", `Beside its ${copies.length > 1 ? `${copies.length} copies` : "copy"}`, copies.length ? [card.sample, ...copies] : [], caption);
  fill("#typical-given", `Typical of ${quoted(given)}`, typical[given] ?? []);
  fill("#typical-other", `Typical of ${quoted(card.other)}`, typical[card.other] ?? []);
}

const isOpen = (card) => choiceOf(card.sample) === undefined;
const openOnPage = () => shown.slice(drawnPage * PAGE, (drawnPage + 1) * PAGE).filter(isOpen);

function draw() {
  const page = Math.floor(current / PAGE);
  if (page !== drawnPage) {
    const start = page * PAGE;
    $("main").replaceChildren(...shown.slice(start, start + PAGE).map((card, n) => article(card, start + n)));
    drawnPage = page;
  }
  for (const own of $("main").children) {
    const card = shown[own.dataset.position];
    [own.dataset.choice, $(".choice", own).textContent] = described(card, choiceOf(card.sample));
    own.classList.toggle("current", card === shown[current]);
  }
  drawMarked(shown[current]);
  const pages = Math.max(1, Math.ceil(shown.length / PAGE));
  $("#page").textContent = `page ${page + 1} of ${pages}`;
  $("#previous").disabled = page === 0;
  $("#next").disabled = page + 1 === pages;
  $("#undo").disabled = !steps.length;
  const open = openOnPage().length;
  Object.assign($("#accept-all"), { textContent: `Accept all ${open} shown`, disabled: !open });
  const done = cards.length - toDecide;
  Object.assign($("progress"), { max: Math.max(1, cards.length), value: done });
  $("#progress").textContent = `${done.toLocaleString("en")} of ${cards.length.toLocaleString("en")} decided`;
}

function moveTo(position, scroll = true) {
  current = Math.max(0, Math.min(shown.length - 1, position));
  draw();
  if (scroll) $(".current")?.scrollIntoView({ block: "nearest" });
}

// Cards that are decided meanwhile stay in place, so that nothing moves under the reviewer's hand.
function filter() {
  const [state, kind, label, confusion] = ["#state", "#kind", "#label", "#confusion"].map((own) => $(own).value);
  shown = cards.filter(
    (card) =>
      (!state || isOpen(card) === (state === "open")) &&
      (!kind || card.kinds.includes(kind)) &&
      (!label || givenOf(card) === Number(label)) &&
      (!confusion || confusionOf(card) === confusion),
  );
  toDecide = cards.filter(isOpen).length;
  drawnPage = null;
  moveTo(0);
}

function decide(decided, choiceFor) {
  toDecide -= decided.filter(isOpen).length;
  change(decided.map((card) => entryFor(card.sample, choiceFor(card))), shown[current].sample);
}

function choose(choiceFor, advance) {
  if (!shown.length) return;
  decide([shown[current]], choiceFor);
  moveTo(current + advance, advance);
}

function undo() {
  if (!steps.length) return;
  const sample = undoLast();
  const position = () => shown.findIndex((card) => card.sample === sample);
  if (sample !== undefined && position() < 0) {
    // What was undone must be seen, whatever the filters hid.
    for (const own of document.querySelectorAll("header select")) own.value = "";
    filter();
  }
  toDecide = cards.filter(isOpen).length;
  moveTo(position());
}

function zoom(sample) {
  const image = Object.assign($("#zoom img"), { src: source(sample), className: "" });
  image.dataset.sample = sample;
  $("#zoom").showModal();
  if (!isFiles || location.protocol !== "file:") return;
  // The original has more detail, if it is still there and the browser can read it.
  const original = new Image();
  original.onload = () => image.dataset.sample === String(sample) && (image.src = original.src);
  const parts = located(samples.path[sample]).toWellFormed().replace(/^\//, "").split("/");
  original.src = `file:///${parts.map((part) => encodeURIComponent(part).replace("%3A", ":")).join("/")}`;
}

function listClasses() {
  const typed = $("#classes input").value.trim().toLowerCase();
  const rank = (name) => [name === typed, name.startsWith(typed), name.includes(typed)].indexOf(true);
  const ranked = classes.map((name, number) => [rank(name.toLowerCase()), number]).filter(([own]) => own >= 0);
  const buttons = ranked.sort((a, b) => a[0] - b[0]).map(([, value]) => element("button", { value, textContent: classes[value] }));
  $("#classes div").replaceChildren(...buttons);
}

const actions = {
  accept: (advance) => choose((card) => card.advice, advance),
  keep: (advance) => choose(givenOf, advance),
  relabel: (advance) => choose((card) => card.other, advance),
  drop: (advance) => isFiles && choose(() => DROP, advance),
  other() {
    if (!shown.length) return;
    $("#classes input").value = "";
    listClasses();
    $("#classes").showModal();
  },
};
const across = () => getComputedStyle($("main")).gridTemplateColumns.split(" ").length;
const keys = {
  arrowright: () => moveTo(current + 1),
  arrowleft: () => moveTo(current - 1),
  arrowdown: () => moveTo(current + across()),
  arrowup: () => moveTo(current - across()),
  a: actions.accept,
  k: actions.keep,
  r: actions.relabel,
  d: actions.drop,
  c: actions.other,
  u: undo,
  z: () => shown.length && zoom(shown[current].sample),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || $("#classes").open) return;
  if ($("#zoom").open) return key === "z" && $("#zoom").close();
  if (!Object.hasOwn(keys, key) || (event.target.matches("select") && key.startsWith("arrow"))) return;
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
  const own = target.closest("article");
  if (!own) return;
  moveTo(Number(own.dataset.position), false);
  if (target.matches("button")) actions[target.value](false);
});
$("main").addEventListener("dblclick", ({ target }) => target.matches("img") && keys.z());
$("#actions").addEventListener("click", ({ target }) => actions[target.closest("button")?.value]?.(true));
$("#large").addEventListener("click", keys.z);
$("#zoom").addEventListener("click", ({ target, offsetX, offsetY }) => {
  if (!target.matches("img")) return $("#zoom").close();
  if (target.classList.toggle("close")) $("#zoom").scrollTo(2 * offsetX, 2 * offsetY);
});
$("#classes input").addEventListener("input", listClasses);
$("#classes input").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  if (event.target.value.trim()) $("#classes button")?.click();
});
$("#classes div").addEventListener("click", ({ target }) => {
  if (!target.matches("button")) return;
  $("#classes").close();
  choose(() => Number(target.value), true);
});
for (const select of document.querySelectorAll("header select")) select.addEventListener("change", filter);
$("#previous").addEventListener("click", () => moveTo((drawnPage - 1) * PAGE));
$("#next").addEventListener("click", () => moveTo((drawnPage + 1) * PAGE));
$("#undo").addEventListener("click", undo);
$("#accept-all").addEventListener("click", () => {
  decide(openOnPage(), (card) => card.advice);
  draw();
});
$("#export").addEventListener("click", () => ($("#notice").textContent = exportList()));
$("#save").addEventListener("click", saveChoices);
$("#load").addEventListener("click", () => $("#file").click());
$("#file").addEventListener("change", async ({ target }) => {
  try {
    $("#notice").textContent = `Loaded ${await loadChoices(target.files[0], shown[current]?.sample)} choices.`;
  } catch {
    $("#notice").textContent = "That is not a file from “Save choices”, so nothing was changed.";
  }
  target.value = "";
  filter();
});
addEventListener("storage", () => {
  toDecide = cards.filter(isOpen).length;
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

offer("#kind", cards.flatMap((card) => card.kinds), (kind) => TITLES[kind]);
offer("#label", cards.map(givenOf), (label) => classes[label]);
offer("#confusion", cards.map(confusionOf), (pair) => pair.split(" ").map((label) => classes[label]).join(" looks like "));
$("#actions [value=drop]").hidden = !isFiles;
filter();
