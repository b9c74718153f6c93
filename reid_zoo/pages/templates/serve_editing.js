// Naming, merging and erasing. Each asks first, and gives what it did, or nothing if the user said no.

function ask(question, action, text) {
  const [dialog, answer] = [$("dialog"), $("answer")];
  $("question").textContent = question;
  Object.assign($("confirm"), { textContent: action, className: text === undefined ? "danger" : "primary" });
  Object.assign(answer, { hidden: text === undefined, value: text ?? "" });
  $("cancel").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  answer.select();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? answer.value.trim() : null);
  });
}

const confirmed = async (question, action) => (await ask(`${question} This cannot be undone.`, action)) !== null;
const relabel = (path, person) => call("PATCH", path, { body: JSON.stringify({ person }) });

async function nameEntry(entry) {
  const name = await ask(`Who is in entry ${entry.id}? Leave it empty for no name.`, "Save", entry.person ?? "");
  if (name === null) return;
  await relabel(`entries/${entry.id}`, name || null);
  return { message: `Entry ${entry.id} now has ${name ? `the name ${name}` : "no name"}.` };
}

async function eraseEntry(entry) {
  if (!(await confirmed(`Erase entry ${entry.id}${entry.person ? ` of ${entry.person}` : ""}?`, "Erase"))) return;
  await call("DELETE", `entries/${entry.id}`);
  return { message: `Erased entry ${entry.id}.` };
}

async function renamePerson(former) {
  const name = await ask(`Give ${former} a new name, or somebody else's name to merge the two.`, "Save", former);
  if (!name || name === former) return;
  const merges = await call("GET", personPath(name), { query: { limit: 1 } }).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (merges && !(await confirmed(`There is already a ${name}. Merge ${former} into them?`, "Merge"))) return;
  await relabel(personPath(former), name);
  return { message: merges ? `Merged ${former} into ${name}.` : `Renamed ${former} to ${name}.`, next: { sightings: name } };
}

async function erasePerson(name) {
  if (!(await confirmed(`Erase every entry of ${name}, whatever the filters show?`, "Erase"))) return;
  const { erased } = await call("DELETE", personPath(name));
  return { message: `Erased ${counted(erased, "entry", "entries")} of ${name}.`, next: { people: "" } };
}
