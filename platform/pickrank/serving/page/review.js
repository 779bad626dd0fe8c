// The Review view: labelling, from the keyboard, the recent requests that the model was least sure of.
import { $, call, element, sentence } from "./client.js";

const OFFERED = 9;
let queue = [];
let done = [];
let isBusy = false;

const nameOf = ({ id, text }) => text || id;

function offered() {
  const words = $("review-filter").value.toLowerCase().split(/\s+/);
  return (queue[0]?.candidates ?? []).filter((each) => words.every((word) => `${each.id} ${each.text}`.toLowerCase().includes(word))).slice(0, OFFERED);
}

function draw() {
  $("review-card").hidden = !queue.length;
  $("review-empty").hidden = Boolean(queue.length);
  $("review-undo").hidden = !done.length;
  $("review-count").textContent = `${done.length} labelled, ${queue.length} waiting`;
  $("review-query").textContent = queue[0]?.query ?? "";
  $("review-choices").replaceChildren(
    ...offered().map((each, at) => {
      const button = Object.assign(element("button", ""), { type: "button", onclick: () => label([each.id]) });
      button.append(element("kbd", String(at + 1)), ` ${nameOf(each)}`);
      return button;
    }),
  );
}

// The queue moves on only once the store has the answer.
async function act(work) {
  if (isBusy) return;
  isBusy = true;
  $("review-error").hidden = true;
  try {
    await work();
    $("review-filter").value = "";
    $("review-filter").blur();
    draw();
  } catch (error) {
    Object.assign($("review-error"), { hidden: false, textContent: sentence(error.message) });
  }
  isBusy = false;
}

async function fill() {
  if (!queue.length) queue = await call("page/queue");
}

const label = (chosen) => act(async () => {
  await call("page/label", { request_id: queue[0].request_id, chosen });
  done.push(queue.shift());
  await fill();
});
const skip = () => act(async () => queue.push(queue.shift()));
const undo = () => act(async () => {
  await call("page/undo", { request_id: done.at(-1).request_id });
  queue.unshift(done.pop());
});

$("review-none").onclick = () => label([]);
$("review-skip").onclick = skip;
$("review-undo").onclick = undo;
$("review-filter").oninput = draw;
document.addEventListener("keydown", (event) => {
  if ($("review-view").hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === $("review-filter")) {
    if (event.key === "Enter" && offered().length) label([offered()[0].id]);
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.target.matches("input, select")) return;
  const choice = offered()[Number(event.key) - 1];
  if (event.key === "u" && done.length) undo();
  else if (!queue.length) return;
  else if (choice) label([choice.id]);
  else if (event.key === "n") label([]);
  else if (event.key === "s") skip();
  else if (event.key === "/") $("review-filter").focus();
  else return;
  event.preventDefault();
});

export const showReview = () => act(fill);
