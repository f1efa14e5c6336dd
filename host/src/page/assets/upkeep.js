// Troubleshooting: the diagnosis and the kernel cache.

import { h } from "./dom.js";
import { clearCache, copyDiagnosis, store } from "./store.js";
import { button, icon, row, section } from "./widgets.js";
import { count, size } from "./words.js";

export function upkeep({ kernel_cache: { entries, bytes, limit_bytes } }) {
  const report = "A report on this computer's drivers and devices, to paste into a request for help.";
  const held = entries ? `${size(bytes)} of ${size(limit_bytes)}, in ${count(entries, "program")}.` : "Empty.";
  const cache = `${held} Compiled programs are kept so that work starts sooner. Clearing them is safe.`;
  return section("upkeep", "Troubleshooting", null,
    h("div", { class: "panel" },
      row({ id: "diagnosis", label: "Diagnosis", help: report },
        button({ id: "copy", onclick: copyDiagnosis }, icon("copy"), "Copy diagnosis")),
      store.diagnosis && h("div", { class: "report" },
        h("p", { class: "help", role: "status" }, "The browser did not allow copying. Select the text and copy it."),
        h("pre", { tabindex: 0 }, store.diagnosis)),
      row({ id: "cache", label: "Kernel cache", help: cache },
        button({ id: "clear", off: !entries, onclick: clearCache }, "Clear cache"))));
}
