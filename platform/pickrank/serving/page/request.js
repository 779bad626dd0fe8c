// From the page's form to a request, and back.
import { $, call } from "./client.js";

const CONTENT = ["id", "text", "embedding", "image", "features"];

function objectIn(text, where) {
  try {
    const value = JSON.parse(text);
    if (value?.constructor === Object) return value;
  } catch {
    // The message below says it better than the parser's.
  }
  throw new Error(`${where} is not a JSON object, such as {"name": "value"}.`);
}

function itemOf(line, where) {
  if (!line.startsWith("{")) return { text: line };
  const item = objectIn(line, `${where} starts with { but`);
  if (CONTENT.some((field) => Object.hasOwn(item, field))) return item;
  throw new Error(`${where} needs one of the fields ${CONTENT.join(", ")}.`);
}

export const linesOfCandidates = () => $("candidates").value.split("\n").map((line, at) => [line.trim(), at + 1]).filter(([line]) => line);

// Returns the text and features of those ids that the catalogue has.
export async function lookUp(about, ids) {
  return new Map(about.catalogue_items && ids.length ? Object.entries(await call("page/items", { ids })) : []);
}

export const candidateOf = ([line, number], known) => (known.has(line) ? { id: line } : itemOf(line, `Line ${number} of the candidates`));

function lineOf(item) {
  const [field, ...others] = Object.keys(item);
  return !others.length && (field === "text" || field === "id") ? item[field] : JSON.stringify(item);
}

export function fill(request) {
  const { features, ...query } = request.query;
  $("query").value = Object.keys(query).length ? lineOf(query) : "";
  $("features").value = features && Object.keys(features).length ? JSON.stringify(features) : "";
  $("candidates").value = (request.candidates ?? []).map(lineOf).join("\n");
  $("history").value = (request.history ?? []).join(", ");
}

// Returns the request, and what the user should know of how the form was read.
export async function read(about, image) {
  // A field that this version does not read is hidden, and may hold what an earlier one did.
  const typedIn = (id) => ($(`${id}-field`).hidden ? "" : $(id).value.trim());
  const text = typedIn("query");
  const query = image ? { image } : text ? itemOf(text, "The query") : {};
  if (typedIn("features")) query.features = objectIn($("features").value, "The field of features");
  if (!image && !text && about.needs_query) throw new Error("Type a query first.");
  const request = { query, precision: Number($("precision").value), explain: true };
  if (typedIn("filter")) request.filter = objectIn($("filter").value, "The filter");
  const history = typedIn("history").split(",").map((id) => id.trim()).filter(Boolean);
  if (history.length) request.history = history;

  const lines = linesOfCandidates();
  if (!lines.length && !about.catalogue_items) throw new Error("Give some candidates, one on each line.");
  const known = await lookUp(about, [...lines.map(([line]) => line), ...history]);
  const candidates = lines.map((line) => candidateOf(line, known));
  const notes = [];
  const asText = candidates.filter((item, at) => item.text === lines[at][0]).map((item) => `“${item.text}”`);
  if (about.catalogue_items && asText.length) {
    notes.push(`Not an id of the catalogue, and so ranked as text: ${asText.slice(0, 3).join(", ")}${asText.length > 3 ? " and more" : ""}.`);
  }
  const strangers = about.catalogue_items ? history.filter((id) => !known.has(id)) : [];
  if (strangers.length) notes.push(`The catalogue lacks these ids of the history: ${strangers.slice(0, 3).join(", ")}.`);
  // A candidate with no id goes by its position, which may be another's id. Its text names it in every list.
  const ids = new Set(candidates.filter((item) => item.id != null).map((item) => String(item.id)));
  for (const [at, item] of candidates.entries()) {
    if (item.id != null || !ids.size) continue;
    item.id = typeof item.text === "string" ? `“${item.text}”` : `line ${lines[at][1]}`;
    while (ids.has(item.id)) item.id += "'";
  }
  if (candidates.length) request.candidates = candidates;
  return { request, notes };
}
