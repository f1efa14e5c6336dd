// Where each kind of work goes and why, what it has taken on each device, and the switch for learning.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { forgetTimings } from "./store.js";
import { badge, button, explanation, row, section, toggle } from "./widgets.js";
import { capital, count, nameOf } from "./words.js";

// How many colours the style sheet has for devices.
const COLOURS = 4;

const STANDINGS = { untried: "not tried yet", switched_off: "switched off", barred: "barred", unusable: "cannot run it" };

function remark({ device, standing, is_checked }) {
  if (standing !== "timed") return STANDINGS[standing] ?? standing;
  if (device === "software") return null;
  return is_checked ? "results checked" : "results unchecked";
}

// A place with its name, the look of its line, and its times as the next job would meet them.
function describe(place, outlook, timed, host) {
  const device = host.devices.find(({ id }) => id === place.device);
  const others = host.devices.map(({ id }) => id).filter((id) => id !== "software").sort();
  const colour = place.device === "software" ? "software" : `colour${others.indexOf(place.device) % COLOURS}`;
  const isOut = place.standing !== "timed" && place.standing !== "untried";
  const own = timed?.devices.find((it) => it.device === place.device);
  const startUp = outlook.is_cold ? own?.start_up_milliseconds : 0;
  const points = own?.times.map(([size, ms]) => [size / outlook.unit_size, ms + startUp]) ?? [];
  return { ...place, name: nameOf(device, host.devices), look: isOut ? `${colour} out` : colour, points, startUp };
}

function legend(places, next) {
  const entry = (place) =>
    h("li", { key: place.device },
      h("span", { class: `swatch ${place.points.length > 0 ? place.look : "none"}` }),
      h("span", null, place.name, " ", remark(place) && h("span", { class: "help" }, `(${remark(place)})`), " ", place.device === next && badge("chosen", "Next job")));
  return h("ul", { class: "legend" }, places.map(entry));
}

const barNotice = ({ reason }) => h("div", { class: "reason caution", key: reason.message }, explanation({ message: reason.message }));

const isSameWork = (one) => (other) => one.work === other.work && one.owner === other.owner;

function work(outlook, host) {
  const timed = host.timings.find(isSameWork(outlook));
  const places = outlook.places.map((place) => describe(place, outlook, timed, host));
  const withStartUp = places.some(({ startUp }) => startUp > 0) ? ", with the time that a device takes to start" : "";
  return h("div", { class: "row work", key: `${outlook.owner} ${outlook.work}` },
    h("div", { class: "text" },
      h("h3", null, capital(outlook.title)),
      h("p", { class: "outlook" }, outlook.sentence),
      legend(places, outlook.device),
      host.barred_work.filter(isSameWork(outlook)).map(barNotice),
      h("p", { class: "help" }, `${count(timed?.jobs ?? 0, "job")} timed${withStartUp}. Lower is faster.`)),
    chart(places, outlook.size / outlook.unit_size, capital(outlook.unit || "size")));
}

function learning(host) {
  const isOverruled = host.learning && host.chosen !== "auto";
  const help = host.learning
    ? "A small job is often quicker without a GPU. So jobs are timed, and each goes where it should finish first."
    : "Every job goes to the best device, even where software would be quicker.";
  const setting = {
    id: "learning",
    label: "Learn where work is fastest",
    help: isOverruled ? "This has no effect now, since you have chosen a device." : help,
    value: host.learning,
    fixedAs: "learn_timings",
    change: (enabled) => ({ action: "set_learning", enabled }),
  };
  return row(setting, toggle(setting));
}

export function timings(host) {
  const isEmpty = host.work.length + host.barred_work.length === 0;
  const next = host.devices.find(({ id }) => id === host.next_device);
  const otherBars = host.barred_work.filter((bar) => !host.work.some(isSameWork(bar)));
  return section("timings", "Where work goes", button({ id: "forget", off: isEmpty, onclick: forgetTimings }, "Forget timings"),
    h("div", { class: "panel" },
      learning(host),
      host.work.map((outlook) => work(outlook, host)),
      otherBars.length > 0 && h("div", { class: "row bars" }, h("div", { class: "text" }, otherBars.map(barNotice))),
      isEmpty && h("p", { class: "row help" }, `No work has been timed yet. The next job goes to ${nameOf(next, host.devices)}.`)));
}
