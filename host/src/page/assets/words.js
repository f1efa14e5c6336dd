// Figures and the host's terms, in words for someone who does not program.

const number = (value, digits) => value.toLocaleString("en", { maximumFractionDigits: digits });
const rounded = (value) => number(value, value < 10 ? 1 : 0);

export const count = (amount, noun) => `${number(amount, 0)} ${noun}${amount === 1 ? "" : "s"}`;
export const clock = (mhz) => (mhz < 1000 ? `${mhz} MHz` : `${number(mhz / 1000, 2)} GHz`);
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const list = (items) => new Intl.ListFormat("en").format(items);

export function time(ms) {
  if (ms < 0.1) return `${rounded(ms * 1000)} µs`;
  return ms < 1000 ? `${rounded(ms)} ms` : `${number(ms / 1000, 2)} s`;
}

// In powers of two and under the names that are printed on a graphics card's box.
export function size(bytes) {
  const units = ["bytes", "KB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${rounded(bytes / 1024 ** power)} ${units[power]}`;
}

// The host's messages are in lower case and have no full stop. One that opens with a name is left so.
export function sentence(message) {
  const opened = /^[a-z]+[ ,:]/.test(message) ? capital(message) : message;
  return /[.!?]$/.test(opened) ? opened : `${opened}.`;
}

// A message with each device's id replaced by its name.
export function withNames(message, devices) {
  const named = (word) => devices.find(({ id, kind }) => id === word && kind !== "software")?.label || word;
  return message.split(" ").map(named).join(" ");
}

export const moment = (text) => new Date(text).toLocaleString("en", { dateStyle: "medium", timeStyle: "medium" });

export const faultOf = (fault) => ({ ...fault, message: `${moment(fault.time)}, in ${fault.application}: ${fault.message}` });

export function userOf({ application, program }) {
  return program && application !== "gpuhost" ? `${program} (${application})` : program ?? application;
}

export function comparison(ms, softwareMs) {
  const ratio = softwareMs / ms;
  if (!Number.isFinite(ratio) || ratio === 0) return null;
  if (ratio > 1.1) return `${rounded(ratio)}× faster than software`;
  return ratio < 1 / 1.1 ? `${rounded(1 / ratio)}× slower than software` : "About as fast as software";
}

export function kindOf(device) {
  if (device.kind === "unknown") return "Seen before";
  if (device.kind === "gpu") return device.integrated ? "Built-in graphics" : "Graphics card";
  if (device.kind === "software") return `Your processor, with ${count(device.compute_units, "thread")}`;
  return device.kind === "cpu" ? "Your processor, through a driver" : "Accelerator";
}

// Two cards of one model are told apart by their ids.
export function nameOf(device, devices) {
  const hasTwin = devices.some((other) => other !== device && other.label === device.label);
  return hasTwin || !device.label ? `${device.label} (${device.id})`.trim() : device.label;
}

const HEADINGS = {
  no_library: "Software for using GPUs is not installed",
  no_driver: "A graphics driver is missing",
  no_device: "No device was found",
  driver_error: "A driver reported an error",
  crashed: "A driver crashed",
  hung: "A driver stopped responding",
  device_lost: "A device stopped working",
  wrong_answer: "Results did not pass a check",
  busy: "A device is busy",
  denied: "The settings rule a device out",
  settings: "The settings need attention",
  plugin: "A plugin has a problem",
  panicked: "A plugin has a bug",
  io: "A file or folder cannot be used",
};

export const heading = (kind) => HEADINGS[kind] ?? "Something needs attention";

export const hasAction = (reason, kind) => reason.remedy?.actions.some((action) => action.kind === kind);

// Whether a broken settings file keeps every driver from being loaded.
export const isUnreadable = (host) => Boolean(host.settings_error) && !host.acceleration;

export const hasFailed = (device) => device.state === "failed" && device.enabled;

export function verdictOf({ state, enabled, reason, devices }) {
  if (!enabled) return hasAction(reason, "enable_driver") ? "switched off" : "blocked";
  if (state === "checking") return state;
  if (!reason) return count(devices, "device");
  const verdicts = { crashed: "crashed", hung: "no answer", denied: "not loaded", settings: "not loaded", no_device: "no device" };
  return verdicts[reason.kind] ?? (isMissing(reason) ? "not installed" : "failed");
}

// What a rescan came to: its words, and whether all is well.
export function scanOf({ drivers, devices }) {
  if (drivers.length === 0) return ["No driver was checked", false];
  const unwell = drivers.filter(({ state }) => state !== "ready" && state !== "idle");
  const findings = [
    ...unwell.map((driver) => `${driver.name}: ${verdictOf(driver)}`),
    ...devices.filter(hasFailed).map((device) => `${nameOf(device, devices)}: not working`),
  ];
  return findings.length > 0 ? [`Rescan finished. ${findings.join("; ")}`, false] : ["Every driver was checked", true];
}

export const isMissing = (reason) => reason.kind === "no_driver" || reason.kind === "no_library";
