// What every served page's script can call. Write users' text with show(), never as markup.
const $ = (id) => document.getElementById(id);
const show = (id, text) => { $(id).textContent = text; };

async function request(path, options = {}) {
  const reply = await fetch(path, { ...options, signal: AbortSignal.timeout(options.method ? 120000 : 3000) });
  if (!reply.ok) throw new Error((await reply.json()).error);
  return reply;
}

// GET a JSON route.
const get = async (path) => (await request(path)).json();

// POST to an action. Throws an Error that holds the server's one-line message.
const post = async (path, body = {}) =>
  (await request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) })).json();

// Load a picture route into an <img>, which is hidden while there is no picture.
async function picture(id, path) {
  const blob = await (await request(path)).blob();
  const old = $(id).src;
  $(id).hidden = blob.size === 0;
  if (blob.size) $(id).src = URL.createObjectURL(blob);
  if (blob.size && old) URL.revokeObjectURL(old);
}

// Fill a <table> from rows of text.
function fill(id, rows) {
  $(id).replaceChildren();
  for (const cells of rows) {
    const row = $(id).insertRow();
    for (const cell of cells) row.insertCell().textContent = cell;
  }
}

// Run `step` for ever, `ms` after the last run ended, so that a slow server is never flooded.
async function every(ms, step, failed = () => {}) {
  for (;;) {
    try { await step(); } catch (error) { failed(error); }
    await new Promise((resolve) => setTimeout(resolve, ms));
  }
}
