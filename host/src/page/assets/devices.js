// The drivers' progress, a card for each device, and the sample runs that compare them.

import { h } from "./dom.js";
import { rescan, samples, set, store, trialsOf, tryOn } from "./store.js";
import { badge, button, explanation, icon, option, section, spoken, toggle } from "./widgets.js";
import { capital, clock, comparison, count, isMissing, kindOf, list, nameOf, size, time, verdictOf } from "./words.js";

const canRun = (device) => device.state === "ready" && device.enabled;
const isBusy = (trial) => trial?.waiting || trial?.running;

function driverChip(driver) {
  const chip = (tone, symbol, ...text) =>
    h("li", { class: `chip ${tone}`, key: driver.name }, icon(symbol), h("b", null, driver.name), " ", text);
  if (driver.checking) {
    const seconds = Math.floor((Date.now() - store.checkingSince.get(driver.name)) / 1000);
    return chip("active", "spinner", seconds < 3 ? "checking…" : `checking for ${seconds} s…`);
  }
  if (!driver.reason) return chip("good", "check", verdictOf(driver));
  const isHarmless = driver.reason.kind === "denied" || driver.reason.kind === "no_device";
  return chip(isHarmless ? "quiet" : "bad", isHarmless ? "blocked" : "warning", verdictOf(driver));
}

function drivers(host) {
  // With nothing installed, a back end names a stand-in that only carries the reason.
  const isNone = host.drivers.length === 1 && host.drivers[0].reason && isMissing(host.drivers[0].reason);
  const chips = isNone ? [] : host.drivers.map(driverChip);
  return chips.length > 0 &&
    h("div", { class: "drivers" }, h("span", { id: "drivers" }, "Drivers"), h("ul", { "aria-labelledby": "drivers" }, chips));
}

// The tone and words of a device's state, and whether its reason is worth reading.
function standing(device, host) {
  if (device.state === "absent" && !host.acceleration) return ["quiet", "Acceleration is off"];
  if (device.state === "absent" && host.detecting) return ["quiet", "Looking for it…"];
  if (device.state === "absent") return ["quiet", "Not found", true];
  if (device.state === "denied") return ["caution", "Blocked", true];
  if (device.state === "failed") return ["bad", "Not working", true];
  if (!device.enabled) return ["quiet", "Switched off"];
  if (device.selected) return ["chosen", "Selected"];
  return ["good", device.kind === "software" ? "Always available" : "Ready"];
}

// Applications by name, with their processes in the tooltip.
function users(leases) {
  const processes = list(new Set(leases.map(({ pid }) => `process ${pid}`)));
  return leases.length > 0 && h("b", { title: processes }, list(new Set(leases.map((it) => it.application))));
}

function facts(device) {
  const known = [
    ["Memory", device.memory_bytes && size(device.memory_bytes)],
    ["Compute units", device.compute_units],
    ["Clock", device.clock_mhz && clock(device.clock_mhz)],
    ["Driver", `${device.platform} ${device.driver_version}`.trim()],
    // Leases come and go many times a second, so the line stays and the card keeps its height.
    ["In use by", users(device.holders) || (device.state === "ready" && "Nobody")],
    ["Waiting", users(device.waiters)],
  ].filter(([, value]) => value);
  const fact = ([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value));
  return known.length > 0 && h("dl", { class: "facts" }, known.map(fact));
}

function remarkOn(device, host) {
  if (device.kind === "software") return "Needs no driver, and takes over whenever no other device can do the work.";
  const isFinishing = device.holders.some(({ application }) => application === host.application);
  if (isFinishing && !(device.enabled && host.acceleration)) return "Work in progress will finish, and no more will start.";
  return !host.acceleration && "No driver is loaded while acceleration is off.";
}

// The line under a trial's time.
function caption(device, trials) {
  const { waiting, running, result, reason } = trials.get(device.id) ?? {};
  if (waiting || running) return running ? "Running…" : "Waiting for its turn…";
  if (!result) return reason && reason.kind !== "busy" ? "The test failed" : "Speed not tested";
  // A plugin may ignore the device that it is given, and its time is then not this device's.
  if (!result.ran_on.includes(device.id)) return `Ran on ${list(result.ran_on)}`;
  const software = device.kind !== "software" && trials.get("software")?.result;
  return (software && comparison(result.milliseconds, software.milliseconds)) || capital(result.summary);
}

function trial(device, name, sample) {
  const trials = trialsOf(sample);
  const own = trials.get(device.id);
  const { result, reason, running } = own ?? {};
  if (device.state !== "ready" || !(device.enabled || own)) return null;
  const run = { id: `try-${device.id}`, off: isBusy(own) || !canRun(device), onclick: () => tryOn(device, sample) };
  return h("div", { class: `trial ${isBusy(own) ? "busy" : ""}` },
    result?.picture && h("img", { src: `data:image/png;base64,${result.picture}`, alt: `${sample.label}, made by ${name}` }),
    reason && h("div", { class: `reason ${reason.kind === "busy" ? "caution" : "bad"}`, role: "alert" }, explanation(reason)),
    h("div", { class: "foot" },
      h("p", { class: "time", role: "status" },
        spoken(`${name}: `), result && h("b", null, time(result.milliseconds)), " ", h("span", null, caption(device, trials))),
      button(run, icon(running ? "spinner" : "play"), "Try", spoken(` ${name}`))));
}

function card(device, host, sample) {
  const [tone, state, hasReason] = standing(device, host);
  const name = nameOf(device, host.devices);
  const isSoftware = device.kind === "software";
  const symbol = isSoftware ? "screen" : device.kind === "cpu" || device.integrated ? "processor" : "gpu";
  const setting = {
    id: `enable-${device.id}`,
    label: `Use ${name}`,
    value: device.enabled,
    change: (enabled) => ({ action: "set_device_enabled", device: device.id, enabled }),
  };
  const remark = remarkOn(device, host);
  const look = device.selected ? "selected" : canRun(device) ? "" : "idle";
  return h("li", { class: `card ${look}`, id: `device-${device.id}` },
    h("div", { class: "top" },
      h("span", { class: `tile ${device.selected ? "active" : "quiet"}` }, icon(symbol)),
      h("div", { class: "badges" }, badge(tone, state), device.holders.length > 0 && badge("active", "In use")),
      !isSoftware && toggle(setting)),
    h("div", { class: "name" }, h("h3", null, name), h("p", null, kindOf(device))),
    !isSoftware && facts(device),
    remark && h("p", { class: "help" }, remark),
    hasReason && h("div", { class: `reason ${tone}` }, explanation(device.reason)),
    sample && trial(device, name, sample));
}

function speedTest(host, { all, picked }) {
  const ready = host.devices.filter(canRun);
  const offers = (job) => all.filter((it) => it.job === job).map(({ key, label }) => option(key, label));
  const groups = host.jobs.filter((job) => job.samples.length > 0);
  const tryAll = {
    id: "try-all",
    off: ready.some(({ id }) => isBusy(trialsOf(picked).get(id))),
    onclick: () => ready.forEach((device) => tryOn(device, picked)),
  };
  return h("div", { class: "panel" }, h("div", { class: "row" },
    h("div", { class: "text" },
      h("label", { for: "sample" }, "Compare speed"),
      h("p", { class: "help" }, "Run the same job on each device, and see how long it takes.")),
    h("div", { class: "controls" },
      h("select", { id: "sample", value: picked.key, onchange: (event) => set({ sample: event.target.value }) },
        groups.map((job) => h("optgroup", { key: job.name, label: job.about || job.name }, offers(job)))),
      button(tryAll, icon("play"), "Try all"))));
}

export function devices(host) {
  const offered = samples();
  const isLooking = host.detecting || store.rescanning;
  const again = { id: "rescan", off: isLooking || !host.acceleration, onclick: rescan };
  // Those that can be tried stand side by side, and those with a problem follow.
  const isTroubled = (device) => Number(standing(device, host)[2] ?? false);
  const ordered = [...host.devices].sort((a, b) => isTroubled(a) - isTroubled(b));
  return section("devices", "Devices",
    [drivers(host), button(again, icon(isLooking ? "spinner" : "again"), isLooking ? "Scanning…" : "Rescan")],
    h("ul", { class: "cards" }, ordered.map((device) => card(device, host, offered.picked))),
    offered.picked && speedTest(host, offered));
}
