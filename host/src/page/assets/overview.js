// The top of the page: where work goes and why, the master switch, the choice, and what is wrong.

import { h } from "./dom.js";
import { shown } from "./store.js";
import { explanation, fixedNote, icon, menu, option, row, toggle } from "./widgets.js";
import { faultOf, hasFailed, heading, isUnreadable, list, nameOf, userOf } from "./words.js";

// The overview has room for this many kinds of work. "Where work goes" has them all.
const MOST_WORKS = 3;

// The named work that goes to another place than the rest.
const elsewhere = (host) => host.work.filter(({ device }) => device !== host.next_device);

function exceptions(host) {
  const line = ({ work, owner, title, choice }) =>
    h("p", { key: `${owner} ${work}` }, h("b", null, title), ` runs ${choice}.`);
  const more = elsewhere(host).length - MOST_WORKS;
  return [elsewhere(host).slice(0, MOST_WORKS).map(line), more > 0 && h("p", { key: "more" }, `And ${more} more, below.`)];
}

// The tone, the icon, the headline and the line under it.
function situation(host) {
  const selected = host.devices.find((device) => device.selected);
  const inSoftware = "Everything still works, on your processor, but may be slower.";
  if (isUnreadable(host)) return ["caution", "warning", "The settings file cannot be read", `${inSoftware} See ${host.settings_file}.`];
  if (!host.acceleration) return ["quiet", "power", "Acceleration is off", inSoftware];
  if (host.next_device !== selected.id) {
    const next = host.devices.find(({ id }) => id === host.next_device) ?? selected;
    const [holder] = [...selected.holders, ...selected.waiters];
    const taken = `${nameOf(selected, host.devices)} is taken by ${holder ? userOf(holder) : "another program"}.`;
    return ["caution", "bolt", "Acceleration is on", `Using ${nameOf(next, host.devices)} for now: ${taken}`];
  }
  if (selected.kind !== "software") return situationOnDevice(host, selected);
  if (host.chosen === "software") return ["quiet", "screen", "Using software, as you chose", inSoftware];
  if (host.detecting) return ["quiet", "spinner", "Looking for devices…", "Each driver is checked before it is used."];
  if (host.no_device) return ["caution", "warning", "No GPU can be used", inSoftware];
  return ["quiet", "screen", "No GPU is switched on", inSoftware];
}

// As `situation`, where work goes to the selected device and that is not software.
function situationOnDevice(host, selected) {
  const name = nameOf(selected, host.devices);
  const failed = host.devices.filter(hasFailed).map((device) => nameOf(device, host.devices));
  const hasWorkElsewhere = elsewhere(host).length > 0;
  const notAllWork = `${name} is ready, but not all work goes to it.`;

  if (failed.length > 0) {
    const opening = hasWorkElsewhere ? notAllWork : `Using ${name}.`;
    return ["caution", "warning", "Acceleration is on", `${opening} Not working: ${list(failed)}.`];
  }
  if (hasWorkElsewhere) return ["good", "bolt", "Acceleration is on", notAllWork];
  if (host.chosen === selected.id) return ["good", "bolt", "Acceleration is on", `Using ${name}, as you chose.`];
  if (selected.kind === "cpu" && !host.detecting) return ["caution", "processor", "No GPU can be used", `Using ${name}, your processor.`];
  if (host.chosen === "auto") return ["good", "bolt", "Acceleration is on", `Using ${name}, the best device available.`];
  return ["caution", "bolt", "Acceleration is on", `Using ${name} until the device that you chose is available.`];
}

// What the menu says after the name of a device that cannot be chosen.
function whyNotOffered(device) {
  if (device.state !== "ready") return " (unavailable)";
  return device.enabled ? "" : " (switched off)";
}

function choice(host) {
  const setting = {
    id: "choice",
    label: "Device to use",
    help: "Automatic picks the best device that is switched on and free, or software where that has proved faster.",
    value: host.chosen,
    fixedAs: "device",
    off: !host.acceleration,
    change: (device) => ({ action: "choose_device", device }),
  };
  const offer = (device) => {
    const note = whyNotOffered(device);
    return option(device.id, nameOf(device, host.devices) + note, note !== "");
  };
  const isListed = host.chosen === "auto" || host.devices.some(({ id }) => id === host.chosen);
  const unlisted = !isListed && option(host.chosen, `${host.chosen} (unavailable)`, true);
  return row(setting, menu(setting, [option("auto", "Automatic"), host.devices.map(offer), unlisted]));
}

export function overview(host) {
  const [tone, symbol, headline, detail] = situation(host);
  const master = {
    id: "acceleration",
    label: "GPU acceleration",
    value: host.acceleration,
    fixedAs: "enabled",
    change: (enabled) => ({ action: "set_acceleration", enabled }),
  };
  return h("section", { class: "panel", id: "overview", "aria-label": "Overview" },
    h("div", { class: "hero" },
      h("span", { class: `tile ${tone}` }, icon(symbol)),
      h("div", { class: "text", role: "status" }, h("h2", null, headline), h("p", null, detail), exceptions(host), fixedNote(master)),
      h("span", { class: "position", "aria-hidden": true }, shown(master.id, master.value) ? "On" : "Off"),
      toggle(master)),
    choice(host));
}

export const notice = (title, reason) =>
  h("div", { class: "notice", key: reason.message },
    icon("warning"),
    h("div", { class: "text" }, h("h3", null, title), explanation(reason)));

export function problems(host) {
  // A plugin's problem is shown in its own place, and a device's fault with its time.
  const failed = host.devices.filter(hasFailed).map(({ id }) => `device ${id}`);
  const found = host.problems.filter(({ source }) => failed.includes(source) || !/^(device|plugin) /.test(source));
  found.push(...host.devices.filter(({ fault }) => fault).map(({ fault }) => faultOf(fault)));

  // The reason why there is no device comes first, unless a problem or a card gives it already.
  const cause = host.acceleration && host.no_device;
  const reasons = [...host.problems, ...host.devices.map((device) => device.reason)].filter(Boolean);
  if (cause && !reasons.some(({ message }) => cause.message.endsWith(message))) found.unshift(cause);
  return found.length > 0 &&
    h("section", { id: "problems", "aria-label": "Problems" }, found.map((it) => notice(heading(it.kind), it)));
}
