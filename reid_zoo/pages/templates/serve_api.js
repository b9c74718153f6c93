// Calling the server. Every failure becomes an error whose message a person can act on.

async function call(method, path, { query = {}, body, signal } = {}) {
  let reply;
  try {
    reply = await fetch(`${path}?${new URLSearchParams(query)}`, { method, body, signal });
  } catch {
    throw new Error("The server cannot be reached. Check that it is running, then try again.");
  }
  const content = await reply.json().catch(() => null);
  if (reply.ok && content) return content;
  throw Object.assign(new Error(explain(reply.status, content?.error)), { status: reply.status });
}

function explain(status, error) {
  if (status === 401) return "The server wants its token. Reload the page, and give the token as the password.";
  if (!error) return "The server could not answer just now. Try again in a moment.";
  if (/^cannot read image.*empty, damaged/.test(error)) return "That file is damaged or is not a picture. Try a JPEG or a PNG.";
  return `${error[0].toUpperCase()}${error.slice(1).replace("image 0", "the picture")}.`;
}

const personPath = (name) => `people/${encodeURIComponent(name)}`;
