// The Live view: traffic, the pick rate, the promise, and the challenger's trial.
import { $, call, element, sentence, withCode } from "./client.js";

const REFRESH_MS = 10_000;
const [WIDTH, HEIGHT, LEFT, BOTTOM, TOP] = [360, 170, 44, 22, 10];
const VERDICTS = { promote: ["Promote the challenger", "good"], drop: ["Drop the challenger", "error"], wait: ["Wait", "warning"] };
const percent = (share) => `${Math.round(100 * share)}%`;
const signed = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}%`;
let timer = null;

function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function when(seconds, step) {
  const format = step >= 900 ? { weekday: "short", hour: "2-digit", minute: "2-digit" } : { hour: "2-digit", minute: "2-digit" };
  return new Date(1000 * seconds).toLocaleString([], format);
}

// Each series is a name, and its value at each step, which is null where it has none.
function plot(title, live, series, format, nothing) {
  const card = element("figure", "", "card");
  card.append(element("figcaption", title));
  const values = series.flatMap(([, of]) => live.steps.map(of)).filter((value) => value !== null);
  if (!values.length) return card.append(element("p", nothing, "muted")), card;
  const most = format === percent ? Math.min(Math.ceil(10 * Math.max(...values, 0.01)) / 10, 1) : 2 * Math.ceil(Math.max(...values) / 2);
  const start = Math.min(live.steps[0].at, live.now - 5 * live.seconds);
  const x = (at) => LEFT + ((WIDTH - LEFT - 8) * (at - start)) / (live.now - start);
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - TOP) * value) / most;
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title}, lately ${format(values.at(-1))}` });
  for (const value of [0, most / 2, most]) {
    svg.append(shape("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }), shape("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)));
  }
  svg.append(shape("text", { x: LEFT, y: HEIGHT - 4 }, when(start, live.seconds)), shape("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now"));
  for (const [number, [name, of]] of series.entries()) {
    const steps = live.steps.filter((step) => of(step) !== null);
    // A step without traffic breaks the line.
    const path = steps.map((step, at) => `${at && step.at - steps[at - 1].at <= live.seconds ? "L" : "M"}${x(step.at)},${y(of(step))}`);
    svg.append(shape("path", { d: path.join(""), class: `series-${number}` }));
    for (const step of steps) {
      const point = shape("circle", { cx: x(step.at), cy: y(of(step)), r: 2.5, class: `series-${number}` });
      point.append(shape("title", {}, `${name} at ${when(step.at, live.seconds)}: ${format(of(step))}`));
      svg.append(point);
    }
    if (series.length > 1) card.firstChild.append(" ", element("small", name, `key series-${number}`));
  }
  card.append(svg);
  return card;
}

function trialCard(trial) {
  const card = element("figure", "", "card");
  card.id = "trial";
  card.append(element("figcaption", trial ? `Version ${trial.versions.challenger} against ${trial.versions.champion}` : "The challenger"));
  if (!trial) return card.append(element("p", "No challenger has served.", "muted")), card;
  const [verdict, tone] = VERDICTS[trial.verdict];
  const wait = trial.wait_days === null ? "" : trial.wait_days < 1 ? " less than a day" : ` about ${Math.min(Math.ceil(trial.wait_days), 365)} days`;
  card.append(element("p", `${verdict}${wait}: ${trial.reason}.`, tone));
  for (const [name, lift] of [["Picks", trial.picks], ["Value", trial.value]].filter(([, lift]) => lift)) {
    const reach = 1.1 * Math.max(...lift.interval.map(Math.abs));
    const [low, middle, high] = [lift.interval[0], lift.lift, lift.interval[1]].map((each) => (WIDTH / 2) * (1 + each / reach));
    const svg = shape("svg", { viewBox: `0 0 ${WIDTH} 24`, "aria-hidden": true });
    svg.append(shape("path", { d: `M${WIDTH / 2},0V24`, class: "series-1" }), shape("path", { d: `M${low},12H${high}`, class: "series-0" }), shape("circle", { cx: middle, cy: 12, r: 4, class: "series-0" }));
    card.append(element("p", `${name} for each request: ${signed(lift.lift)} (${lift.interval.map(signed).join(" to ")})`), svg);
  }
  card.append(element("p", `${trial.challenger.users.toLocaleString()} users have the challenger, and ${trial.champion.users.toLocaleString()} the champion.`, "muted"));
  return card;
}

export async function showLive() {
  clearTimeout(timer);
  if ($("live-view").hidden) return;
  try {
    const live = await call("page/live");
    const step = live.seconds === 60 ? "minute" : live.seconds < 3600 ? `${live.seconds / 60} minutes` : live.seconds === 3600 ? "hour" : `${live.seconds / 3600} hours`;
    const ofAnswers = (name) => (each) => (each.answers ? each[name] / each.answers : null);
    const none = "No request has been recorded in the last week.";
    $("live-view").replaceChildren(
      plot(`Requests each ${step}`, live, [["requests", (each) => each.requests]], (count) => count.toLocaleString(), none),
      plot("Requests with a pick", live, [["pick rate", (each) => each.picked / each.requests]], percent, none),
      plot("Precision", live, [["delivered", ofAnswers("right")], ["promised", ofAnswers("precision")]], percent, "No answer at a promised precision has had feedback."),
      trialCard(live.trial),
    );
  } catch (error) {
    $("live-view").replaceChildren(element("p", "", "warning"));
    $("live-view").firstChild.append(...withCode(sentence(error.message)));
  }
  clearTimeout(timer);
  timer = setTimeout(showLive, REFRESH_MS);
}
