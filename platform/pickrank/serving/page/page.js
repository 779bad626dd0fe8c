import { $, call, element, startWithKey } from "./client.js";
import { fill, read } from "./request.js";

const NOVEL = 0.98;
const SHOWN_RESULTS = 20;
const ACTIONS = { answer: "Answer with the first result", offer: "Offer the shortlist", hand_over: "Hand over to a person" };
const CAUSES = { base: "base ranker", text: "meaning", words: "shared words", counts: "popularity", memory: "similar queries" };
let about = null;
let image = null;
let newest = 0;

// No chance is rounded to certainty.
function percent(share) {
  if (share > 0.999) return ">99.9%";
  if (share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(share < 0.1 || share > 0.99 ? 1 : 0)}%`;
}

// The old results go as soon as the form changes, so that no click is stored against another query.
function clear() {
  newest++;
  $("reply").hidden = $("error").hidden = $("busy").hidden = true;
  $("results").replaceChildren();
  $("idle").hidden = false;
}

async function rank(isExample = false) {
  clear();
  const turn = newest;
  $("idle").hidden = true;
  $("busy").hidden = false;
  try {
    const { request, notes } = await read(about, image);
    const reply = await call(isExample ? "page/preview" : "v1/rank", request);
    const shown = reply.results.slice(0, SHOWN_RESULTS);
    const texts = about.catalogue_items ? await call("page/items", { ids: shown.map((result) => result.id) }) : {};
    if (turn !== newest) return;
    const nameOf = (result) => request.candidates?.[result.index].text || (Object.hasOwn(texts, result.id) && texts[result.id]) || result.id;
    show(reply, shown, nameOf, notes, picker(request, isExample ? null : reply.request_id));
  } catch (error) {
    if (turn !== newest) return;
    $("error").textContent = error.message;
    $("error").hidden = false;
    $("error").scrollIntoView({ block: "nearest" });
  }
  $("busy").hidden = true;
}

function show(reply, shown, nameOf, notes, pick) {
  const { confidence, shortlist, novelty, note, no_pick: noPick } = reply.uncertainty;
  const held = reply.results.filter((result) => shortlist.includes(result.id)).reduce((sum, result) => sum + result.probability, 0);
  $("model").textContent = `${reply.model.name}, version ${reply.model.version}`;
  $("decision").className = reply.decision.action;
  $("action").textContent = ACTIONS[reply.decision.action];
  $("reason").textContent = sentence(reply.decision.reason);
  $("summary").textContent =
    `If one of these is picked, the first has a chance of ${percent(confidence)}.` +
    (shortlist.length > 1 && !note ? ` The ${shortlist.length} on the shortlist have ${percent(held)} together.` : "");
  $("novelty").hidden = novelty <= NOVEL;
  const hidden = reply.results.length - shown.length;
  const all = [...notes, ...reply.notes, note, hidden && `${hidden} more results are not shown`];
  $("notes").replaceChildren(...all.filter(Boolean).map((each) => element("li", sentence(each))));
  $("results").replaceChildren(...shown.map((result) => row(result, nameOf(result), shortlist, pick)));

  $("none").hidden = noPick === null && !about.feedback;
  $("none").querySelector(".probability").textContent = noPick === null ? "" : percent(noPick);
  offer($("none"), null, pick);
  $("footnote").textContent =
    "Under each result stands what raises and lowers its score most, against the list's average." +
    (about.feedback ? "" : " To record picks, start the server with --feedback.");
  $("reply").hidden = false;
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1).replaceAll("`", "")}${text.endsWith(".") ? "" : "."}`;

function row(result, name, shortlist, pick) {
  const item = $("result").content.firstElementChild.cloneNode(true);
  item.querySelector(".name").textContent = name;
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
  offer(item, result.id, pick);
  return item;
}

// Makes a row's button pick that id, or none of them for null. A second click takes it back.
function offer(item, id, pick) {
  const button = item.querySelector(".pick");
  const outcome = item.querySelector(".outcome");
  button.hidden = !about.feedback;
  press(button, false);
  outcome.textContent = "";
  outcome.className = "outcome";
  button.onclick = async () => {
    const turn = newest;
    const isUndo = button.getAttribute("aria-pressed") === "true";
    for (const each of document.querySelectorAll(".outcome")) Object.assign(each, { textContent: "", className: "outcome" });
    try {
      await pick(isUndo ? null : id === null ? [] : [id]);
      if (turn !== newest) return;
      for (const each of document.querySelectorAll(".pick")) press(each, each === button && !isUndo);
      outcome.textContent = isUndo ? "Your pick is taken back." : "Your pick is recorded.";
    } catch (error) {
      if (turn === newest) Object.assign(outcome, { textContent: `Nothing was recorded: ${error.message}`, className: "outcome error" });
    }
  };
}

function press(button, isPressed) {
  button.setAttribute("aria-pressed", isPressed);
  button.textContent = isPressed ? "Undo" : "Pick";
}

// Returns what records a ranking's picks, or takes them back for null, in the order of the clicks.
// The example is recorded only once it gets a pick.
function picker(request, requestId) {
  let earlier = Promise.resolve();
  return (chosen) =>
    (earlier = earlier.catch(() => {}).then(async () => {
      requestId ??= (await call("v1/rank", request)).request_id;
      if (chosen) await call("v1/feedback", { request_id: requestId, chosen, replace: true });
      else await call("page/undo", { request_id: requestId });
    }));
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
  rank();
};
$("request").oninput = clear;
$("image").onchange = () => readImage($("image").files[0]);
$("remove-image").onclick = () => useImage(null);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  readImage(event.dataTransfer.files[0]);
};

startWithKey(async () => {
  const isFirst = !about;
  about = await call("page/about");
  $("image-field").hidden = !about.reads_images;
  $("features-field").hidden = !about.query_features.length;
  $("features").placeholder = `{${about.query_features.slice(0, 3).map((name) => `"${name}": …`).join(", ")}}`;
  $("history-field").hidden = !about.reads_history;
  const forms = [about.catalogue_items && "an id", about.reads_text && "a text", "a JSON object"].filter(Boolean);
  $("candidates-hint").textContent =
    `one a line: ${new Intl.ListFormat("en-GB", { type: "disjunction" }).format(forms)}` + (about.catalogue_items ? `. Leave it empty for all ${about.catalogue_items} items.` : "");
  document.querySelector("main").hidden = false;
  if (!isFirst) return;
  fill(about.example);
  rank(true);
});
