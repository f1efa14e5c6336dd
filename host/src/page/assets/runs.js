// @ts-check
// Sample runs. They take turns, since two at once would slow each other down.
//
// A run that hangs must not hold up the rest, so one that makes no progress is passed by. If it was
// only slow and does finish, it and those that passed it are run again, one by one.

import { POLL_MS, ask, queue, set, sleep, store } from "./store.js";

/** @typedef {{ id: string, fp64: boolean }} Device */
/** @typedef {{ name: string, samples: string[], fp64_samples: string[] }} Job */
/** @typedef {{ job: Job, label: string, key: string }} Sample */
/** @typedef {{ stop?: () => void, since?: number, result?: object, reason?: object, instead?: string }} Trial */

// How long a run may show no progress before the next one starts.
const PATIENCE_MS = 3000;
// A stopped run has this long to leave its device.
const STOP_MS = 1200;
// A browser has six connections to a server, and the page needs some for itself.
const MOST_RUNS = 4;

const turns = queue();
/** @type {Set<Run>} */
const running = new Set();

/**
 * Every sample that a running plugin offers, and the one that is picked.
 * @returns {{ all: Sample[], picked: Sample }}
 */
export function samples() {
  const of = (job) => job.samples.map((label) => ({ job, label, key: `${job.name}/${label}` }));
  const all = store.host.jobs.flatMap(of);
  return { all, picked: all.find(({ key }) => key === store.sample) ?? all[0] };
}

/** @type {(sample: Sample) => Map<string, Trial>} */
export function trialsOf(sample) {
  if (!store.trials.has(sample.key)) store.trials.set(sample.key, new Map());
  return store.trials.get(sample.key);
}

/**
 * Only the picked sample's runs are shown, so the others stop.
 * @param {string} key
 */
export function pickSample(key) {
  for (const trial of trialsOf(samples().picked).values()) trial.stop?.();
  set({ sample: key });
}

/** @type {(device: Device, sample: Sample, patience?: number) => void} */
export function tryOn(device, sample, patience = PATIENCE_MS) {
  const trials = trialsOf(sample);
  if (trials.get(device.id)?.stop) return;
  const run = new Run(device, sample, patience);
  turns(() => run.takeTurn());
  // A time means little until there is software's to compare it with.
  if (!trials.has("software")) tryOn(store.host.devices.find(({ id }) => id === "software"), sample);
}

/**
 * The sample to run on a device that cannot run the picked one.
 * @type {(device: Device, sample: Sample) => string | undefined}
 */
function standIn(device, { job, label }) {
  const suits = (other) => device.fp64 || !job.fp64_samples.includes(other);
  return suits(label) ? undefined : job.samples.find(suits);
}

class Run {
  stopper = new AbortController();
  /** @type {Run[]} Those that started while this one made no progress. */
  passedBy = [];

  /**
   * @param {Device} device
   * @param {Sample} sample
   * @param {number} patience In milliseconds.
   */
  constructor(device, sample, patience) {
    this.device = device;
    this.sample = sample;
    this.patience = patience;
    this.instead = standIn(device, sample);
    this.earlierResult = trialsOf(sample).get(device.id)?.result;
    this.show({ stop: this.stop, result: this.earlierResult });
  }

  get isStopped() {
    return this.stopper.signal.aborted;
  }

  /** @param {Trial} trial */
  show(trial) {
    trialsOf(this.sample).set(this.device.id, { ...trial, instead: this.instead });
    set({});
  }

  stop = () => {
    this.stopper.abort();
    this.show({ result: this.earlierResult });
  };

  async takeTurn() {
    while (running.size >= MOST_RUNS && !this.isStopped) await sleep(POLL_MS);
    if (this.isStopped) return;
    for (const stalled of running) stalled.passedBy.push(this);
    running.add(this);
    this.show({ stop: this.stop, since: Date.now(), result: this.earlierResult });
    await Promise.race([this.perform(), this.stall()]);
    if (this.isStopped && this.passedBy.length === 0) await sleep(STOP_MS);
  }

  async perform() {
    const { device, sample, instead, stopper } = this;
    const request = { job: sample.job.name, sample: instead ?? sample.label, device: device.id };
    /** @type {Trial} */
    const trial = await ask("try", request, stopper.signal).then((result) => ({ result }), (reason) => ({ reason }));
    running.delete(this);
    if (this.isStopped) return;
    if (trial.result && this.passedBy.length > 0) {
      for (const run of [this, ...this.passedBy]) run.repeatAlone();
    } else {
      this.show(trial);
    }
  }

  // Resolves once the run has made no progress for its patience.
  async stall() {
    const progress = () => store.host.devices.find(({ id }) => id === this.device.id)?.progress;
    let seen = progress();
    let seenAt = Date.now();
    while (Date.now() - seenAt < this.patience && running.has(this)) {
      await sleep(POLL_MS);
      if (progress() !== seen) {
        seen = progress();
        seenAt = Date.now();
      }
    }
  }

  repeatAlone() {
    if (this.isStopped) return;
    // One that has finished is known not to hang.
    const patience = running.has(this) ? this.patience : Infinity;
    this.stop();
    tryOn(this.device, this.sample, patience);
  }
}
