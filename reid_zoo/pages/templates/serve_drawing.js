// Drawing entries. Text only ever becomes text nodes, so a name cannot be markup.

const $ = (id) => document.getElementById(id);
const counted = (count, one, many) => `${count.toLocaleString()} ${count === 1 ? one : many}`;
const day = (time) => new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
const clock = (time) => new Date(time).toLocaleTimeString();
const moment = (time) => time && `${day(time)} ${clock(time)}`;
const ENTRY_TYPE = "application/x-reid-zoo-entry";

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const card = (...children) => element("section", { className: "card" }, ...children);
const button = (text, onclick) => element("button", { onclick }, text);
const sightingsLink = (name) => element("a", { href: `#${new URLSearchParams({ sightings: name })}` }, name);

function picture(src, alt, missing = "no picture") {
  const image = element("img", { src, alt, draggable: false });
  image.onerror = () => image.replaceWith(element("div", { className: "missing" }, missing));
  return image;
}

function tile(entry, href, heading, actions) {
  const label = `Search by entry ${entry.id}`;
  const link = element("a", { href, title: entry.source ?? "" }, picture(`entries/${entry.id}/thumbnail`, label));
  link.ariaLabel = label;
  link.ondragstart = (event) => event.dataTransfer.setData(ENTRY_TYPE, entry.id);
  const details = [entry.person ? null : entry.source?.split(/[\\/]/).pop(), entry.camera];
  if (entry.time) details.push(day(entry.time), clock(entry.time));
  const caption = element(
    "figcaption", {},
    element("b", {}, heading ?? `Entry ${entry.id}`),
    entry.person ? sightingsLink(entry.person) : element("span", {}, "no name"),
    ...details.map((text) => text && element("span", {}, text)),
  );
  return element("figure", { className: "tile" }, link, caption, actions);
}

// One lane for each camera, with a dot for each entry. The entries have times, and come earliest first.
function timeline(entries) {
  const [first, last] = [entries[0].time, entries.at(-1).time];
  const length = new Date(last) - new Date(first);
  const byCamera = Map.groupBy(entries, (entry) => entry.camera ?? "no camera");
  const lanes = [...byCamera.keys()].sort().flatMap((camera) => {
    const dots = byCamera.get(camera).map((entry) => {
      const dot = element("a", { href: `#entry=${entry.id}`, title: moment(entry.time), tabIndex: -1 });
      dot.style.left = `${length ? (100 * (new Date(entry.time) - new Date(first))) / length : 50}%`;
      return dot;
    });
    return [element("span", {}, camera), element("div", { className: "lane" }, ...dots)];
  });
  const ends = [first, last].map((time) => element("span", {}, moment(time)));
  return element("div", { className: "timeline" }, ...lanes, element("div", { className: "span" }, ...ends));
}
