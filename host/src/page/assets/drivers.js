// The drivers, each with its state, its devices, its last fault and its switch.

import { h } from "./dom.js";
import { store } from "./store.js";
import { badge, explanation, section, toggle } from "./widgets.js";
import { hasAction, hasFailed, isMissing, list, moment, sentence, verdictOf } from "./words.js";

const TONES = { ready: "good", checking: "active", failed: "bad" };

// The tone and words of a driver's badge.
function condition(driver, devices) {
  if (devices.some((device) => device.fault)) return ["bad", "had a fault"];
  if (driver.state === "ready" && devices.some(hasFailed)) return ["caution", "a device has failed"];
  return [TONES[driver.state] ?? "quiet", verdictOf(driver)];
}

function entry(driver, host) {
  const { name, library, reason, last_fault: fault } = driver;
  const setting = {
    id: `load-${name}`,
    label: `Load the driver ${name}`,
    value: driver.enabled,
    change: (enabled) => ({ action: "set_driver_enabled", driver: name, enabled }),
  };
  const devices = host.devices.filter((device) => device.driver === name);
  const seconds = Math.floor((Date.now() - store.checkingSince.get(name)) / 1000);
  const [tone, state] = condition(driver, devices);
  // A failure is explained under Problems, and a switch explains itself.
  const isRuledOut = !driver.enabled && !hasAction(reason, "enable_driver");
  return h("li", { class: "entry", id: `driver-${name}` },
    h("div", { class: "row" },
      h("div", { class: "text" },
        h("div", { class: "line" }, h("h3", null, name), " ", badge(tone, seconds >= 3 ? `${state} for ${seconds} s` : state)),
        h("p", { class: "help" }, devices.length > 0 && `${list(devices.map(({ label }) => label))} · `, library),
        fault && h("p", { class: "help" }, sentence(`Last fault, ${moment(fault.time)}: ${fault.message}`))),
      toggle(setting)),
    isRuledOut && h("div", { class: "reason caution" }, explanation(reason)));
}

export function drivers(host) {
  // With nothing installed, a back end names a stand-in that only carries the reason.
  const isNone = host.drivers.length === 1 && host.drivers[0].reason && isMissing(host.drivers[0].reason);
  const help = h("p", { class: "help" }, "A driver that is switched off is never loaded.");
  return host.drivers.length > 0 && !isNone &&
    section("drivers", "Drivers", help, h("ul", { class: "panel drivers" }, host.drivers.map((driver) => entry(driver, host))));
}
