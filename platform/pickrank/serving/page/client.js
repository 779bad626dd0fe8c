// Calls to the server, and the form that asks for its key. Both pages use this.
export const $ = (id) => document.getElementById(id);

export function send(path, body) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value.trim()}`;
  return fetch(path, { method: body === undefined ? "GET" : "POST", headers, body }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
}

export async function call(path, body) {
  const response = await send(path, JSON.stringify(body));
  const reply = await response.json().catch(() => ({}));
  if (response.status === 401) {
    $("key-form").hidden = false;
    throw new Error($("key").value ? "That key is wrong." : "This server needs its API key.");
  }
  if (!response.ok) throw new Error(reply.detail ?? `The server answered ${response.status}.`);
  return reply;
}

// Runs `start` now, and again whenever a key is given.
export function startWithKey(start) {
  async function attempt() {
    $("key-error").hidden = true;
    try {
      await start();
      $("key-form").hidden = true;
    } catch (error) {
      $("key-error").hidden = false;
      $("key-error").textContent = error.message;
      $("key").focus();
    }
  }
  $("key-form").onsubmit = (event) => {
    event.preventDefault();
    attempt();
  };
  attempt();
}

// Users' text only ever goes into textContent, so it stays text.
export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}
