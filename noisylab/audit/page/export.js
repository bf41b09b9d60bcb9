// The same guard as the product's own tables: a leading quote keeps a spreadsheet from running it.
const cell = (text) => `"${(/^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
// Absolute, so that the list works from wherever the browser saves it.
const located = (path) => (/^(\/|[a-z]:\/)/i.test(path) ? path : `${root}/${path}`);

function usersCells(sample, label) {
  const [list, cells] = samples.listed[sample] ?? [];
  const changed = label !== samples.given[sample];
  const value = ({ name, place, follows }) => {
    if (!changed || !follows) return cells[place];
    return follows === "label" ? nameOf(label) : name === classes[label] ? "1" : "0";
  };
  return new Map((lists[list] ?? []).map((column) => [column.name, value(column)]));
}

function reviewMark({ sample, label, decided }) {
  const reviews = samples.reviews[sample] + decided;
  return reviews ? (reviews > 1 ? `${reviews}x` : "") + markOf(sample, label) : "";
}

// The label that an image had before any review, if it now has another.
function originalLabel({ sample, label }) {
  const original = samples.original[sample] ?? (nameOf(samples.given[sample]) || "(none)");
  return original === (nameOf(label) || "(none)") ? "" : original;
}

// Returns what the reviewer should know of the list.
function exportList() {
  const outcome = cards.flatMap((card) => outcomeOf(card));
  const rows = samples.given.slice(0, exported).map((label, sample) => ({ sample, label, decided: false }));
  for (const row of outcome) rows[row.sample] = row;
  const listed = rows.filter((row) => !row.leftOut);

  const more = [...new Set(lists.flat().map(({ name }) => name))];
  const lines = [[...(isFiles ? ["path", "label", "split"] : ["index", "label"]), ...more, "original_label", "reviewed"]];
  const labels = new Map();
  for (const row of listed) {
    const { sample, label } = row;
    const [path, cells] = [samples.path[sample], usersCells(sample, label)];
    const start = isFiles ? [located(path), nameOf(label), samples.split[sample]] : [path, nameOf(label)];
    lines.push([...start, ...more.map((name) => cells.get(name) ?? ""), originalLabel(row), reviewMark(row)]);
    labels.set(path, (labels.get(path) ?? new Set()).add(label));
  }
  download("corrected.csv", `\ufeff${lines.map((line) => `${line.map(cell).join(",")}\r\n`).join("")}`, "text/csv");

  const leaks = outcome.filter((row) => row.leftOut === "leak").length;
  const twice = [...labels.values()].filter((given) => given.size > 1).length;
  return [
    `corrected.csv lists ${listed.length.toLocaleString("en")} images: ${totals(outcome)}.`,
    leaks && `Of those dropped, ${leaks} are training copies of test or validation images.`,
    twice && `${twice} file(s) still have two labels, which stops training: decide those conflicts.`,
  ].filter(Boolean).join(" ");
}
