const byId = (id) => document.getElementById(id);

// A group is never changed, only replaced, so undoing is going back to an earlier list.
// The group whose name is null holds the crops of no person.
let groups = JSON.parse(byId("data").textContent);
let saved = groups;
const earlier = [];
const cards = new WeakMap();
const ticked = new Set();
const picked = new Set();

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const selectedIn = (group) => group.crops.filter((crop) => ticked.has(group) || picked.has(crop));
const touched = () => groups.filter((group) => selectedIn(group).length);

function toggle(set, item) {
  if (!set.delete(item)) set.add(item);
  showStatus();
  return set.has(item);
}

function drawCrop(crop) {
  const button = Object.assign(document.createElement("button"), { className: "crop", title: crop.path });
  button.ariaPressed = false;
  button.append(Object.assign(new Image(), { src: crop.picture, alt: crop.path }));
  button.onclick = () => (button.ariaPressed = toggle(picked, crop));
  return button;
}

function drawCard(group) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const shown = group.crops.filter((crop) => crop.picture);
  const hidden = group.crops.length - shown.length;
  const name = card.querySelector(".name");
  name.value = group.name ?? "no person";
  name.disabled = group.name === null;
  name.onchange = () => rename(card, name);
  card.querySelector(".tick").onchange = () => toggle(ticked, card.group);
  card.querySelector("span").textContent =
    counted(group.crops.length, "crop") + (hidden ? `, ${hidden.toLocaleString("en")} not shown` : "");
  card.querySelector(".crops").append(...shown.map(drawCrop));
  cards.set(group, card);
  return card;
}

function show() {
  ticked.clear();
  picked.clear();
  const visible = groups.filter((group) => group.crops.some((crop) => crop.picture));
  byId("groups").replaceChildren(
    ...visible.map((group) => {
      const card = Object.assign(cards.get(group) ?? drawCard(group), { group });
      card.querySelector(".name").value = group.name ?? "no person";
      return card;
    }),
  );
  for (const box of document.querySelectorAll(".tick:checked")) box.checked = false;
  for (const crop of document.querySelectorAll("[aria-pressed=true]")) crop.ariaPressed = false;
  showStatus();
}

function showStatus() {
  const chosen = touched();
  const count = chosen.flatMap(selectedIn).length;
  byId("merge").disabled = chosen.length < 2;
  byId("split").disabled = !picked.size;
  byId("drop").disabled = !count;
  byId("undo").disabled = !earlier.length;
  byId("status").textContent = [
    counted(groups.filter((group) => group.name !== null).length, "group"),
    count && `${counted(count, "crop")} selected`,
    groups !== saved && "not saved yet",
  ].filter(Boolean).join(", ");
}

// Puts these crops in the group of this name, which is made after `beside` if there is none.
function move(crops, name, beside) {
  const moving = new Set(crops);
  const next = groups.map((group) => {
    const staying = group.crops.filter((crop) => !moving.has(crop));
    if (group.name === name) return { name, crops: [...staying, ...crops] };
    return staying.length === group.crops.length ? group : { name: group.name, crops: staying };
  });
  if (!groups.some((group) => group.name === name)) {
    next.splice(beside ? groups.indexOf(beside) + 1 : next.length, 0, { name, crops });
  }
  earlier.push(groups);
  groups = next.filter((group) => group.crops.length);
  show();
}

// It keeps the card, so that the click which ends the typing still reaches what it was aimed at.
function rename(card, input) {
  const { group } = card;
  const name = input.value.normalize().replace(/\s+/g, " ").trim() || group.name;
  input.value = name;
  if (name === group.name) return;
  if (groups.some((other) => other.name === name)) return move(group.crops, name);
  card.group = { name, crops: group.crops };
  cards.set(card.group, card);
  if (ticked.delete(group)) ticked.add(card.group);
  earlier.push(groups);
  groups = groups.map((other) => (other === group ? card.group : other));
  showStatus();
}

function unusedName() {
  const names = new Set(groups.map((group) => group.name));
  let number = 1;
  while (names.has(`split${number}`)) number++;
  return `split${number}`;
}

byId("merge").onclick = () => {
  const chosen = touched();
  // A ticked group keeps its name, and one that the user typed comes first.
  const rank = (group) => 2 * ticked.has(group) + !/^(p|split)\d+$/.test(group.name);
  const [target] = chosen.filter((group) => group.name !== null).sort((a, b) => rank(b) - rank(a));
  move(chosen.flatMap(selectedIn), target.name);
};
byId("split").onclick = () =>
  move([...picked], unusedName(), groups.find((group) => group.crops.some((crop) => picked.has(crop))));
byId("drop").onclick = () => move(touched().flatMap(selectedIn), null);
byId("undo").onclick = () => {
  groups = earlier.pop();
  show();
};
byId("save").onclick = () => {
  const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
  const asText = (name) => (/^'*[=+\-@]/.test(name) ? `'${name}` : name); // or a spreadsheet would run it
  const rows = groups.flatMap(({ name, crops }) =>
    crops.map((crop) => [crop.path, asText(name ?? ""), crop.camera].map(quoted).join(",")),
  );
  const text = ["path,person,camera", ...rows, ""].join("\r\n");
  const mark = /[^\0-\x7f]/.test(text) ? "\ufeff" : ""; // Excel needs it to read accents
  const href = URL.createObjectURL(new Blob([mark, text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: byId("save").dataset.name }).click();
  saved = groups;
  showStatus();
};
addEventListener("beforeunload", (event) => groups !== saved && event.preventDefault());
show();
