// The views. The address after # says which is shown and with what filters, so Back and bookmarks work.

const form = $("options");
const pictures = new Map();  // the files that were searched, by the key in the address
const MAX_BYTES = 32 * 2 ** 20;
let gallery, running;

const address = () => new URLSearchParams(location.hash.slice(1));
const filters = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
const linkTo = (view) => `#${new URLSearchParams({ ...view, ...filters() })}`;
const grid = (tiles) => element("div", { className: "results" }, ...tiles);

function say(text, failed = false) {
  $("status").textContent = text;
  $("status").classList.toggle("failed", failed);
  if (failed) $("status").scrollIntoView({ block: "nearest" });
}

function subject(heading, about = "", portrait) {
  $("heading").textContent = heading;
  $("about").textContent = about;
  $("portrait").replaceChildren(portrait ?? "");
}

const edit = (change, target) => async () => {
  try {
    const done = await change(target);
    if (!done) return;
    if (done.next) history.replaceState(null, "", `#${new URLSearchParams(done.next)}`);
    gallery = null;
    await show();
    say(done.message);
  } catch (error) {
    say(error.message, true);
  }
};

function actions(target, changes) {
  const buttons = Object.entries(changes).map(([text, change]) => button(text, edit(change, target)));
  return gallery.writable && element("div", { className: "actions" }, ...buttons);
}

const entryTile = (entry, heading) =>
  tile(entry, linkTo({ entry: entry.id }), heading, actions(entry, { Name: nameEntry, Erase: eraseEntry }));

function matchesOf({ matches }) {
  if (!matches.length) return { status: gallery.entries ? "No entry passes these filters." : "The gallery is empty." };
  const reordered = matches.some((match, rank) => match.distance < matches[rank - 1]?.distance);
  const order = reordered ? " The order allows for each camera, so distances do not always rise." : "";
  return {
    status: `${counted(matches.length, "match", "matches")}. Choose a picture to search by it, or a name to see its sightings.${order}`,
    nodes: [card(grid(matches.map((match, rank) => entryTile(match, `${rank + 1}: ${match.distance} bits`))))],
  };
}

// Reads a list, a page at a time. `draw` gets all that has been read.
async function paged(path, key, query, signal, draw, before = []) {
  const page = await call("GET", path, { query, signal });
  const items = [...before, ...page[key]];
  const more = page.next === null ? null : () => paged(path, key, { ...query, after: page.next }, signal, draw, items);
  const count = key === "people" ? counted(items.length, "person", "people") : counted(items.length, "entry", "entries");
  return { status: more ? `The first ${count}.` : `${count}.`, nodes: items.length ? draw(items) : [], more };
}

const views = {
  async picture(key, query, signal) {
    const file = pictures.get(key);
    if (!file) return views.start();
    const preview = picture(URL.createObjectURL(file), "Your picture", "no preview");
    preview.onload = () => URL.revokeObjectURL(preview.src);
    subject(file.name, "Your picture", preview);
    if (file.size > MAX_BYTES) throw new Error("That file is over 32 MB. Crop it to the person, and try again.");
    if (!file.size) throw new Error("That file is empty. Choose another.");
    return matchesOf(await call("POST", "search", { query, body: file, signal }));
  },

  async entry(id, query, signal) {
    const [path, heading] = [`entries/${Number(id)}`, `Entry ${id}`];
    subject(heading);
    const entry = await call("GET", path, { signal });
    const about = [entry.person ?? "no name", entry.camera, moment(entry.time)].filter(Boolean).join(", ");
    subject(heading, about, picture(`${path}/thumbnail`, heading));
    return matchesOf(await call("GET", `${path}/similar`, { query, signal }));
  },

  sightings(name, query, signal) {
    subject(name, "Sightings, earliest first");
    return paged(personPath(name), "entries", query, signal, (entries) => {
      const timed = entries.filter((entry) => entry.time);
      const days = Map.groupBy(entries, (entry) => (entry.time ? day(entry.time) : "With no time"));
      return [
        actions(name, { "Rename or merge": renamePerson, "Erase this person": erasePerson }),
        timed.length && card(timeline(timed)),
        ...[...days].map(([title, own]) => card(element("h3", {}, title), grid(own.map((entry) => entryTile(entry))))),
      ];
    });
  },

  people(_, query, signal) {
    subject("People", "Choose a name to see where and when they were seen.");
    const row = ({ name, entries }) =>
      element("li", {}, sightingsLink(name), " ", element("span", { className: "muted" }, counted(entries, "entry", "entries")));
    return paged("people", "people", { limit: 500 }, signal, (people) => [
      element("ul", { className: "card people" }, ...people.map(row)),
    ]);
  },

  entries(_, query, signal) {
    subject("Entries", "In the order of adding. Choose a picture to search by it.");
    return paged("entries", "entries", query, signal, (entries) => [card(grid(entries.map((entry) => entryTile(entry))))]);
  },

  start() {
    subject("Drop, paste or choose a picture", "Crop it to one person, from head to foot.");
    return {};
  },
};

async function loadGallery(signal) {
  const [summary, { people }] = await Promise.all([
    call("GET", "gallery", { signal }),
    call("GET", "people", { query: { limit: 1000 }, signal }),
  ]);
  const options = (none, names) => [new Option(none, ""), ...names.map((name) => new Option(name, name))];
  form.elements.in_camera.replaceChildren(...options("All cameras", Object.keys(summary.cameras).sort()));
  form.elements.camera.replaceChildren(...options("Another camera", summary.adapted_cameras));
  $("names").replaceChildren(...people.map(({ name }) => new Option(name)));
  document.title = document.querySelector("h1").textContent = `Search ${summary.name}`;
  $("summary").textContent =
    `${counted(summary.entries, "entry", "entries")} and ${counted(summary.people, "person", "people")}. A distance is ` +
    `how many of ${summary.model}'s ${summary.bits.toLocaleString()} bits differ. Near does not prove the same person.`;
  return summary;
}

// Shows the filters that the view has, with the address's values, and gives them as the server takes them.
function applyFilters(view) {
  for (const part of form.children) {
    part.hidden = !part.dataset.views.split(" ").includes(view) || (part.id.startsWith("taken") && !gallery.adapted_cameras.length);
  }
  for (const control of form.elements) {
    const value = address().get(control.name) ?? (control.name === "k" ? control.defaultValue : "");
    control.disabled = control.parentElement.hidden;
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control.value !== value) control.value = value;
  }
  const query = filters();
  if (!form.elements.k.validity.valid) throw new Error(`Matches must be a whole number from 1 to ${form.elements.k.max}.`);
  if (form.querySelector("[type=datetime-local]:invalid")) throw new Error("Give both a date and a time of day, or clear both.");
  if (query.since >= query.until) throw new Error("“From” must be earlier than “Before”.");
  for (const name of ["since", "until"]) {
    // The times on the page are the browser's, and the server may be in another zone.
    if (query[name]) query[name] = new Date(query[name]).toISOString();
  }
  return query;
}

async function display(load, signal) {
  say("Loading…");
  $("view").ariaBusy = "true";
  const { status = "", nodes = [], more, failed } = await load().catch((error) => ({ status: error.message, failed: true }));
  if (signal.aborted) return;  // a slow reply must not replace a later one
  $("view").replaceChildren(...nodes.filter(Boolean));
  $("view").ariaBusy = "false";
  Object.assign($("more"), { hidden: !more, onclick: () => display(more, signal) });
  say(status, failed);
}

function show() {
  running?.abort();
  const { signal } = (running = new AbortController());
  const view = Object.keys(views).find((name) => address().has(name)) ?? "start";
  return display(async () => {
    gallery ??= await loadGallery(signal);
    return views[view](address().get(view), applyFilters(view), signal);
  }, signal);
}

function take(files) {
  if (!files.length) return say("That was no picture. Drop a file, or copy the image itself and paste it.", true);
  const key = Date.now().toString(36);
  pictures.set(key, files[0]);
  location.hash = linkTo({ picture: key });
}

addEventListener("hashchange", () => {
  scrollTo(0, 0);
  $("heading").focus();
  show();
});
form.addEventListener("change", () => {
  history.replaceState(null, "", linkTo(Object.fromEntries([...address()].filter(([name]) => name in views))));
  show();
});
// A date without a time has no value, so it is no change, and would seem to filter while it does not.
form.addEventListener("focusout", ({ target }) => target.validity.badInput && show());
form.addEventListener("submit", (event) => event.preventDefault());
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  if (target.files.length) take(target.files);
  target.value = "";  // so that the same file can be chosen again
};
addEventListener("paste", (event) => {
  if (event.clipboardData.files.length || !event.target.closest?.("input")) take(event.clipboardData.files);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type !== "drop") return;
    const entry = event.dataTransfer.getData(ENTRY_TYPE);
    if (entry) location.hash = linkTo({ entry });
    else take(event.dataTransfer.files);
  });
}
views.start();
show();
