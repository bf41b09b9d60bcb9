function takeOverChoices(name) {
  let old = {};
  try {
    old = JSON.parse(localStorage.getItem(name)) ?? {};
  } catch {
    return; // A browser that stores nothing has none.
  }
  if (!Object.keys(old).length || entry(name)) return;
  for (const [sample, choice] of Object.entries(old)) setEntry(...entryFor(sample, choice < 0 ? DROP : { label: choice }));
  if (!unstored.size) setEntry(name, "taken over");
}

