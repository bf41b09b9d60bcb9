// A choice is a class's number, or DROP. It belongs to an image's content and its given label.
const DROP = null;
const PREFIX = "noisylab-choice:";
const classNumbers = new Map(classes.map((name, number) => [name, number]));
const unstored = new Map(); // what the browser would not take; undefined stands for a removal
const steps = []; // of each action, the entries that it replaced
let unsaved = false;

const markOf = (sample, label) => `${samples.content[sample]}:${classes[label]}`;
const twins = new Map();
samples.given.forEach((label, sample) => {
  twins.set(markOf(sample, label), twins.has(markOf(sample, label)));
});

// Identical files differ only by path, and one may be dropped while another is kept.
function keysOf(sample) {
  const mark = markOf(sample, samples.given[sample]);
  return [JSON.stringify([mark, samples.path[sample]]), JSON.stringify([mark])];
}

function entry(key) {
  if (unstored.has(key)) return unstored.get(key);
  try {
    return localStorage.getItem(PREFIX + key) ?? undefined;
  } catch {
    return undefined;
  }
}

// One entry for each image, so that two open tabs do not undo each other.
function setEntry(key, value) {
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

function choiceOf(sample) {
  const value = keysOf(sample).map(entry).find((own) => own !== undefined);
  return value === "drop" ? DROP : classNumbers.get(value?.slice("as ".length));
}

function entryFor(sample, choice) {
  const [byPath, byContent] = keysOf(sample);
  const needsPath = twins.get(markOf(sample, samples.given[sample])) || entry(byPath) !== undefined;
  return [needsPath ? byPath : byContent, choice === DROP ? "drop" : `as ${classes[choice]}`];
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
  download("choices.json", JSON.stringify({ noisylab_choices: 1, choices }), "application/json");
  unsaved = false;
}

async function loadChoices(file, sample) {
  const { noisylab_choices: version, choices } = JSON.parse(await file.text());
  const isEntry = (own) => own.length === 2 && own.every((text) => typeof text === "string");
  if (version !== 1 || !choices.every(isEntry)) throw new Error("not a file of choices");
  change(choices, sample);
  return choices.length;
}

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
