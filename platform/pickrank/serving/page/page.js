import { $, call, element, sentence, startWithKey, withCode } from "./client.js";
import { startConsole } from "./console.js";
import { describe, drawFields } from "./fields.js";
import { Picker } from "./picks.js";
import { fill, lookUp, read } from "./request.js";
import "./search.js";

const NOVEL = 0.98;
const SHOWN_RESULTS = 20;
const FOLLOW_MS = 2000;
const ACTIONS = { answer: "Answer with the first result", offer: "Offer the shortlist", hand_over: "Hand over to a person" };
const CAUSES = { base: "base ranker", text: "meaning", words: "shared words", counts: "popularity", memory: "similar queries" };
let about = null;
let image = null;
let picker = null;
let newest = 0;
// The turn of the ranking that the user asked for and still waits for.
let awaited = null;

const nameOf = (model) => `${model.name}, version ${model.version}`;

// No chance is rounded to certainty.
function percent(share) {
  if (share > 0.999) return ">99.9%";
  if (share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(share < 0.1 || share > 0.99 ? 1 : 0)}%`;
}

// The old results go as soon as the form changes, so that no click is stored against another query.
function clear() {
  newest++;
  if (picker) picker.isShown = false;
  picker = null;
  $("model").textContent = nameOf(about.model);
  $("reply").hidden = $("error").hidden = $("busy").hidden = true;
  $("results").replaceChildren();
  $("idle").hidden = false;
}

async function rank(isExample = false) {
  clear();
  const turn = newest;
  if (!isExample) awaited = turn;
  $("idle").hidden = true;
  $("busy").hidden = false;
  try {
    await follow();
    const { request, notes } = await read(about, image);
    const left = Math.max((request.candidates?.length ?? about.catalogue_items) - SHOWN_RESULTS, 0);
    if (left) {
      request.top_n = SHOWN_RESULTS;
      if (request.candidates || !(about.retrieves || request.filter)) notes.push(`${left} more results are not shown`);
    }
    if (turn !== newest) return;
    const reply = await call(isExample ? "page/preview" : left ? "page/rank" : "v1/rank", request);
    const items = await lookUp(about, reply.results.map((result) => result.id));
    if (turn !== newest) return;
    picker = new Picker(reply.request_id, isExample);
    const rows = reply.results.map((result) => {
      const candidate = request.candidates?.[result.index] ?? { id: result.id };
      return row(result, candidate, candidate.id == null ? null : items.get(result.id), reply.uncertainty.shortlist);
    });
    show(reply, rows, notes, left > 0);
  } catch (error) {
    if (turn !== newest) return;
    showError(error);
  }
  awaited = null;
  $("busy").hidden = true;
}

function showError(error) {
  $("error").replaceChildren(...withCode(error.message));
  $("error").hidden = false;
  $("error").scrollIntoView({ block: "nearest" });
}

function show(reply, rows, notes, isCut) {
  if (!reply.uncertainty) throw new Error(sentence(reply.notes.at(-1)));
  const { confidence, shortlist, novelty, note, no_pick: noPick } = reply.uncertainty;
  const held = reply.results.filter((result) => shortlist.includes(result.id)).reduce((sum, result) => sum + result.probability, 0);
  $("model").textContent = nameOf(reply.model);
  $("decision").className = reply.decision.action;
  $("action").textContent = reply.decision.action === "offer" && shortlist.length === 1 ? "Suggest the first result" : ACTIONS[reply.decision.action];
  $("reason").replaceChildren(...withCode(sentence(reply.decision.reason)));
  $("summary").textContent =
    `If one of ${isCut ? "all the candidates" : "these"} is picked, the first has a chance of ${percent(confidence)}.` +
    (shortlist.length > 1 && shortlist.length <= rows.length && !note ? ` The ${shortlist.length} on the shortlist have ${percent(held)} together.` : "");
  $("novelty").hidden = novelty <= NOVEL;
  const all = [...notes, ...reply.notes, note].filter(Boolean);
  $("notes").replaceChildren(...all.map(() => element("li", "")));
  for (const [at, each] of all.entries()) $("notes").children[at].append(...withCode(sentence(each)));
  $("results").replaceChildren(...rows);

  $("none").hidden = noPick === null && !about.feedback;
  $("none").querySelector(".probability").textContent = noPick === null ? "" : percent(noPick);
  picker.offer($("none"), [], "None of these");
  for (const button of document.querySelectorAll(".pick")) button.hidden = !about.feedback;
  $("footnote").textContent =
    "Under each result stands what raises and lowers its score most, against the list's average." +
    (about.feedback ? "" : " To record picks, start the server with --feedback.");
  $("reply").hidden = false;
}

function row(result, candidate, known, shortlist) {
  const name = String(candidate.text || known?.text || result.id);
  const item = $("result").content.firstElementChild.cloneNode(true);
  item.querySelector(".name").textContent = name;
  item.querySelector(".values").textContent = describe(about, candidate, known);
  item.querySelector(".probability").textContent = percent(result.probability);
  item.querySelector("progress").value = result.probability;
  item.querySelector(".shortlisted").hidden = !shortlist.includes(result.id);
  const parts = Object.entries(result.contributions).sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));
  const largest = parts.slice(0, 3).filter(([, part]) => Math.abs(part) > Math.abs(parts[0][1]) / 10);
  item.querySelector(".reasons").replaceChildren(
    ...largest.map(([cause, part]) => {
      const label = Object.hasOwn(CAUSES, cause) ? CAUSES[cause] : cause;
      return element("span", `${label} ${part > 0 ? "+" : "−"}${Math.abs(part).toFixed(1)}`, part > 0 ? "for" : "against");
    }),
  );
  item.querySelector(".pick").setAttribute("aria-label", `Pick ${name}`);
  picker.offer(item, [result.id], name);
  return item;
}

function useImage(dataUrl) {
  image = dataUrl;
  if (image) $("preview").src = image;
  else $("image").value = "";
  $("preview").hidden = $("remove-image").hidden = !image;
  $("query").disabled = Boolean(image);
  if (image) rank();
  else clear();
}

function readImage(file) {
  if (!file || !about?.reads_images) return;
  const reader = new FileReader();
  reader.onload = () => useImage(reader.result);
  reader.readAsDataURL(file);
}

$("request").onsubmit = (event) => {
  event.preventDefault();
  if (awaited !== newest) rank();
};
// The second click of a double click may come after the reply.
$("rank").onclick = (event) => event.detail < 2;
$("request").oninput = clear;
$("candidates").oninput = () => drawFields(about);
$("image").onchange = () => readImage($("image").files[0]);
$("remove-image").onclick = () => useImage(null);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  readImage(event.dataTransfer.files[0]);
};

// Fits the form to the version that now serves. What was typed stays, and so do results, as they can still get a pick.
async function follow() {
  const now = await call("page/about");
  if (JSON.stringify(now) === JSON.stringify(about)) return;
  $("promoted").hidden = !about || nameOf(now.model) === nameOf(about.model);
  $("promoted").firstChild.textContent = `The server has changed to ${nameOf(now.model)}.`;
  about = now;
  if (!picker) $("model").textContent = nameOf(about.model);
  $("query-field").hidden = !about.reads_query;
  $("query-field").firstElementChild.textContent = about.reads_text ? "Query" : "Query's vector, as JSON";
  $("image-field").hidden = !about.reads_images;
  $("features-field").hidden = !about.query_features.length;
  $("features").placeholder = `{${about.query_features.slice(0, 3).map((name) => `"${name}": …`).join(", ")}}`;
  $("search-field").hidden = !about.catalogue_items;
  $("filter-field").hidden = !about.candidate_features.length;
  $("filter").placeholder = `{${about.candidate_features.slice(0, 2).map(({ name, kind }) => `"${name}": ${kind === "number" ? '{"max": …}' : "…"}`).join(", ")}}`;
  $("history-field").hidden = !about.reads_history;
  const forms = [about.catalogue_items && "an id", about.reads_text && "a text", "a JSON object"].filter(Boolean);
  $("candidates-hint").textContent =
    `one a line: ${new Intl.ListFormat("en-GB", { type: "disjunction" }).format(forms)}` + (about.catalogue_items ? `. Leave it empty for ${about.retrieves ? "the best of" : "all"} ${about.catalogue_items} items.` : "");
  if (image && !about.reads_images) useImage(null);
  drawFields(about);
}

async function loadExample() {
  fill(await call("example"));
  if (image) useImage(null);
  $("promoted").hidden = true;
  document.querySelector("main").hidden = false;
  drawFields(about);
  rank(true);
}

$("promoted").lastChild.onclick = () => loadExample().catch(showError);
// A failure here needs no message, as the user's next action will meet it too.
setInterval(() => about && !document.hidden && $("key-form").hidden && follow().catch(() => {}), FOLLOW_MS);

startWithKey(async () => {
  await startConsole();
  await follow();
  $("error").hidden = true;
  if (document.querySelector("main").hidden) await loadExample();
});
