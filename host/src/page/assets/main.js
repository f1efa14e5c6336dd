// Puts the sections together, and redraws them whenever the store changes.

import { devices } from "./devices.js";
import { drawKeepingFocus, h } from "./dom.js";
import { drivers } from "./drivers.js";
import { notice, overview, problems } from "./overview.js";
import { plugins } from "./plugins.js";
import { follow, set, store } from "./store.js";
import { timings } from "./timings.js";
import { upkeep } from "./upkeep.js";
import { button, explanation, icon } from "./widgets.js";

function gone({ saving }) {
  const unsaved = saving.size > 0 ? "Your last change is not saved yet. " : "";
  return notice("This page is no longer connected", {
    message: "the application does not answer, so nothing here can be changed",
    advice: `${unsaved}If the application is suspended, the page comes back with it. If it has ended, open the settings again from there.`,
  });
}

// Both regions are always there, since a screen reader announces only changes inside one.
function toasts({ text, isWell, title, reason }) {
  const dismiss = { class: "dismiss", "aria-label": "Dismiss", onclick: () => set({ toast: null }) };
  return h("div", { class: "toasts" },
    h("div", { id: "done", role: "status" }, text && h("p", { class: "toast" }, icon(isWell ? "check" : "warning"), text)),
    h("div", { id: "failed", role: "alert" }, reason && h("div", { class: "toast failure" },
      icon("warning"),
      h("div", { class: "text" }, h("b", null, title), explanation(reason)),
      button(dismiss, icon("close")))));
}

function page({ host, connected, toast }) {
  return h("div", null,
    h("header", null,
      h("h1", null, "GPU acceleration"),
      host && h("p", null, "Settings for ", h("b", null, host.application), ". Changes are saved as you make them.")),
    h("div", { id: "gone", role: "alert" }, !connected && gone(store)),
    host && h("main", { inert: !connected }, overview(host), problems(host), devices(host), timings(host), drivers(host), plugins(host), upkeep(host)),
    host && h("footer", null, `gpuhost ${host.version} · Saved `, host.settings_file ? ["in ", h("code", null, host.settings_file)] : "by the application"),
    toasts(toast ?? {}));
}

document.addEventListener("keydown", (event) => event.key === "Escape" && set({ toast: null }));

follow(() => {
  if (store.host) document.title = `GPU acceleration · ${store.host.application}`;
  drawKeepingFocus(document.getElementById("page"), page(store));
});
