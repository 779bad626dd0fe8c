// Calls to the server, and the form that asks for its key. Both pages use this.
export const $ = (id) => document.getElementById(id);
export const chosenModel = new URLSearchParams(location.search).get("model");

// The key lasts as long as the tab. A browser that allows no storage asks on each page.
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}
let givenKey = "";
const key = () => givenKey || stored((storage) => storage.getItem("pickrank key")) || "";

// A header holds bytes, and no control characters.
const asHeader = (text) => Array.from(new TextEncoder().encode(text), (byte) => (byte < 32 || byte === 127 ? "?" : String.fromCharCode(byte))).join("");

export function send(path, body, method = body === undefined ? "GET" : "POST") {
  const headers = { "Content-Type": "application/json" };
  if (key()) headers.Authorization = `Bearer ${asHeader(key())}`;
  return fetch(path, { method, headers, body }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
}

// An error has `isRefusal` if pickrank itself said no, and so is known to have done nothing.
export async function call(path, body) {
  const named = chosenModel === null ? {} : { model: chosenModel };
  const query = body || chosenModel === null ? "" : `?${new URLSearchParams(named)}`;
  const response = await send(path + query, body && JSON.stringify({ ...body, ...named }));
  const reply = await response.json().catch(() => ({}));
  if (response.ok) return reply;
  let message = reply.detail ?? `The server answered ${response.status}.`;
  if (response.status === 401) {
    $("key-form").hidden = false;
    message = key() ? "That key is wrong." : "This server needs its API key.";
  }
  throw Object.assign(new Error(message), { isRefusal: Boolean(reply.detail) && response.status !== 504 });
}

// Runs `start` now, and again whenever a key is given.
export function startWithKey(start) {
  async function attempt() {
    $("key-error").hidden = true;
    try {
      await start();
      $("key-form").hidden = true;
      if (givenKey) stored((storage) => storage.setItem("pickrank key", givenKey));
    } catch (error) {
      $("key-error").hidden = false;
      $("key-error").textContent = error.message;
      $("key").focus();
    }
  }
  $("key-form").onsubmit = (event) => {
    event.preventDefault();
    givenKey = $("key").value.trim();
    attempt();
  };
  // The other page may have got the key while the browser kept this one.
  window.onpageshow = (event) => event.persisted && attempt();
  attempt();
}

// Users' text only ever goes into textContent, so it stays text.
export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// The parts of a sentence from the server, in which backticks mark code.
export const withCode = (text) => text.split(/`([^`]*)`/).map((part, at) => (at % 2 ? element("code", part) : part));

export function sentence(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;
}
