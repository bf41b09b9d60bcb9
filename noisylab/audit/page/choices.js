// What the reviewer chose for each image, kept in the browser under its content and its given label.
// A choice is DROP, or a label. With `spare`, the image is left out as long as a copy of it stays.
const DROP = null;
const NO_CLASS = -1;
const PREFIX = "noisylab-choice:";
const classNumbers = new Map([["", NO_CLASS], ...classes.map((name, number) => [name, number])]);
const unstored = new Map(); // what the browser would not take; undefined stands for a removal
const known = new Map(); // what has been read from the browser, which is slow to ask
const steps = []; // of each action, the entries that it replaced
let unsaved = false;

const nameOf = (label) => classes[label] ?? "";
const markOf = (sample, label) => `${samples.content[sample]}:${nameOf(label)}`;
const twins = new Map();
samples.given.forEach((label, sample) => {
  twins.set(markOf(sample, label), twins.has(markOf(sample, label)));
});

// Identical files differ only by path, and one may be left out while another is kept. An image that
// comes from a review's export has other keys, so that review's choices are not applied again.
const keysBySample = [];
function keysOf(sample) {
  if (!keysBySample[sample]) {
    const mark = (samples.reviews[sample] ? `${samples.reviews[sample]}x` : "") + markOf(sample, samples.given[sample]);
    keysBySample[sample] = [JSON.stringify([mark, samples.path[sample]]), JSON.stringify([mark])];
  }
  return keysBySample[sample];
}

function entry(key) {
  if (unstored.has(key)) return unstored.get(key);
  try {
    if (!known.has(key)) known.set(key, localStorage.getItem(PREFIX + key) ?? undefined);
  } catch {
    known.set(key, undefined);
  }
  return known.get(key);
}

// One entry for each image, so that two open tabs do not undo each other.
function setEntry(key, value) {
  known.delete(key);
  try {
    if (value === undefined) localStorage.removeItem(PREFIX + key);
    else localStorage.setItem(PREFIX + key, value);
    unstored.delete(key);
  } catch {
    unstored.set(key, value);
    unsaved = true;
    $("#warning").textContent =
      "This browser cannot store more choices. Press “Save choices” before you leave, and load that file next time.";
  }
}

function parsed(text) {
  if (text === "drop") return DROP;
  const [, spare, name] = /^(spare )?as (.*)$/s.exec(text) ?? [];
  return classNumbers.has(name) ? { label: classNumbers.get(name), spare: Boolean(spare) } : undefined;
}

const written = (choice) => (choice === DROP ? "drop" : choice && `${choice.spare ? "spare " : ""}as ${nameOf(choice.label)}`);
const lookUp = (sample, get) => get(keysOf(sample)[0]) ?? get(keysOf(sample)[1]);
const choiceOf = (sample) => parsed(lookUp(sample, entry));
// A loaded choice that contradicts the reviewer's own waits under this key, until they settle it.
const rivalKey = (key) => `rival ${key}`;
const rivalOf = (sample) => parsed(lookUp(sample, (key) => entry(rivalKey(key))));

function entryFor(sample, choice) {
  const [byPath, byContent] = keysOf(sample);
  const needsPath = twins.get(markOf(sample, samples.given[sample])) || entry(byPath) !== undefined;
  return [needsPath ? byPath : byContent, written(choice)];
}

// Any choice of the reviewer's settles a disagreement, and undefined takes a choice back.
function entriesFor(sample, choice) {
  const removed = [...keysOf(sample).map(rivalKey), ...(choice === undefined ? keysOf(sample) : [])];
  return [...removed.filter(entry).map((key) => [key, undefined]), entryFor(sample, choice)];
}

function change(entries, sample) {
  if (!entries.length) return;
  steps.push({ sample, before: entries.map(([key]) => [key, entry(key)]) });
  for (const [key, value] of entries) setEntry(key, value);
}

// Returns the sample that was marked at the time.
function undoLast() {
  const step = steps.pop();
  for (const [key, value] of step?.before ?? []) setEntry(key, value);
  return step?.sample;
}

function download(name, text, type) {
  const link = { href: URL.createObjectURL(new Blob([text], { type })), download: name };
  Object.assign(document.createElement("a"), link).click();
}

function saveChoices() {
  const keys = new Set([...unstored.keys(), ...samples.given.flatMap((_, sample) => keysOf(sample))]);
  const choices = [...keys].map((key) => [key, entry(key)]).filter(([, value]) => value !== undefined);
  download("choices.json", JSON.stringify({ noisylab_choices: 2, choices }), "application/json");
  unsaved = false;
}

// Returns how many of this page's images the file decides. None of the reviewer's choices is replaced.
async function loadChoices(file, marked) {
  const { noisylab_choices: version, choices } = JSON.parse(await file.text());
  const isEntry = (pair) => pair.length === 2 && pair.every((text) => typeof text === "string");
  if (![1, 2].includes(version) || !choices.every(isEntry)) throw new Error("not a file of choices");
  const loaded = new Map(choices);
  const elsewhere = new Map(choices);
  const entries = [];
  let count = 0;
  samples.given.forEach((_, sample) => {
    const [theirs, ours] = [lookUp(sample, (key) => loaded.get(key)), lookUp(sample, entry)];
    if (theirs === undefined) return;
    count += 1;
    for (const key of keysOf(sample)) elsewhere.delete(key);
    const [key] = entryFor(sample);
    if (theirs !== ours) entries.push([ours === undefined ? key : rivalKey(key), theirs]);
  });
  // The other choices are kept for a page that has their images.
  for (const [key, value] of elsewhere) if (entry(key) !== value) entries.push([entry(key) ? rivalKey(key) : key, value]);
  change(entries, marked);
  return count;
}

addEventListener("storage", () => known.clear());
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
