// Looking items up in the catalogue, to put them into the request.
import { $, call, element } from "./client.js";

let newest = 0;

function append(field, id, separator) {
  $(field).value = [$(field).value.trim(), id].filter(Boolean).join(separator);
  $(field).dispatchEvent(new Event("input", { bubbles: true }));
}

function row({ id, text }) {
  const actions = [["Rank it", () => append("candidates", id, "\n")]];
  if (!$("history-field").hidden) actions.push(["Add to history", () => append("history", id, ", ")]);
  if (!$("query-field").hidden) {
    actions.push(["Find similar", () => {
      $("query").value = JSON.stringify({ id });
      $("candidates").value = "";
      append("candidates", "", "");
      $("request").requestSubmit();
    }]);
  }
  const item = element("li", "");
  item.append(element("span", text && text !== id ? `${text} (${id})` : id));
  for (const [label, onclick] of actions) item.append(Object.assign(element("button", label), { type: "button", onclick }));
  return item;
}

// It changes no request by itself, so the results stay and Enter ranks nothing.
$("search").onkeydown = (event) => void (event.key === "Enter" && event.preventDefault());
$("search").oninput = async (event) => {
  event.stopPropagation();
  const [turn, text] = [++newest, $("search").value.trim()];
  await new Promise((resolve) => setTimeout(resolve, 150));
  if (turn !== newest) return;
  let rows = [];
  try {
    if (text) rows = (await call("page/search", { text })).map(row);
    if (text && !rows.length) rows = [element("li", "No item has those words.")];
  } catch (error) {
    rows = [element("li", error.message)];
  }
  if (turn === newest) $("found").replaceChildren(...rows);
};
