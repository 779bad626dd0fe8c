// The candidates' features, as boxes that edit their lines in the form.
import { $, element } from "./client.js";
import { candidateOf, linesOfCandidates, lookUp } from "./request.js";

const EDITED_CANDIDATES = 20;
let newest = 0;

const asText = (value) => [value ?? []].flat().join(", ");
const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);
// As the server reads them: the request's value, in or beside `features`, and else the catalogue's.
const valueOf = (name, candidate, item) => own(candidate.features, name) ?? own(candidate, name) ?? own(item?.features, name);

export function describe(about, candidate, item) {
  const values = about.candidate_features.map(({ name }) => [name, asText(valueOf(name, candidate, item))]);
  return values.filter(([, value]) => value).slice(0, 8).map(([name, value]) => `${name}: ${value}`).join(" · ");
}

function valueIn(text, kind) {
  if (!text.trim()) return undefined;
  if (kind === "number") return Number(text);
  if (kind === "boolean") return text === "true";
  return kind === "tags" ? text.split(",").map((tag) => tag.trim()).filter(Boolean) : text.trim();
}

function boxFor({ name, kind }, candidate, item, lineNumber) {
  const box = document.createElement(kind === "boolean" ? "select" : "input");
  if (kind === "boolean") box.append(...["", "true", "false"].map((value) => new Option(value)));
  if (kind === "number") Object.assign(box, { type: "number", step: "any" });
  box.value = asText(valueOf(name, candidate, item));
  box.placeholder = asText(own(item?.features, name));
  box.oninput = () => {
    if (!["id", "text"].includes(name)) delete candidate[name];
    candidate.features = { ...candidate.features, [name]: valueIn(box.value, kind) };
    $("candidates").value = $("candidates").value.split("\n").with(lineNumber - 1, JSON.stringify(candidate)).join("\n");
  };
  const label = element("label", name);
  label.append(box);
  return label;
}

export async function drawFields(about) {
  const turn = ++newest;
  const lines = about.candidate_features.length ? linesOfCandidates().slice(0, EDITED_CANDIDATES) : [];
  // The old boxes would write to lines that may have moved.
  $("fields").inert = true;
  let rows = [];
  try {
    const bare = await lookUp(about, lines.map(([line]) => line));
    const candidates = lines.map((line) => candidateOf(line, bare));
    const named = await lookUp(about, candidates.map(({ id }) => id).filter((id) => id != null && !bare.has(id)));
    rows = candidates.map((candidate, at) => {
      const item = bare.get(candidate.id) ?? named.get(String(candidate.id));
      const row = element("fieldset", "");
      row.append(element("legend", candidate.text || item?.text || (candidate.id ?? `Line ${lines[at][1]}`)));
      row.append(...about.candidate_features.map((feature) => boxFor(feature, candidate, item, lines[at][1])));
      return row;
    });
  } catch {
    // A line may be half typed. Rank says what is wrong with it.
  }
  if (turn !== newest) return;
  $("field-rows").replaceChildren(...rows);
  Object.assign($("fields"), { hidden: !rows.length, inert: false });
}
