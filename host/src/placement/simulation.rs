//! Tests of the policy, on made-up machines whose true costs are known.
//!
//! Each machine has two *candidates* for a job: one device, and software. A *trial* is a job that
//! the policy gives to the seemingly slower one, in order to measure it.

use fastrand::Rng;

use super::curve::{Curve, Sample, Seconds};
use super::forecast::Candidate;
use super::policy::{Account, Basis, Decision, LARGEST_LOSS, decide};

/// The indices of the two candidates.
const DEVICE: usize = 0;
const SOFTWARE: usize = 1;
/// The size of the largest job.
const LARGEST: f64 = 1e7;

/// What jobs truly take on one candidate.
#[derive(Clone, Copy, Debug)]
struct Cost {
    fixed: Seconds,
    /// What a job of the largest size adds.
    growth: Seconds,
    /// The power of the size with which the time grows.
    power: f64,
    /// Paid by every job, as in a short process.
    start_up: Seconds,
    usual_speed: f64,
    unevenness: Unevenness,
}

/// Which of a work's jobs would take many times as long as the others.
#[derive(Clone, Copy, Debug)]
enum Unevenness {
    None,
    /// Each job with this chance, as beside another program.
    ByChance {
        chance: f64,
        factor: f64,
    },
    /// The first `length` jobs of every `period`, but for the very first.
    Stalls {
        period: u64,
        length: u64,
        factor: f64,
    },
}

impl Unevenness {
    /// One of the three kinds, each as likely as the others, with random parameters.
    fn random(random: &mut Rng) -> Self {
        match random.u8(..3) {
            0 => Unevenness::None,
            1 => {
                let chance = between(random, 0.05, 0.5);
                Unevenness::ByChance { chance, factor: between(random, 3.0, 60.0) }
            }
            _ => {
                let period = random.u64(50..1000);
                let length = random.u64(1..6);
                Unevenness::Stalls { period, length, factor: between(random, 10.0, 120.0) }
            }
        }
    }

    /// How many times as long as usual this job takes.
    fn factor(self, job: u64, random: &mut Rng) -> f64 {
        match self {
            Unevenness::ByChance { chance, factor } if random.f64() < chance => factor,
            Unevenness::Stalls { period, length, factor }
                if job >= period && job % period < length =>
            {
                factor
            }
            _ => 1.0,
        }
    }

    /// How many times as long as usual a job takes on average.
    fn mean_factor(self) -> f64 {
        match self {
            Unevenness::None => 1.0,
            Unevenness::ByChance { chance, factor } => 1.0 + chance * (factor - 1.0),
            Unevenness::Stalls { period, length, factor } => {
                1.0 + length as f64 / period as f64 * (factor - 1.0)
            }
        }
    }
}

impl Cost {
    fn of(&self, size: f64) -> Seconds {
        self.fixed + self.growth * (size / LARGEST).powf(self.power)
    }
}

/// A device and software, with their true costs and what the policy has learned of them.
#[derive(Clone)]
struct Machine {
    random: Rng,
    /// The device's, then software's.
    costs: [Cost; 2],
    curves: [Curve; 2],
    account: Account,
    is_noisy: bool,
    peak_speed: f64,
}

/// A random number in this range, spread evenly on a logarithmic scale.
fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

/// What became of one job.
struct Outcome {
    chosen: usize,
    basis: Basis,
    /// What the job would have taken on each candidate, without noise.
    times: [Seconds; 2],
}

impl Machine {
    /// A noisy machine with these true costs, of which nothing has been learned yet.
    fn new(seed: u64, costs: [Cost; 2]) -> Self {
        let peak_speed = 10.0 * costs[DEVICE].usual_speed;
        Machine {
            random: Rng::with_seed(seed),
            costs,
            curves: Default::default(),
            account: Account::default(),
            is_noisy: true,
            peak_speed,
        }
    }

    /// A machine with random costs. Its device is a discrete GPU, an integrated GPU or a driver on
    /// the CPU, and is up to ten times faster or slower than is usual for that kind.
    fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let usual_speed = [16.0, 4.0, 0.5][random.usize(..3)];
        let power = 1.0 + random.f64().powi(3);
        let growth = between(random, 0.2, 20.0);
        let unevenness = Unevenness::None;
        let software =
            Cost { fixed: 1e-6, growth, power, start_up: 0.0, usual_speed: 1.0, unevenness };
        let device = Cost {
            fixed: between(random, 3e-5, 3e-3),
            growth: growth / usual_speed * between(random, 0.1, 10.0),
            start_up: if random.bool() { between(random, 0.03, 0.5) } else { 0.0 },
            usual_speed,
            power,
            unevenness,
        };
        Machine::new(seed, [device, software])
    }

    /// A machine without noise, on which the largest job takes about these times.
    fn plain(device: Seconds, software: Seconds, usual_speed: f64) -> Self {
        let cost = |growth| Cost {
            fixed: 1e-4,
            growth,
            power: 1.0,
            start_up: 0.0,
            usual_speed,
            unevenness: Unevenness::None,
        };
        let costs = [cost(device), Cost { usual_speed: 1.0, ..cost(software) }];
        Machine { is_noisy: false, ..Machine::new(1, costs) }
    }

    /// Places a job, runs it, and lets the policy learn from its time.
    fn run(&mut self, size: f64) -> Outcome {
        let candidates = [DEVICE, SOFTWARE].map(|index| Candidate {
            curve: &self.curves[index],
            usual_speed: self.costs[index].usual_speed,
            peak_speed: (index == DEVICE).then_some(self.peak_speed),
            delay: self.costs[index].start_up,
        });
        let Decision { chosen, basis, .. } = decide(&candidates, size, &self.account);

        let noise = self.noise();
        let job = self.account.jobs;
        let compilation = if job == 0 { 0.8 } else { 0.0 };
        let times =
            self.costs.map(|cost| cost.of(size) * cost.unevenness.factor(job, &mut self.random));
        let time = times[chosen] * noise + compilation;

        let mut circumstances = self.account.add(basis, size, time + self.costs[chosen].start_up);
        circumstances.may_compile = chosen == DEVICE;
        self.curves[chosen].add(Sample { size, time }, circumstances);

        let times = [DEVICE, SOFTWARE].map(|index| times[index] + self.costs[index].start_up);
        Outcome { chosen, basis, times }
    }

    /// The factor by which one timing is off. Three in a hundred are far off.
    fn noise(&mut self) -> f64 {
        let is_far_off = self.random.u8(..100) < 3;
        if !self.is_noisy {
            1.0
        } else if is_far_off {
            between(&mut self.random, 2.0, 10.0)
        } else {
            between(&mut self.random, 1.0, 1.3)
        }
    }

    /// Runs this many jobs. Returns their time, divided by the time that they would have taken if
    /// each had gone where its mean time is shortest.
    fn ratio_to_ideal(&mut self, jobs: usize, size: impl Fn(&mut Rng) -> f64) -> f64 {
        let mut taken = 0.0;
        let mut best = 0.0;
        for _ in 0..jobs {
            let size = size(&mut self.random);
            let means = self
                .costs
                .map(|cost| cost.of(size) * cost.unevenness.mean_factor() + cost.start_up);
            let better = if means[DEVICE] < means[SOFTWARE] { DEVICE } else { SOFTWARE };
            let Outcome { chosen, times, .. } = self.run(size);
            taken += times[chosen];
            best += times[better];
        }
        taken / best
    }
}

fn any_size(random: &mut Rng) -> f64 {
    between(random, 100.0, LARGEST)
}

#[test]
fn over_many_cost_curves_learning_costs_little_against_hindsight() {
    let mut ratios: Vec<_> =
        (0..400).map(|seed| Machine::random(seed).ratio_to_ideal(400, any_size)).collect();
    ratios.sort_by(f64::total_cmp);
    let [median, most, worst] = [200, 360, 399].map(|rank| ratios[rank]);
    // The worst give a slow device its huge first jobs, or have too little work to pay for a trial.
    assert!(median < 1.06 && most < 1.2 && worst < 2.5, "{median} {most} {worst}");
}

/// Runs jobs on 200 machines on which either candidate may have uneven times, and compares each
/// machine's total time with the ideal. Returns the median, the 90th percentile and the worst of
/// those ratios.
fn ratios_with_uneven_times(size: fn(&mut Rng) -> f64) -> [f64; 3] {
    let ratio = |seed| {
        let mut machine = Machine::random(seed);
        for cost in &mut machine.costs {
            cost.unevenness = Unevenness::random(&mut machine.random);
        }
        machine.ratio_to_ideal(2000, size)
    };
    let mut ratios: Vec<f64> = (0..200).map(ratio).collect();
    ratios.sort_by(f64::total_cmp);
    [100, 180, 199].map(|rank| ratios[rank])
}

#[test]
fn uneven_times_and_stalls_cost_little_more() {
    let [median, most, worst] = ratios_with_uneven_times(any_size);
    assert!(median < 1.07 && most < 1.3 && worst < 2.0, "{median} {most} {worst}");

    // At one small size the worst have less work in all than a device's first two starts take.
    let [median, most, _] = ratios_with_uneven_times(|_| LARGEST / 100.0);
    assert!(median < 1.07 && most < 1.3, "{median} {most}");
}

#[test]
fn a_steady_side_beats_one_that_is_faster_only_every_other_time() {
    let mut machine = Machine::plain(0.001, 0.008, 0.5);
    machine.costs[DEVICE].unevenness = Unevenness::Stalls { period: 2, length: 1, factor: 60.0 };
    let ratio = machine.ratio_to_ideal(300, |_| LARGEST);
    assert!(ratio < 1.3, "{ratio}");
}

#[test]
fn a_short_stall_is_soon_forgotten() {
    for period in [10, 50, 500] {
        let mut machine = Machine::plain(0.0005, 0.004, 0.5);
        let stall = Unevenness::Stalls { period, length: 3, factor: 120.0 };
        machine.costs[DEVICE].unevenness = stall;
        machine.ratio_to_ideal(period as usize + 3, |_| LARGEST);
        machine.costs[DEVICE].unevenness = Unevenness::None;
        let in_software = (0..2000).filter(|_| machine.run(LARGEST).chosen == SOFTWARE).count();
        assert!(in_software < 200, "{in_software} jobs after a stall at job {period}");
    }
}

#[test]
fn a_short_job_tries_software_beside_a_modest_card_and_not_beside_a_large_one() {
    for (peak_speed, fifth) in [(30.0, SOFTWARE), (1000.0, DEVICE)] {
        let mut machine = Machine { peak_speed, ..Machine::plain(0.5, 0.07, 16.0) };
        machine.ratio_to_ideal(4, |_| LARGEST);
        assert_eq!(machine.run(LARGEST).chosen, fifth);
    }
}

#[test]
fn what_was_learned_holds_for_sizes_that_were_never_seen() {
    let ratio = |seed| {
        let mut machine = Machine { is_noisy: false, ..Machine::random(seed) };
        machine.ratio_to_ideal(300, |random| 10f64.powi(random.i32(2..=7)));
        let mut taken = 0.0;
        let mut best = 0.0;
        for _ in 0..100 {
            let size = any_size(&mut machine.random);
            // Each job runs on a copy of the machine, so that none learns from an earlier one.
            if let Outcome { chosen, basis: Basis::Fastest, times } = machine.clone().run(size) {
                taken += times[chosen];
                best += times[DEVICE].min(times[SOFTWARE]);
            }
        }
        taken / best
    };
    let mut ratios: Vec<f64> = (0..200).map(ratio).collect();
    ratios.sort_by(f64::total_cmp);
    assert!(ratios[190] < 1.1 && ratios[199] < 2.0, "{:?}", &ratios[190..]);
}

#[test]
fn the_first_job_goes_to_the_device_and_the_fourth_to_the_faster() {
    // A card that is slow to start, and a slow and a fast driver on the CPU.
    for (device, start_up, usual_speed, faster) in
        [(0.015, 0.4, 16.0, SOFTWARE), (0.6, 0.05, 0.5, SOFTWARE), (0.01, 0.01, 0.5, DEVICE)]
    {
        let mut machine = Machine::plain(device, 0.06, usual_speed);
        machine.costs[DEVICE].start_up = start_up;
        let places: Vec<_> = (0..16).map(|_| machine.run(LARGEST).chosen).collect();
        assert_eq!((places[0], &places[3..]), (DEVICE, &[faster; 13][..]));
    }
}

#[test]
fn a_long_job_is_never_a_trial_of_what_may_be_far_slower() {
    let mut machine = Machine::plain(20.0, 600.0, 16.0);
    assert!((0..2000).all(|_| machine.run(LARGEST).chosen == DEVICE));

    let mut machine = Machine::plain(6000.0, 400.0, 0.5);
    machine.ratio_to_ideal(20, |_| 100.0);
    assert!((0..2000).all(|_| machine.run(LARGEST).chosen == SOFTWARE));

    for seed in 0..200 {
        let mut machine = Machine { is_noisy: false, ..Machine::random(seed) };
        for cost in &mut machine.costs {
            cost.growth *= 100.0;
        }
        for _ in 0..200 {
            let size = any_size(&mut machine.random);
            if let Outcome { chosen, basis: Basis::Trial(safe), times } = machine.run(size) {
                assert!(
                    times[chosen] <= 2.0 * safe.max(times[1 - chosen]) + LARGEST_LOSS,
                    "{size}, {safe}: {times:?} with {:?}",
                    machine.costs
                );
            }
        }
    }
}

#[test]
fn it_recovers_from_a_stray_timing_and_from_a_change_of_either_candidate() {
    // The device is twice as fast, but for the first timing of it that counts.
    let mut machine = Machine::plain(0.15, 0.1, 4.0);
    machine.ratio_to_ideal(4, |_| LARGEST);
    assert_eq!(machine.run(LARGEST).chosen, SOFTWARE);
    let mut settles = |changed: usize, growth, within| {
        machine.costs[changed].growth = growth;
        machine.ratio_to_ideal(within, |_| LARGEST);
        let ratio = machine.ratio_to_ideal(200, |_| LARGEST);
        assert!(ratio < 1.1, "{ratio} once the cost of {changed} is {growth}");
    };
    settles(DEVICE, 0.05, 300);
    settles(DEVICE, 0.3, 4);
    settles(SOFTWARE, 0.9, 4);
    settles(SOFTWARE, 0.1, 200);
}
