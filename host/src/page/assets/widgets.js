// The small parts that every section is made of.

import { h } from "./dom.js";
import { copyDiagnosis, forgetTimings, rescan, save, shown, store } from "./store.js";
import { sentence, withNames } from "./words.js";

const ICONS = {
  bolt: "M13.5 2.5 5 13.5h6l-.5 8 8.5-11h-6z",
  gpu: "M2 4h1v16M3 6h17a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2H3M7 17v3h7v-3M16 9a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5zM8 9.5v4",
  processor: "M7 5h10a2 2 0 0 1 2 2v10a2 2 0 0 1-2 2H7a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2zM9.5 9.5h5v5h-5zM9 2v3M15 2v3M9 19v3M15 19v3M2 9h3M2 15h3M19 9h3M19 15h3",
  screen: "M5 4h14a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM12 16v4M8 20h8",
  check: "m5 12.5 4.5 4.5L19 7.5",
  warning: "M12 3.5 2.5 20h19zM12 10v4.5M12 17.2v.1",
  power: "M12 3v9M7 6.3a8 8 0 1 0 10 0",
  lock: "M6 11h12v9H6zM8.5 11V8a3.5 3.5 0 0 1 7 0v3",
  again: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 3.5v5h-5",
  play: "M8 5v14l11-7z",
  stop: "M7 7h10v10H7z",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  close: "M6 6l12 12M18 6 6 18",
  spinner: "M12 3a9 9 0 1 1-9 9",
};

export const icon = (name) =>
  h("svg", { class: `icon ${name}`, viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

// Text for screen readers alone.
export const spoken = (text) => h("span", { class: "spoken" }, text);

// Text in which `backticks` mark commands and names.
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", null, part) : part));
}

// For each kind of action in a remedy: its button's words, the control that does the same, and
// either a function or the change to save.
const ACTIONS = {
  rescan: () => ["Rescan", "rescan", rescan],
  diagnose: () => ["Copy diagnosis", "copy", copyDiagnosis],
  forget_timings: () => ["Forget, and try it again", "forget", forgetTimings],
  enable_acceleration: () => ["Switch acceleration on", "acceleration", { action: "set_acceleration", enabled: true }],
  choose_automatically: () => ["Choose automatically", "choice", { action: "choose_device", device: "auto" }],
  enable_device: (device) => ["Switch it on", `enable-${device}`, { action: "set_device_enabled", device, enabled: true }],
  disable_device: (device) => ["Switch this device off", `enable-${device}`, { action: "set_device_enabled", device, enabled: false }],
  enable_driver: (driver) => [`Switch on ${driver}`, `load-${driver}`, { action: "set_driver_enabled", driver, enabled: true }],
  disable_driver: (driver) => [`Switch off ${driver}`, `load-${driver}`, { action: "set_driver_enabled", driver, enabled: false }],
  enable_plugin: (plugin) => ["Switch the plugin on", `run-${plugin}`, { action: "set_plugin_enabled", plugin, enabled: true }],
  clear_setting(key) {
    const [plugin, name] = key.split(".");
    return [`Clear ${name}`, `setting-${key}`, { action: "set_plugin_setting", plugin, name, value: null }];
  },
};

function remedyButton({ kind, target }) {
  if (!ACTIONS[kind]) return null;
  const [words, control, step] = ACTIONS[kind](target);
  const onclick = () => {
    if (typeof step === "function") return step();
    const valueToShow = step.enabled ?? step.device ?? "";
    return save(control, valueToShow, step);
  };
  // The button goes with its problem, and the focus then moves to the control that undoes it.
  return button({ class: `button ${kind}`, "data-successor": control, onclick }, words);
}

// What happened, what to do, and any log.
export function explanation({ message, remedy, advice, log }) {
  const whatHappened = sentence(withNames(message, store.host?.devices ?? []));
  const whatToDo = remedy?.text ?? advice;
  const hasButtons = remedy?.actions.some(({ kind }) => ACTIONS[kind]);
  return [
    h("p", { class: "message" }, prose(whatHappened)),
    whatToDo && h("p", { class: "advice" }, prose(whatToDo)),
    hasButtons && h("div", { class: "actions" }, remedy.actions.map(remedyButton)),
    log && h("details", null, h("summary", null, "Show the log"), h("pre", { tabindex: 0 }, log)),
  ];
}

// A button that is `off` stays focusable, so the keyboard keeps its place while it is busy.
export function button({ off, onclick, ...props }, ...content) {
  const state = { "aria-disabled": Boolean(off), onclick: off ? null : onclick };
  return h("button", { type: "button", class: "button", ...state, ...props }, content);
}

// The controls below save themselves. Each takes a `setting`: { id, label, value, fixedAs, change },
// where `fixedAs` is its key in the settings and `change` makes the request for a new value.

// The environment variable that fixes a setting, if one does.
const variableOf = ({ fixedAs }) => fixedAs && store.host.fixed[fixedAs];
const saveAs = (setting, value) => save(setting.id, value, setting.change(value));

function labelled(setting) {
  const notes = [setting.help && `${setting.id}-help`, variableOf(setting) && `${setting.id}-fixed`];
  return { id: setting.id, "aria-label": setting.label, "aria-describedby": notes.filter(Boolean).join(" ") || null };
}

// A change that was on its way when the application stopped answering.
const unsavedMark = ({ id }) => !store.connected && store.saving.has(id) && badge("caution", "Not saved");

export function toggle(setting) {
  const on = shown(setting.id, setting.value);
  const state = { "aria-checked": on, off: variableOf(setting), onclick: () => saveAs(setting, !on) };
  return [unsavedMark(setting), button({ class: "switch", role: "switch", ...labelled(setting), ...state })];
}

function field(setting) {
  const onchange = (event) => saveAs(setting, event.target.value);
  const disabled = Boolean(setting.off || variableOf(setting));
  return { ...labelled(setting), value: shown(setting.id, setting.value), disabled, onchange };
}

export const option = (value, text, disabled) => h("option", { key: value, value, disabled }, text);
export const menu = (setting, options) => [unsavedMark(setting), h("select", field(setting), options)];
export const textBox = (setting, props) => [unsavedMark(setting), h("input", { ...field(setting), spellcheck: "false", ...props })];

export function fixedNote(setting) {
  const variable = variableOf(setting);
  const text = () => h("span", null, "Fixed by the environment variable ", h("code", null, variable));
  return variable && h("p", { class: "fixed", id: `${setting.id}-fixed` }, icon("lock"), text());
}

// A line of a panel: a label and its help, with the control beside them.
export function row(setting, control) {
  return h("div", { class: "row", key: setting.id },
    h("div", { class: "text" },
      h(setting.change ? "label" : "h3", { for: setting.change && setting.id }, setting.title ?? setting.label),
      setting.help && h("p", { class: "help", id: `${setting.id}-help` }, setting.help),
      setting.warning && h("p", { class: "fixed caution", role: "alert" }, icon("warning"), setting.warning),
      fixedNote(setting)),
    control);
}

export function section(id, title, tools, ...content) {
  return h("section", { id, "aria-labelledby": `${id}-title` },
    h("div", { class: "heading" }, h("h2", { id: `${id}-title` }, title), tools),
    content);
}
