// What the page knows, and every request that it makes.

import { scanOf } from "./words.js";

// Other processes' leases raise no event in this host, so the page asks and is not told.
export const POLL_MS = 400;
// A suspended server takes connections and never answers.
const SILENCE_MS = 3000;
// For how long a toast stays: one that says all is well, and one that warns.
const GOOD_TOAST_MS = 2000;
const WARNING_TOAST_MS = 8000;

export const store = {
  // The last answer of `state`.
  host: null,
  connected: true,
  // The values that are being saved, by control. They are shown until the host has answered.
  saving: new Map(),
  // The message at the foot of the window: { text, isWell } for what was done, { title, reason } for a failure.
  toast: null,
  rescanning: false,
  // When each driver that is being checked was first seen so.
  checkingSince: new Map(),
  // The devices' ids in the order of their cards.
  cardOrder: [],
  // The key of the sample that the user picked.
  sample: null,
  // By sample, then by device: { stop } until it ends, with `since` once it runs, then { result } or
  // { reason }. `instead` is the sample that ran, where the device cannot run the one picked.
  trials: new Map(),
  // The diagnosis, if it has to be copied by hand.
  diagnosis: null,
};

let redraw;
let changesDone = 0;

export function set(changes) {
  Object.assign(store, changes);
  redraw();
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Requests a route, with POST if there is a body. A failure throws an object with a `message`.
export async function ask(route, body, signal) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const options = body ? { ...post, signal } : { signal };
  let response;
  let answer;
  try {
    response = await fetch(route, options);
    answer = await response.json();
  } catch {
    throw { message: "the application does not answer", advice: "Open the settings again from the application." };
  }
  if (!response.ok) throw answer.error;
  return answer;
}

// Removes a trial's error once its cause has gone: at a rescan, or when the device no longer has the
// fault or the holder that explained the error.
function dropOldErrors(host, isRescan) {
  for (const trials of store.trials.values()) {
    for (const { id, fault, holders } of host.devices.filter(({ id }) => trials.get(id)?.reason)) {
      const trial = trials.get(id);
      const hasCause = trial.reason.kind === "busy" ? holders.length > 0 : Boolean(fault);
      if (isRescan || (trial.hadCause && !hasCause)) trials.delete(id);
      trial.hadCause = hasCause;
    }
  }
}

// Makes an answer of `state` the store's view of the host.
function take(host) {
  dropOldErrors(host, host.detecting && !store.host?.detecting);
  const checking = host.drivers.filter((driver) => driver.checking);
  const since = checking.map(({ name }) => [name, store.checkingSince.get(name) ?? Date.now()]);
  Object.assign(store, { host, connected: true, checkingSince: new Map(since) });
}

// Follows the host for as long as the page is open, and calls `draw` after each change.
export async function follow(draw) {
  redraw = draw;
  for (;;) {
    if (!document.hidden || !store.host) {
      const asked = changesDone;
      const host = await ask("state", null, AbortSignal.timeout(SILENCE_MS)).catch(() => null);
      // An answer that a change has overtaken would flick its switch back.
      if (host && asked === changesDone) take(host);
      set({ connected: Boolean(host) });
    }
    await sleep(POLL_MS);
  }
}

// A toast that says what was done. It removes itself after a while, unless another has replaced it.
function confirm(text, isWell = true) {
  const toast = { text, isWell };
  const dismiss = () => {
    if (store.toast === toast) set({ toast: null });
  };
  setTimeout(dismiss, isWell ? GOOD_TOAST_MS : WARNING_TOAST_MS);
  return toast;
}

// Sends a change and sets the toast. `done` is given the new host and returns the arguments of
// `confirm`. `failed` is the title of the toast for a failure.
async function change(body, done, failed) {
  try {
    take(await ask("change", body));
    changesDone += 1;
    // A failure stays until it is dismissed or a change of the same kind succeeds.
    if (!store.toast?.reason || store.toast.action === body.action) store.toast = confirm(...done(store.host));
  } catch (reason) {
    store.toast = { title: failed, reason, action: body.action };
  }
}

// Runs tasks one after another.
export function queue() {
  let last = Promise.resolve();
  return (task) => {
    last = last.then(task);
    return last;
  };
}

const saves = queue();

// What a control shows: the value on its way to the host, else the host's.
export const shown = (control, value) => (store.saving.has(control) ? store.saving.get(control).value : value);

// Sends the change `body`. Until the host has answered, the control shows `value`.
export function save(control, value, body) {
  const pending = { value };
  store.saving.set(control, pending);
  redraw();
  saves(async () => {
    await change(body, () => ["Saved"], "The change was not saved");
    if (store.saving.get(control) === pending) store.saving.delete(control);
    redraw();
  });
}

export async function rescan() {
  dropOldErrors(store.host, true);
  set({ rescanning: true });
  await change({ action: "rescan" }, scanOf, "The drivers were not checked");
  set({ rescanning: false });
}

export async function clearCache() {
  await change({ action: "clear_kernel_cache" }, () => ["Cache cleared"], "The cache was not cleared");
  redraw();
}

export async function forgetTimings() {
  await change({ action: "forget_timings" }, () => ["Timings forgotten"], "The timings were not forgotten");
  redraw();
}

export async function copyDiagnosis() {
  try {
    const { text } = await ask("diagnosis");
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    set(copied ? { toast: confirm("Diagnosis copied"), diagnosis: null } : { diagnosis: text });
  } catch (reason) {
    set({ toast: { title: "There is no diagnosis", reason } });
  }
}
