// What choices do to the data. The cards, the counts and the export all read `outcomeOf`, and an
// image without a card is never changed, so the page shows exactly what the export will do.
const isTraining = (sample) => samples.split[sample] === "train";

// For each of a card's images: its label, and why it is left out, if it is.
function outcomeOf(card, choices = card.samples.map(choiceOf)) {
  const rows = card.samples.map((sample, place) => {
    const choice = choices[place];
    const leftOut = choice === DROP ? "dropped" : choice?.spare ? "spare" : null;
    return { sample, label: choice?.label ?? samples.given[sample], decided: choice !== undefined, leftOut };
  });
  const last = rows.every((row) => row.leftOut) && rows.find((row) => row.leftOut === "spare");
  if (last) Object.assign(last, { leftOut: null, isLastCopy: true });
  if (rows.some((row) => !row.leftOut && !isTraining(row.sample) && row.label !== NO_CLASS)) {
    for (const row of rows) if (isTraining(row.sample)) row.leftOut ??= "leak";
  }
  return rows;
}

const isRelabelled = (row) => !row.leftOut && row.label !== samples.given[row.sample];

function totals(rows) {
  const count = (test) => rows.filter(test).length.toLocaleString("en");
  return `${count(isRelabelled)} relabelled, ${count((row) => row.leftOut)} dropped`;
}

// The rows of an array cannot be left out.
const keepingOnly = (card, keeper, label) => card.samples.map((sample) => ({ label, spare: isFiles && sample !== keeper }));
const asGiven = (card) => card.samples.map((sample) => ({ label: samples.given[sample] }));
const dropping = (card) => card.samples.map(() => DROP);
const advised = (card) => (card.advice === DROP ? dropping(card) : keepingOnly(card, card.samples[0], card.advice));

// The reviewer's choice of copies stands when they change the label.
function relabelling(card, label) {
  const choices = card.samples.map(choiceOf);
  return choices.every(Boolean) ? choices.map((choice) => ({ ...choice, label })) : keepingOnly(card, card.samples[0], label);
}

function toggling(card, toggled) {
  return outcomeOf(card).map(({ sample, label, leftOut }) => {
    const isOut = leftOut === "spare" || leftOut === "dropped";
    return { label, spare: isOut !== (sample === toggled) };
  });
}

// Accuracy would rise if a model's guesses became the test labels, and off-topic marks are often
// wrong. So those cards are decided one by one, or with only off-topic images in view.
function allowsBulk(card, showsOffTopic) {
  if (card.samples.some((sample) => !isTraining(sample) && samples.given[sample] !== card.advice)) return false;
  if (card.samples.length > 1) return !card.kinds.includes("off_topic") && !card.kinds.includes("low_quality");
  return showsOffTopic || !card.kinds.includes("off_topic");
}

// A choice from an earlier audit may be about an image that this one found nothing wrong with.
function addMissingCards() {
  const covered = new Set(cards.flatMap((card) => card.samples));
  const others = new Map();
  for (let sample = 0; sample < exported; sample++) {
    const group = samples.group[sample] || -1 - sample;
    if (covered.has(sample) || (group < 0 && choiceOf(sample) === undefined)) continue;
    others.get(group)?.push(sample) ?? others.set(group, [sample]);
  }
  for (const members of others.values()) {
    const given = samples.given[members[0]];
    const card = { samples: members, kinds: ["earlier"], other: given, advice: given };
    if (outcomeOf(card).some((row) => row.decided || row.leftOut)) cards.push(card);
  }
}
