// Sample runs: each device's Try and Stop, and the chart that compares them.

import { h } from "./dom.js";
import { pickSample, samples, trialsOf, tryOn } from "./runs.js";
import { badge, button, explanation, icon, option, spoken } from "./widgets.js";
import { capital, comparison, list, nameOf, time } from "./words.js";

export const canRun = (device) => device.state === "ready" && device.enabled;

// A plugin may ignore the device that it is given, and its time is then not this device's.
function comparable(device, trials) {
  const { result, instead } = trials.get(device.id) ?? {};
  return !instead && result?.ran_on.includes(device.id) && result;
}

// The line under a trial's time.
function caption(device, trials) {
  const { stop, since, result, reason, instead } = trials.get(device.id) ?? {};
  if (stop) return since ? "Running…" : "Waiting for its turn…";
  if (!result) return reason && reason.kind !== "busy" ? "The test failed" : "Speed not tested";
  if (instead) return `Ran “${instead}”, since it has no double precision. Its time cannot be compared.`;
  if (!comparable(device, trials)) return `Ran on ${list(result.ran_on)}`;
  const software = device.kind !== "software" && trials.get("software")?.result;
  return (software && comparison(result.milliseconds, software.milliseconds)) || capital(result.summary);
}

export function trial(device, name, sample) {
  const trials = trialsOf(sample);
  const own = trials.get(device.id);
  const { result, reason, stop, since, instead } = own ?? {};
  if (!stop && (device.state !== "ready" || !(device.enabled || own))) return null;
  const run = { id: `try-${device.id}`, off: !stop && !canRun(device), onclick: stop ?? (() => tryOn(device, sample)) };
  const isNews = reason && !device.fault?.message.includes(reason.message);
  const seconds = Math.floor((Date.now() - since) / 1000);
  return h("div", { class: `trial ${stop ? "busy" : ""}` },
    result?.picture && h("img", { src: `data:image/png;base64,${result.picture}`, alt: `${instead ?? sample.label}, made by ${name}` }),
    isNews && h("div", { class: `reason ${reason.kind === "busy" ? "caution" : "bad"}`, role: "alert" }, explanation(reason)),
    since && h("div", { class: "progress" }, h("progress", { value: device.progress, "aria-label": `Progress of ${name}` }), `${seconds} s`),
    h("div", { class: "foot" },
      h("p", { class: "time", role: "status" },
        spoken(`${name}: `), comparable(device, trials) && h("b", null, time(result.milliseconds)), " ", h("span", null, caption(device, trials))),
      button(run, icon(stop ? "stop" : "play"), stop ? "Stop" : "Try", spoken(` ${name}`))));
}

function chart(host, trials) {
  const timed = host.devices.map((device) => ({ device, ms: comparable(device, trials)?.milliseconds }));
  const rows = timed.filter(({ ms }) => ms >= 0).sort((a, b) => a.ms - b.ms);
  const bar = ({ device, ms }, place) =>
    h("li", { key: device.id, class: place === 0 ? "fastest" : null },
      h("span", null, nameOf(device, host.devices), " ", place === 0 && badge("good", "Fastest")),
      h("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": true },
        h("path", { d: `M0 0h${Math.max((100 * ms) / rows.at(-1).ms || 0, 1)}v1H0z` })),
      h("b", null, time(ms)));
  return rows.length > 1 && h("ol", { id: "chart", "aria-label": "Times, the shortest first" }, rows.map(bar));
}

export function speedTest(host) {
  const { all, picked } = samples();
  if (!picked) return null;
  const ready = host.devices.filter(canRun);
  const offers = (job) => all.filter((it) => it.job === job).map(({ key, label }) => option(key, label));
  const groups = host.jobs.filter((job) => job.samples.length > 0);
  const tryAll = {
    id: "try-all",
    off: ready.some(({ id }) => trialsOf(picked).get(id)?.stop),
    onclick: () => ready.forEach((device) => tryOn(device, picked)),
  };
  return h("div", { class: "panel" },
    h("div", { class: "row" },
      h("div", { class: "text" },
        h("label", { for: "sample" }, "Compare speed"),
        h("p", { class: "help" }, "Run the same job on each device, and see how long it takes.")),
      h("div", { class: "controls" },
        h("select", { id: "sample", value: picked.key, onchange: (event) => pickSample(event.target.value) },
          groups.map((job) => h("optgroup", { key: job.name, label: job.about || job.name }, offers(job)))),
        button(tryAll, icon("play"), "Try all"))),
    chart(host, trialsOf(picked)));
}
