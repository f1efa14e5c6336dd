// A card for each device.

import { h } from "./dom.js";
import { samples } from "./runs.js";
import { rescan, store } from "./store.js";
import { canRun, speedTest, trial } from "./trials.js";
import { badge, button, explanation, icon, section, toggle } from "./widgets.js";
import { clock, faultOf, isUnreadable, kindOf, list, nameOf, size, userOf } from "./words.js";

// The tone and words of a device's state, and whether its reason is worth reading.
function condition(device, host) {
  if (device.state === "absent" && isUnreadable(host)) return ["quiet", "Not loaded"];
  if (device.state === "absent" && !host.acceleration) return ["quiet", "Acceleration is off"];
  if (device.state === "absent" && host.detecting) return ["quiet", "Looking for it…"];
  if (device.state === "absent") return ["quiet", "Not found", true];
  if (device.state === "denied") return ["caution", "Blocked", true];
  if (device.state === "failed") return ["bad", "Not working", true];
  if (!device.enabled) return ["quiet", "Switched off"];
  if (device.fault) return ["bad", "Had a fault"];
  if (device.flaws.some(({ feature }) => !feature)) return ["caution", "Has a flaw"];
  if (device.id === host.next_device) return ["chosen", "Selected"];
  return ["good", device.kind === "software" ? "Always available" : "Ready"];
}

// Programs by name, with their processes in the tooltip.
function users(leases) {
  const processes = list(new Set(leases.map(({ pid }) => `process ${pid}`)));
  return leases.length > 0 && h("b", { title: processes }, list(new Set(leases.map(userOf))));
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
  if (isUnreadable(host)) return "No driver is loaded until the settings file can be read.";
  return !host.acceleration && "No driver is loaded while acceleration is off.";
}

function symbolOf(device) {
  if (device.kind === "software") return "screen";
  return device.kind === "cpu" || device.integrated ? "processor" : "gpu";
}

function card(device, host, sample) {
  const [tone, state, hasReason] = condition(device, host);
  const name = nameOf(device, host.devices);
  const isSoftware = device.kind === "software";
  const setting = {
    id: `enable-${device.id}`,
    label: `Use ${name}`,
    value: device.enabled,
    change: (enabled) => ({ action: "set_device_enabled", device: device.id, enabled }),
  };
  const remark = remarkOn(device, host);
  const isNext = device.id === host.next_device;
  const look = isNext ? "selected" : canRun(device) ? "" : "idle";
  return h("li", { class: `card ${look}`, id: `device-${device.id}` },
    h("div", { class: "top" },
      h("span", { class: `tile ${isNext ? "active" : "quiet"}` }, icon(symbolOf(device))),
      h("div", { class: "badges" }, badge(tone, state), device.holders.length > 0 && badge("active", "In use")),
      !isSoftware && toggle(setting)),
    h("div", { class: "name" }, h("h3", null, name), h("p", null, kindOf(device))),
    !isSoftware && facts(device),
    remark && h("p", { class: "help" }, remark),
    hasReason && h("div", { class: `reason ${tone}` }, explanation(device.reason)),
    device.fault && h("div", { class: "reason bad" }, explanation({ message: faultOf(device.fault).message })),
    device.flaws.map(({ message }) => h("div", { class: "reason caution", key: message }, explanation({ message }))),
    sample && trial(device, name, sample));
}

// Those that can be tried stand side by side, and those with a problem follow. Once detection is over
// a card keeps its place, or it would move away under the pointer that has just switched it.
function inOrder(host) {
  const isPlaced = host.devices.every(({ id }) => store.cardOrder.includes(id));
  if (isPlaced) return host.devices.toSorted((a, b) => store.cardOrder.indexOf(a.id) - store.cardOrder.indexOf(b.id));

  const rank = (device) => {
    const [, , hasReason] = condition(device, host);
    return hasReason ? 1 : 0;
  };
  const ordered = host.devices.toSorted((a, b) => rank(a) - rank(b));
  store.cardOrder = host.detecting ? [] : ordered.map(({ id }) => id);
  return ordered;
}

export function devices(host) {
  const isLooking = host.detecting || store.rescanning;
  const again = { id: "rescan", off: isLooking || !host.acceleration, onclick: rescan };
  return section("devices", "Devices",
    button(again, icon(isLooking ? "spinner" : "again"), isLooking ? "Scanning…" : "Rescan"),
    h("ul", { class: "cards" }, inOrder(host).map((device) => card(device, host, samples().picked))),
    speedTest(host));
}
