//! The policy, on made-up machines whose true costs are known.

use fastrand::Rng;

use super::curve::{Curve, Sample, Seconds};
use super::policy::{Account, Basis, Candidate, LARGEST_LOSS, decide};

const DEVICE: usize = 0;
const SOFTWARE: usize = 1;
const LARGEST: f64 = 1e7;

#[derive(Clone, Copy, Debug)]
struct Cost {
    fixed: Seconds,
    /// What a job of the largest size adds.
    growth: Seconds,
    power: f64,
    /// Paid by every job, as in a short process.
    start_up: Seconds,
    usual_speed: f64,
}

impl Cost {
    fn of(&self, size: f64) -> Seconds {
        self.fixed + self.growth * (size / LARGEST).powf(self.power)
    }
}

#[derive(Clone)]
struct Machine {
    random: Rng,
    /// The device's, then software's.
    costs: [Cost; 2],
    curves: [Curve; 2],
    account: Account,
    is_noisy: bool,
}

fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

impl Machine {
    fn new(seed: u64, costs: [Cost; 2]) -> Self {
        let (curves, account) = Default::default();
        Machine { random: Rng::with_seed(seed), costs, curves, account, is_noisy: true }
    }

    /// A card, an integrated GPU or a driver on the CPU, up to ten times off its kind's usual speed.
    fn random(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (usual_speed, power) =
            ([16.0, 4.0, 0.5][random.usize(..3)], 1.0 + random.f64().powi(3));
        let growth = between(random, 0.2, 20.0);
        let software = Cost { fixed: 1e-6, growth, power, start_up: 0.0, usual_speed: 1.0 };
        let device = Cost {
            fixed: between(random, 3e-5, 3e-3),
            growth: growth / usual_speed * between(random, 0.1, 10.0),
            start_up: if random.bool() { between(random, 0.03, 0.5) } else { 0.0 },
            usual_speed,
            power,
        };
        Machine::new(seed, [device, software])
    }

    fn plain(device: Seconds, software: Seconds, usual_speed: f64) -> Self {
        let cost = |growth| Cost { fixed: 1e-4, growth, power: 1.0, start_up: 0.0, usual_speed };
        let costs = [cost(device), Cost { usual_speed: 1.0, ..cost(software) }];
        Machine { is_noisy: false, ..Machine::new(1, costs) }
    }

    /// Runs a job, and returns where, with what it would have taken on each without noise.
    fn run(&mut self, size: f64) -> (usize, Basis, [Seconds; 2]) {
        let candidates = [DEVICE, SOFTWARE].map(|it| Candidate {
            curve: &self.curves[it],
            usual_speed: self.costs[it].usual_speed,
            delay: self.costs[it].start_up,
        });
        let decision = decide(&candidates, size, &self.account);
        let (chosen, cost) = (decision.chosen, self.costs[decision.chosen]);
        let noise = match self.random.u8(..100) {
            _ if !self.is_noisy => 1.0,
            0..3 => between(&mut self.random, 2.0, 10.0),
            _ => between(&mut self.random, 1.0, 1.3),
        };
        let compilation = if self.account.jobs == 0 { 0.8 } else { 0.0 };
        let time = cost.of(size) * noise + compilation;
        self.account.add(decision.basis, size, time + cost.start_up);
        self.curves[chosen].add(Sample { size, time }, self.account.jobs, chosen == DEVICE);
        (chosen, decision.basis, self.costs.map(|it| it.of(size) + it.start_up))
    }

    /// The time of these jobs against the best in hindsight.
    fn ratio(&mut self, jobs: usize, size: impl Fn(&mut Rng) -> f64) -> f64 {
        let (mut taken, mut best) = (0.0, 0.0);
        for _ in 0..jobs {
            let size = size(&mut self.random);
            let (chosen, _, times) = self.run(size);
            (taken, best) = (taken + times[chosen], best + times[0].min(times[1]));
        }
        taken / best
    }
}

fn any_size(random: &mut Rng) -> f64 {
    between(random, 100.0, LARGEST)
}

#[test]
fn over_many_cost_curves_learning_costs_little_against_hindsight() {
    let mut ratios: Vec<_> = (0..400).map(|it| Machine::random(it).ratio(400, any_size)).collect();
    ratios.sort_by(f64::total_cmp);
    let [median, most, worst] = [200, 360, 399].map(|it| ratios[it]);
    // The worst give a slow device its huge first jobs, or have too little work to pay for a trial.
    assert!(median < 1.06 && most < 1.2 && worst < 2.5, "{median} {most} {worst}");
}

#[test]
fn what_was_learned_holds_for_sizes_that_were_never_seen() {
    let ratio = |seed| {
        let mut machine = Machine { is_noisy: false, ..Machine::random(seed) };
        machine.ratio(300, |random| 10f64.powi(random.i32(2..=7)));
        let (mut taken, mut best) = (0.0, 0.0);
        for _ in 0..100 {
            let size = any_size(&mut machine.random);
            // Each on the same history, so that none is a size that an earlier one has taught.
            if let (chosen, Basis::Fastest, times) = machine.clone().run(size) {
                (taken, best) = (taken + times[chosen], best + times[0].min(times[1]));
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
        let places: Vec<_> = (0..16).map(|_| machine.run(LARGEST).0).collect();
        assert_eq!((places[0], &places[3..]), (DEVICE, &[faster; 13][..]));
    }
}

#[test]
fn a_long_job_is_never_a_trial_of_what_may_be_far_slower() {
    let mut machine = Machine::plain(20.0, 600.0, 16.0);
    assert!((0..2000).all(|_| machine.run(LARGEST).0 == DEVICE));

    let mut machine = Machine::plain(6000.0, 400.0, 0.5);
    machine.ratio(20, |_| 100.0);
    assert!((0..2000).all(|_| machine.run(LARGEST).0 == SOFTWARE));

    for seed in 0..200 {
        let mut machine = Machine { is_noisy: false, ..Machine::random(seed) };
        machine.costs.iter_mut().for_each(|cost| cost.growth *= 100.0);
        for _ in 0..200 {
            let size = any_size(&mut machine.random);
            if let (chosen, Basis::Trial(safe), times) = machine.run(size) {
                assert!(
                    times[chosen] <= 2.0 * safe + LARGEST_LOSS,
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
    machine.ratio(4, |_| LARGEST);
    assert_eq!(machine.run(LARGEST).0, SOFTWARE);
    let mut settles = |changed: usize, growth, within| {
        machine.costs[changed].growth = growth;
        machine.ratio(within, |_| LARGEST);
        let ratio = machine.ratio(200, |_| LARGEST);
        assert!(ratio < 1.1, "{ratio} once the cost of {changed} is {growth}");
    };
    settles(DEVICE, 0.05, 300);
    settles(DEVICE, 0.3, 4);
    settles(SOFTWARE, 0.9, 4);
    settles(SOFTWARE, 0.1, 200);
}
