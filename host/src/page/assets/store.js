// What the page knows, and every request that it makes.

// Other processes' leases raise no event in this host, so the page asks and is not told.
const POLL_MS = 400;

export const store = {
  // The last answer of `state`.
  host: null,
  connected: true,
  // The values that are being saved, by control. They are shown until the host has answered.
  saving: new Map(),
  // The message at the foot of the window: { text } for a success, { title, reason } for a failure.
  toast: null,
  rescanning: false,
  // When each driver that is being checked was first seen so.
  checkingSince: new Map(),
  // The key of the sample that the user picked.
  sample: null,
  // By sample, then by device: { waiting }, { running }, { result } or { reason }.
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

async function ask(route, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  let response, answer;
  try {
    response = await fetch(route, body && post);
    answer = await response.json();
  } catch {
    throw { message: "the application does not answer", advice: "Open the settings again from the application." };
  }
  if (!response.ok) throw answer.error;
  return answer;
}

function take(host) {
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
      const host = await ask("state").catch(() => null);
      // An answer that a change has overtaken would flick its switch back.
      if (host && asked === changesDone) take(host);
      set({ connected: Boolean(host) });
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

function confirm(text) {
  const toast = { text };
  setTimeout(() => store.toast === toast && set({ toast: null }), 2000);
  return toast;
}

async function change(body, done, failed) {
  try {
    take(await ask("change", body));
    changesDone += 1;
    // A failure stays until it is dismissed or a change of the same kind succeeds.
    if (!store.toast?.reason || store.toast.action === body.action) store.toast = confirm(done);
  } catch (reason) {
    store.toast = { title: failed, reason, action: body.action };
  }
}

// Runs tasks one after another.
function queue() {
  let last = Promise.resolve();
  return (task) => (last = last.then(task));
}

const saves = queue();
const runs = queue();

// What a control shows: the value on its way to the host, else the host's.
export const shown = (control, value) => (store.saving.has(control) ? store.saving.get(control).value : value);

export function save(control, value, body) {
  const pending = { value };
  store.saving.set(control, pending);
  redraw();
  saves(async () => {
    await change(body, "Saved", "The change was not saved");
    if (store.saving.get(control) === pending) store.saving.delete(control);
    redraw();
  });
}

export async function rescan() {
  set({ rescanning: true });
  await change({ action: "rescan" }, "Every driver was checked", "The drivers were not checked");
  set({ rescanning: false });
}

export async function clearCache() {
  await change({ action: "clear_kernel_cache" }, "Cache cleared", "The cache was not cleared");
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

// Every sample that a running plugin offers, and the one that is picked.
export function samples() {
  const of = (job) => job.samples.map((label) => ({ job, label, key: `${job.name}/${label}` }));
  const all = store.host.jobs.flatMap(of);
  return { all, picked: all.find(({ key }) => key === store.sample) ?? all[0] };
}

export function trialsOf(sample) {
  if (!store.trials.has(sample.key)) store.trials.set(sample.key, new Map());
  return store.trials.get(sample.key);
}

// Runs take turns, since two at once would slow each other down and spoil the comparison.
export function tryOn(device, sample) {
  const trials = trialsOf(sample);
  const note = (trial) => {
    trials.set(device.id, trial);
    redraw();
  };
  const { result, waiting, running } = trials.get(device.id) ?? {};
  if (waiting || running) return;
  note({ waiting: true, result });
  runs(() => {
    note({ running: true, result });
    const run = ask("try", { job: sample.job.name, sample: sample.label, device: device.id });
    return run.then((result) => note({ result }), (reason) => note({ reason }));
  });
}
