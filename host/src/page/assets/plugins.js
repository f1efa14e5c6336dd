// The plugins, each with its switch and the settings that it declares.

import { h } from "./dom.js";
import { badge, explanation, fixedNote, menu, option, prose, row, section, textBox, toggle } from "./widgets.js";
import { capital } from "./words.js";

const STATES = {
  running: ["good", "Running"],
  failed: ["bad", "Not working"],
  disabled: ["quiet", "Switched off"],
  shadowed: ["quiet", "Replaced"],
};

// The row for one of a plugin's settings: a menu, a switch or a text box.
function field(plugin, { name, kind, help, choices, value, default: fallback, names_platform }, host) {
  const title = capital(name.replace(/[-_]/g, " "));
  const setting = {
    id: `setting-${plugin.id}.${name}`,
    title,
    label: `${title} of ${plugin.name}`,
    help: help && prose(help),
    value: value ?? "",
    fixedAs: `plugins.${plugin.id}.${name}`,
    change: (value) => ({ action: "set_plugin_setting", plugin: plugin.id, name, value: String(value) || null }),
  };
  if (names_platform) {
    choices = host.devices.map(({ platform }) => platform).filter(Boolean);
    const isSeen = choices.some((platform) => platform.toLowerCase() === value?.trim().toLowerCase());
    setting.warning = value && !isSeen && choices.length > 0 && `No platform here is called “${value}”, so no GPU is used.`;
  }
  if (choices.length > 0 || names_platform) {
    const defaultText = fallback === null ? "Not set" : `Default (${fallback})`;
    const unset = option("", names_platform ? "Every platform" : defaultText);
    const offered = new Set(value ? [...choices, value] : choices);
    return row(setting, menu(setting, [unset, [...offered].map((choice) => option(choice, choice))]));
  }
  if (kind === "switch") return row(setting, toggle({ ...setting, value: /^true$/i.test(value ?? fallback) }));
  return row(setting, textBox(setting, { placeholder: fallback ?? "Not set", autocomplete: "off" }));
}

function entry(plugin, host) {
  const isUsed = plugin.state !== "shadowed";
  const name = plugin.name || plugin.id;
  const setting = {
    id: `run-${plugin.id}`,
    label: `Run the plugin ${name}`,
    value: plugin.state !== "disabled",
    fixedAs: `plugins.${plugin.id}.enabled`,
    change: (enabled) => ({ action: "set_plugin_enabled", plugin: plugin.id, enabled }),
  };
  return h("li", { class: "entry", id: isUsed ? `plugin-${plugin.id}` : null },
    h("div", { class: "row" },
      h("div", { class: "text" },
        h("div", { class: "title" },
          h("h3", null, name),
          plugin.version && h("span", { class: "help" }, plugin.version),
          badge(...(STATES[plugin.state] ?? ["quiet", plugin.state]))),
        h("p", { class: "help" }, plugin.description || plugin.path),
        isUsed && fixedNote(setting)),
      isUsed && toggle(setting)),
    plugin.reason && h("div", { class: `reason ${isUsed ? "bad" : "quiet"}` }, explanation(plugin.reason)),
    isUsed && plugin.settings.length > 0 && h("div", { class: "fields" }, plugin.settings.map((it) => field(plugin, it, host))));
}

export const plugins = (host) =>
  host.plugins.length > 0 && section("plugins", "Plugins", null, h("ul", { class: "panel" }, host.plugins.map((it) => entry(it, host))));
