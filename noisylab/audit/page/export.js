// The same guard as the product's own tables: a leading quote keeps a spreadsheet from running it.
const cell = (text) => `"${(/^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
// Absolute, so that the list works from wherever the browser saves it.
const located = (path) => (/^(\/|[a-z]:\/)/i.test(path) ? path : `${root}/${path}`);

function usersCells(sample, label) {
  const [list, cells] = samples.listed[sample] ?? [];
  const changed = label !== samples.given[sample];
  const value = ({ name, place, follows }) => {
    if (!changed || !follows) return cells[place];
    return follows === "label" ? classes[label] : name === classes[label] ? "1" : "0";
  };
  return new Map((lists[list] ?? []).map((column) => [column.name, value(column)]));
}

// Returns what the reviewer should know of the list.
function exportList() {
  const rows = samples.given.slice(0, exported).map((given, sample) => {
    const choice = choiceOf(sample);
    const label = choice === undefined ? given : choice;
    return { sample, label, reviewed: choice !== undefined || samples.reviewed[sample] };
  });
  const kept = rows.filter(({ label }) => label !== DROP);
  const isTraining = ({ sample }) => samples.split[sample] === "train";
  const evaluated = new Set(kept.filter((row) => !isTraining(row)).map(({ sample }) => samples.group[sample]));
  const leaks = (row) => isTraining(row) && samples.group[row.sample] && evaluated.has(samples.group[row.sample]);
  const listed = kept.filter((row) => !leaks(row));

  const more = [...new Set(lists.flat().map(({ name }) => name))];
  const lines = [[...(isFiles ? ["path", "label", "split"] : ["index", "label"]), ...more, "reviewed"]];
  const labels = new Map();
  for (const { sample, label, reviewed } of listed) {
    const [path, own] = [samples.path[sample], usersCells(sample, label)];
    const start = isFiles ? [located(path), classes[label], samples.split[sample]] : [path, classes[label]];
    lines.push([...start, ...more.map((name) => own.get(name) ?? ""), reviewed ? markOf(sample, label) : ""]);
    labels.set(path, (labels.get(path) ?? new Set()).add(label));
  }
  download("corrected.csv", `\ufeff${lines.map((line) => `${line.map(cell).join(",")}\r\n`).join("")}`, "text/csv");

  const twice = [...labels.values()].filter((own) => own.size > 1).length;
  return [
    `corrected.csv lists ${listed.length.toLocaleString("en")} images.`,
    kept.length > listed.length && `It leaves out ${kept.length - listed.length} training copies of test or validation images.`,
    twice && `${twice} file(s) still have two labels, which stops training: decide those conflicts.`,
  ].filter(Boolean).join(" ");
}
