// Drawing a card: small among the others, and in full beside them.
const TITLES = {
  small_class: "Very small class",
  conflict: "Copies, labels differ",
  wrong_label: "Wrong label?",
  off_topic: "Off topic?",
  low_quality: "Poor image",
  leak: "Also in training",
  copy: "Copy",
  unlabelled: "No label",
  near_miss: "Probably fine",
  earlier: "From an earlier review",
};
const FAULTS = { blank: "blank", dark: "far darker than the others", blurry: "far blurrier than the others" };
const LEFT_OUT = { dropped: "dropped", spare: "left out as a spare copy", leak: "left out, since its copy is evaluated on" };
const shownName = (label) => classes[label] ?? "no label";
const quoted = (label) => (label === NO_CLASS ? "unlabelled" : `“${classes[label]}”`);
const givenOf = (card) => samples.given[card.samples[0]];
const hasOther = (card) => card.other !== givenOf(card);
const doubtsLabel = (card) => hasOther(card) && card.kinds.some((kind) => ["small_class", "conflict", "wrong_label", "unlabelled", "near_miss"].includes(kind));
const isOpen = (card) => card.samples.some((sample) => choiceOf(sample) === undefined);
const isDisputed = (card) => card.samples.some((sample) => rivalOf(sample) !== undefined);
const rivals = (card) => card.samples.map((sample) => (rivalOf(sample) === undefined ? choiceOf(sample) : rivalOf(sample)));
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// The original file, where the page was opened from the same disk.
function fileAddress(sample) {
  if (!isFiles || location.protocol !== "file:") return "data:,";
  const parts = located(samples.path[sample]).toWellFormed().replace(/^\//, "").split("/");
  return `file:///${parts.map((part) => encodeURIComponent(part).replace("%3A", ":")).join("/")}`;
}

const source = (sample) => (pictures[sample] ? `data:image/jpeg;base64,${pictures[sample]}` : fileAddress(sample));

function explained(card, kind) {
  const [given, other] = [quoted(givenOf(card)), quoted(card.other)];
  const degree = card.clean < 0.05 ? "very much" : card.clean < 0.25 ? "clearly more" : "a little more";
  return {
    small_class: `Hardly any images are labelled ${given}. Perhaps ${other} was meant.`,
    conflict: "The same picture is also there under another label. Only one can be right.",
    wrong_label: `It is labelled ${given}, but looks ${degree} like ${other}.`,
    off_topic: "It does not look like any of your classes.",
    low_quality: `It is ${FAULTS[card.fault]}.`,
    leak: "The model trains on a copy of it, so testing on it proves nothing. The export leaves the training copy out.",
    copy: "The same picture is there more than once.",
    unlabelled: `It has no label. The best guess is ${other}.`,
    near_miss: `The label ${given} is probably right. The next best guess is ${other}.`,
    earlier: "This audit found nothing wrong with it, but an earlier choice applies.",
  }[kind];
}

function adviceFor(card) {
  if (card.advice === DROP) return "drop it";
  const label = card.advice === givenOf(card) ? "" : quoted(card.advice);
  if (card.samples.length > 1 && isFiles) return label ? `keep one, as ${label}` : "keep the best one";
  return label || "keep it";
}

// What the export does with a card's images: a class for its colour, and the words.
function summarised(rows) {
  const kept = rows.filter((row) => !row.leftOut);
  if (!kept.length) return ["drop", rows.length > 1 ? `all ${rows.length} dropped` : "dropped"];
  const changed = [...new Set(kept.filter(isRelabelled).map((row) => shownName(row.label)))];
  const words = changed.length ? `now ${changed.join(", ")}` : "kept";
  const copies = kept.length < rows.length ? `; ${rows.length - kept.length} of ${rows.length} left out` : "";
  return [changed.length ? "relabel" : "keep", words + copies + (kept[0].isLastCopy ? ", as the last copy" : "")];
}

function described(card) {
  const rows = outcomeOf(card);
  const [colour, words] = summarised(rows);
  if (isDisputed(card)) return ["disputed", `yours: ${words}. Loaded: ${summarised(outcomeOf(card, rivals(card)))[1]}`];
  if (!isOpen(card)) return [colour, words];
  const changes = rows.some((row) => row.leftOut || isRelabelled(row));
  return ["", `advice: ${adviceFor(card)}${changes ? `. For now: ${words}` : ""}`];
}

function article(card, position) {
  const node = $("template").content.firstElementChild.cloneNode(true);
  const [best] = card.samples;
  node.dataset.position = position;
  $("img", node).src = source(best);
  const notes = [card.samples.length > 1 && `${card.samples.length} files`, !isTraining(best) && `${samples.split[best]} set`];
  const texts = {
    ".kind": [...card.kinds.map((kind) => TITLES[kind]), ...notes].filter(Boolean).join(" · "),
    ".path": samples.path[best],
    ".given": shownName(givenOf(card)),
    ".or": doubtsLabel(card) ? "or" : "",
    ".other": doubtsLabel(card) ? shownName(card.other) : "",
  };
  for (const [selector, text] of Object.entries(texts)) {
    Object.assign($(selector, node), { textContent: text, title: text });
  }
  $("[value=relabel]", node).disabled = !doubtsLabel(card);
  $("[value=drop]", node).hidden = !isFiles;
  return node;
}

function figure(sample) {
  const node = element("figure");
  node.dataset.sample = sample;
  node.append(element("img", { src: source(sample), title: samples.path[sample] }));
  return node;
}

function copyFigure(row) {
  const { sample, label, leftOut } = row;
  const node = figure(sample);
  const size = samples.size[sample]?.[0] ? `${samples.size[sample].join(" × ")}, ` : "";
  const fate = LEFT_OUT[leftOut] ?? (isRelabelled(row) ? `now ${shownName(label)}` : "kept");
  const facts = `${samples.path[sample]}: ${size}${shownName(samples.given[sample])}, ${samples.split[sample]}. `;
  const toggle = leftOut && leftOut !== "leak" ? "Keep too" : "Leave out";
  if (isFiles) node.append(element("button", { value: "only", textContent: "Only this" }), element("button", { value: "toggle", textContent: toggle }));
  node.appendChild(element("figcaption", { textContent: facts })).append(element("b", { textContent: fate }));
  node.classList.toggle("out", Boolean(leftOut));
  return node;
}

function fill(selector, title, figures) {
  $(selector).hidden = !figures.length;
  $(`${selector} h2`).textContent = title;
  $(`${selector} div`).replaceChildren(...figures);
}

function drawMarked(card) {
  $("aside").style.visibility = card ? "" : "hidden";
  if (!card) return;
  const [[best], given, rows] = [card.samples, givenOf(card), outcomeOf(card)];
  const isGroup = rows.length > 1;
  $("#large").src = source(best);
  $("#path").textContent = `${samples.path[best]} (${samples.split[best]})`;
  const reasons = card.kinds.map((kind) => explained(card, kind));
  if (isDisputed(card)) reasons.unshift(`You and a loaded file disagree; ${described(card)[1]}.`);
  $("#why").replaceChildren(...reasons.map((textContent) => element("li", { textContent })));
  const buttons = {
    accept: [`Accept: ${adviceFor(card)}`, true],
    keep: [isGroup ? `Keep all ${rows.length}` : `Keep ${quoted(given)}`, true],
    relabel: [hasOther(card) ? `Make it ${quoted(card.other)}` : "Relabel", hasOther(card)],
    other: ["Another class…", classes.length > 1],
    drop: [isGroup ? `Drop all ${rows.length}` : "Drop", isFiles],
    reset: ["Undecided", rows.some((row) => row.decided)],
    mine: ["Keep my choice", isDisputed(card)],
    theirs: ["Take the loaded one", isDisputed(card)],
  };
  for (const [value, [text, enabled]] of Object.entries(buttons)) {
    Object.assign($(`#actions [value=${value}]`), { title: text, disabled: !enabled });
    $(`#actions [value=${value}] span`).textContent = text;
  }
  fill("#copies", `${rows.length} copies, the best first`, isGroup ? rows.map(copyFigure) : []);
  fill("#typical-given", `Typical of ${quoted(given)}`, (typical[given] ?? []).map(figure));
  fill("#typical-other", `Typical of ${quoted(card.other)}`, hasOther(card) ? (typical[card.other] ?? []).map(figure) : []);
}
