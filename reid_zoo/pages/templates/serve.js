const [chooser, options, line, matches] = ["file", "options", "status", "matches"].map((id) => document.getElementById(id));
let picture, running;

function say(text, failed = false) {
  line.textContent = text;
  line.classList.toggle("failed", failed);
}

async function search(file) {
  picture = file;
  running?.abort();  // a slow reply must not replace a later one
  const { signal } = (running = new AbortController());
  say("Searching…");
  matches.ariaBusy = "true";
  try {
    const query = new URLSearchParams(new FormData(options));
    const reply = await fetch(`search.html?${query}`, { method: "POST", body: file, signal });
    if (!reply.ok) throw new Error((await reply.json()).error);
    matches.innerHTML = await reply.text();  // the server's template has escaped every name
    say(`Matches for ${file.name}`);
  } catch (error) {
    if (signal.aborted) return;
    matches.replaceChildren();
    say(`The search failed: ${error.message}`, true);
  }
  matches.ariaBusy = "false";
}

function take(files) {
  if (files.length) search(files[0]);
  else say("That was no picture. Drop a file, or copy the image itself and paste it.", true);
}

chooser.addEventListener("change", () => {
  if (chooser.files.length) search(chooser.files[0]);
  chooser.value = "";  // so that the same file can be chosen again
});
options.addEventListener("change", () => picture && options.reportValidity() && search(picture));
options.addEventListener("submit", (event) => event.preventDefault());
addEventListener("paste", (event) => {
  if (event.clipboardData.files.length || !options.contains(event.target)) take(event.clipboardData.files);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") take(event.dataTransfer.files);
  });
}
