// What was learned: for each kind of work, the sizes at which each device is fastest.

import { h } from "./dom.js";
import { forgetTimings } from "./store.js";
import { button, section } from "./widgets.js";
import { capital, count, list, time } from "./words.js";

const amount = (size) => size.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 2 });
const range = ([from, to]) => (amount(from) === amount(to) ? amount(from) : `${amount(from)} to ${amount(to)}`);
const sizes = (ranges) => (ranges.length ? `at sizes ${list(ranges.map(range))}` : "at no size so far");

function device({ device, name, start_up_milliseconds: startUp, times, fastest_at, fastest_cold_at }, isAlone) {
  const [size, ms] = times.at(-1);
  const [warm, cold] = [fastest_at, fastest_cold_at].map(sizes);
  return h("li", { key: device },
    h("b", null, name),
    isAlone ? " is the only one tried so far." : ` is fastest ${warm}.`,
    !isAlone && warm !== cold && ` Counting the time that drivers take to start, it is fastest ${cold}.`,
    ` It takes ${time(ms)} at size ${amount(size)}`,
    startUp > 0 ? `, and ${time(startUp)} to start.` : ".");
}

function work({ work, owner, jobs, devices }) {
  const source = owner === "application" || owner === work ? "" : ` from the plugin ${owner}`;
  return h("div", { class: "row", key: `${owner} ${work}` },
    h("div", { class: "text" },
      h("h3", null, capital(work)),
      h("p", { class: "help" }, `${count(jobs, "job")}${source} timed.`),
      h("ul", { class: "timings" }, devices.map((it) => device(it, devices.length === 1)))));
}

export function timings(host) {
  const forget = button({ id: "forget", onclick: forgetTimings }, "Forget timings");
  return host.timings.length > 0 && section("timings", "Where work is fastest", forget,
    h("div", { class: "panel" }, host.timings.map(work)));
}
