// Users' text only ever goes into textContent, so it stays text.
const $ = (id) => document.getElementById(id);
const NOVEL = 0.98;
let image = null;
let newest = 0;

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  if (response.status === 401) $("key-field").hidden = false;
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.detail ?? `The server answered ${response.status}.`);
  return reply;
}

async function showingErrors(work) {
  $("error").hidden = true;
  try {
    await work();
  } catch (error) {
    $("error").textContent = error.message;
    $("error").hidden = false;
  }
}

function itemOf(line) {
  try {
    const value = JSON.parse(line);
    if (["id", "text", "embedding", "features"].some((field) => Object.hasOwn(value, field))) return value;
  } catch {
    // Not JSON, so it is the text itself.
  }
  return { text: line };
}

const lineOf = (item) => (Object.keys(item).join() === "text" ? item.text : JSON.stringify(item));
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;

async function rank() {
  if (!image && !$("query").value && !$("candidates").value) {
    const example = await call("example");
    $("query").value = lineOf(example.query);
    $("candidates").value = example.candidates.map(lineOf).join("\n");
  }
  const lines = $("candidates").value.split("\n").map((line) => line.trim());
  const candidates = lines.filter(Boolean).map(itemOf);
  const query = image ? { image } : itemOf($("query").value);
  const turn = ++newest;
  const [reply, server] = await Promise.all([call("v1/rank", { query, candidates }), call("readyz")]);
  if (turn !== newest) return;

  const { confidence, shortlist, coverage, novelty, note } = reply.uncertainty;
  $("model").textContent = `${reply.model.name}, version ${reply.model.version}`;
  $("novelty").hidden = novelty < NOVEL;
  $("summary").textContent =
    `${percent(confidence)} sure of the first. ` +
    (note ? `Note: ${note}.` : `The shortlist of ${shortlist.length} holds the pick ${percent(coverage)} of the time.`);
  $("status").textContent = server.feedback
    ? "Choose a result to send it as feedback."
    : "Start the server with --feedback to record picks.";
  $("results").replaceChildren(...reply.results.map((result) => row(reply, result, candidates[result.index])));
}

function row(reply, result, candidate) {
  const button = $("result").content.firstElementChild.cloneNode(true).firstElementChild;
  const [low, high] = result.rank_interval;
  button.querySelector(".name").textContent = candidate.text ?? result.id;
  button.querySelector(".probability").textContent = percent(result.probability);
  button.querySelector("progress").value = result.probability;
  button.querySelector(".ranks").textContent = low === high ? `rank ${low}` : `rank ${low} to ${high}`;
  button.querySelector(".shortlisted").hidden = !reply.uncertainty.shortlist.includes(result.id);
  button.onclick = () =>
    showingErrors(async () => {
      await call("v1/feedback", { request_id: reply.request_id, chosen: [result.id] });
      button.setAttribute("aria-pressed", "true");
      $("status").textContent = "Your pick is recorded.";
    });
  return button.parentElement;
}

function useImage(dataUrl) {
  image = dataUrl;
  if (image) $("preview").src = image;
  else $("image").value = "";
  $("preview").hidden = $("remove-image").hidden = !image;
  $("query").disabled = Boolean(image);
  showingErrors(rank);
}

function readImage(file) {
  if (!file) return;
  const reader = new FileReader();
  reader.onload = () => useImage(reader.result);
  reader.readAsDataURL(file);
}

$("request").onsubmit = (event) => {
  event.preventDefault();
  showingErrors(rank);
};
$("image").onchange = () => readImage($("image").files[0]);
$("remove-image").onclick = () => useImage(null);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  readImage(event.dataTransfer.files[0]);
};
showingErrors(rank);
