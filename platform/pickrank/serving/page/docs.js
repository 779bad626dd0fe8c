// The API's reference, drawn from /openapi.json, so that it needs nothing from the internet.
import { $, call, element, send, startWithKey, withCode } from "./client.js";

const nameIn = (reference) => reference.split("/").at(-1);

function described(tag, text = "") {
  const holder = element(tag, "");
  holder.append(...withCode(text));
  return holder;
}

function typeOf(schema) {
  if (schema.$ref) return nameIn(schema.$ref);
  if (schema.anyOf) return [...new Set(schema.anyOf.map(typeOf))].join(" or ");
  if (schema.enum) return schema.enum.join(", ");
  return schema.type === "array" ? `list of ${typeOf(schema.items ?? {})}` : (schema.type ?? "any");
}

// A table for the schema, and one for each that it holds.
function* tables(schema, all, seen = new Set()) {
  for (const [, name] of JSON.stringify(schema ?? {}).matchAll(/#\/components\/schemas\/([\w-]+)/g)) {
    if (seen.has(name)) continue;
    seen.add(name);
    if (all[name].anyOf) {
      yield* tables(all[name], all, seen);
      continue;
    }
    const table = document.createElement("table");
    table.insertRow().append(...[name, "type", "default", ""].map((text) => element("th", text)));
    for (const [field, own] of Object.entries(all[name].properties ?? {})) {
      const usual = all[name].required?.includes(field) ? "required" : JSON.stringify(own.default);
      table.insertRow().append(...[field, typeOf(own), usual, own.description].map((text) => described("td", text)));
    }
    const frame = element("div", "", "scrolls");
    frame.append(table);
    yield frame;
    yield* tables(all[name], all, seen);
  }
}

// A body that this model answers, for each route that has one.
function bodies(example, { reads_text: readsText }) {
  const query = example.query.text ?? "a query";
  const texts = ["Reset your password", "Track an order"];
  const inputs = [example.query, example.query];
  const rerank = readsText ? { "/v1/rerank": { query, documents: texts }, "/v2/rerank": { query, documents: texts }, "/rerank": { query, texts } } : {};
  return { "/v1/rank": example, "/v1/uncertainty": { inputs }, "/v1/coherence": { inputs }, ...rerank };
}

// The routes that change something start empty.
const HINTS = {
  "/v1/feedback": "Send /v1/rank first, and this is filled in.",
  "/v1/items": '{"items": [{"id": "k1", "text": "Steel kettle"}]}',
};

function route(path, method, operation, schemas, body) {
  const card = element("details", "", "card route");
  const title = element("summary", "");
  title.append(element("code", `${method.toUpperCase()} ${path}`), " ", described("small", operation.description?.split("\n")[0]));
  card.append(title);
  const box = Object.assign(document.createElement("textarea"), { rows: 8, id: `body ${path}`, ariaLabel: `The body for ${path}`, spellcheck: false });
  const id = Object.assign(document.createElement("input"), { ariaLabel: "The item's id", placeholder: "The item's id" });
  if (path.includes("{")) card.append(id);
  if (operation.requestBody) {
    box.value = body ? JSON.stringify(body, null, 2) : "";
    box.placeholder = HINTS[path] ?? "This model reads no text, so it cannot answer here.";
    card.append(...tables(operation.requestBody, schemas), box);
  }
  const button = element("button", "Send", "primary");
  const answer = element("pre", "");
  button.onclick = async () => {
    answer.textContent = "Sending…";
    try {
      const address = path.slice(1).replace(/{.*}/, () => encodeURIComponent(id.value));
      const response = await send(address, operation.requestBody && box.value, method.toUpperCase());
      const text = await response.text();
      const reply = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
      answer.textContent = `${response.status}\n${reply ? JSON.stringify(reply, null, 2) : text}`;
      if (reply?.request_id && reply.results) {
        $("body /v1/feedback").value = JSON.stringify({ request_id: reply.request_id, chosen: [reply.results[0].id] }, null, 2);
      }
    } catch (error) {
      answer.textContent = error.message;
    }
  };
  card.append(element("p", ""), button, answer, ...tables(operation.responses[200], schemas));
  return card;
}

startWithKey(async () => {
  const [api, about, example] = await Promise.all(["openapi.json", "page/about", "example"].map((path) => call(path)));
  const examples = bodies(example, about);
  $("routes").replaceChildren(
    ...Object.entries(api.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => route(path, method, operation, api.components.schemas, examples[path])),
    ),
  );
});
