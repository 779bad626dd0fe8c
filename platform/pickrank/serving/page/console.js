// The frame around the three views: the choice of model, and the tabs.
import { $, call, chosenModel, element } from "./client.js";
import { showLive } from "./live.js";
import { showReview } from "./review.js";

const VIEWS = { try: () => {}, live: showLive, review: showReview };

function showView() {
  const wanted = location.hash.slice(1);
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : "try";
  for (const each of Object.keys(VIEWS)) {
    $(`${each}-view`).hidden = each !== name;
    $(`${each}-tab`).ariaCurrent = each === name ? "page" : null;
  }
  VIEWS[name]();
}

export async function startConsole() {
  const names = await call("page/models");
  $("models").replaceChildren(...names.map((name) => Object.assign(element("option", name), { value: name })));
  $("models").value = chosenModel ?? names[0];
  $("models").hidden = names.length < 2;
  // A new page for each model, so that nothing of one is ever sent to another.
  $("models").onchange = () => (location.search = new URLSearchParams({ model: $("models").value }));
  $("tabs").hidden = false;
  window.onhashchange = showView;
  showView();
}
