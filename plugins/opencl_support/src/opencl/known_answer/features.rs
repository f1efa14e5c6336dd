//! The known answer that looks for flaws. `features.cl` is the device's side of it.
//!
//! The test has five *parts*: barriers, atomics, 64-bit integers, doubles and a long loop. It runs
//! as one work-group, on a buffer that has one *row* of words for each part. The row holds that
//! part's input, and then its result.

use gpuhost_plugin_api::{DeviceInfo, ErrorKind, Flaw, Result};

use super::SCATTER;
use super::tester::{Tester, only_kernel};
use crate::opencl::signature::work_group_limit;

/// The most items in the work-group, which is more than one warp or wavefront of most cards.
const ROW: usize = 64;
const PARTS: usize = 5;

// The row of each part.
const BARRIERS: usize = 0;
const ATOMICS: usize = 1;
const WIDE_INTEGERS: usize = 2;
const DOUBLES: usize = 3;
const LONG_LOOP: usize = 4;

/// How long the long loop is. It must be over 65,535 turns, after which llvmpipe leaves a loop.
const TURNS: u32 = 70_000;

impl Tester {
    /// Runs the test, and returns what the device gets wrong. It fails only if the device is lost.
    ///
    /// A device that cannot build or launch the test has no flaw. It will also refuse an
    /// application's kernel that needs the same features, and a refusal is not a wrong result.
    pub(super) fn flaws(&self, info: &DeviceInfo) -> Result<Vec<Flaw>> {
        let input: Vec<_> = (1..=PARTS * ROW).map(|i| (i as u32).wrapping_mul(SCATTER)).collect();
        match self.run_features(info, &input) {
            Ok((output, items)) => Ok(flaws_in(&input, &output, items, info.fp64)),
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
            Err(error) => {
                tracing::warn!("the wider test cannot run: {error}");
                Ok(Vec::new())
            }
        }
    }

    /// Runs `features.cl` in one work-group. Returns the output, and how many items the group had.
    fn run_features(&self, info: &DeviceInfo, input: &[u32]) -> Result<(Vec<u32>, usize)> {
        let defines = if info.fp64 { "#define HAS_FP64\n" } else { "" };
        let program =
            self.compiler.compile_text(&[defines, include_str!("features.cl")].concat())?;
        let kernel = only_kernel(&program)?;

        let kernel_limit = work_group_limit(kernel, self.compiler.device);
        let axis_limit = info.max_work_item_sizes.first().copied().unwrap_or(1);
        let items = kernel_limit.min(axis_limit).clamp(1, ROW);

        let buffer = self.upload(input)?;
        self.launch(kernel, &[&buffer], TURNS, 0..items, Some(items))?;
        Ok((self.download(&buffer, input.len())?, items))
    }
}

/// Compares each part of the device's `output` with what the CPU computes from `input`, and returns
/// a flaw for each part that differs. `items` is how many work-items the work-group had.
fn flaws_in(input: &[u32], output: &[u32], items: usize, has_fp64: bool) -> Vec<Flaw> {
    let given = |part: usize| &input[part * ROW..][..ROW];
    let got = |part: usize| &output[part * ROW..][..ROW];
    let holds_for_each = |part: usize, expected: &dyn Fn(usize) -> u32| {
        (0..items).all(|item| got(part)[item] == expected(item))
    };
    let mut flaws = Vec::new();

    // Through local memory, each item mixes in the value of the item opposite it: the first with
    // the last, and so on. It then stores the next item's result.
    let exchanged = |item: usize| given(BARRIERS)[item] ^ (given(BARRIERS)[items - 1 - item] >> 1);
    if !holds_for_each(BARRIERS, &|item| exchanged((item + 1) % items)) {
        flaws.push(Flaw::new("it gets barriers and local memory wrong", None));
    }

    // The items add the numbers from 1 to `items` twice: to the row's first word, and to a zero in
    // local memory, which ends up in the second word.
    let sum = (items * (items + 1) / 2) as u32;
    if got(ATOMICS)[..2] != [given(ATOMICS)[0].wrapping_add(sum), sum] {
        flaws.push(Flaw::new("it gets atomic additions wrong", None));
    }

    // A device with OpenCL's embedded profile need not have 64-bit integers. There the kernel skips
    // this part, and leaves the row as it was.
    let has_wide_integers = got(WIDE_INTEGERS) != given(WIDE_INTEGERS);
    let expected_integer = |item: usize| wide_integer(given(WIDE_INTEGERS)[item]);
    if has_wide_integers && !holds_for_each(WIDE_INTEGERS, &expected_integer) {
        flaws.push(Flaw::new("it gets 64-bit integers wrong", None));
    }

    if has_fp64 && !holds_for_each(DOUBLES, &|item| low_bits_of_product(given(DOUBLES)[item])) {
        flaws.push(Flaw::new("it gets double precision wrong", Some("fp64")));
    }

    // The loop stores its result, and how many turns it took. Mesa's llvmpipe leaves a loop early.
    let state = got(LONG_LOOP)[0];
    let turns = got(LONG_LOOP)[1];
    if turns < TURNS {
        flaws.push(Flaw::new(format!("it cuts long loops short, after {turns} turns"), None));
    } else if state != after_the_loop(given(LONG_LOOP)[0]) {
        flaws.push(Flaw::new("it gets a long loop wrong", None));
    }
    flaws
}

/// What the kernel computes from `word` with 64-bit integers.
fn wide_integer(word: u32) -> u32 {
    let wide = u64::from(word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (wide >> 37) as u32 ^ (wide % 1_000_000_007) as u32
}

/// What the kernel computes from `word` with doubles. Single precision would round the product.
fn low_bits_of_product(word: u32) -> u32 {
    (u64::from(word >> 6) * 67_108_859 % (1 << 24)) as u32
}

/// The state that the kernel's long loop ends in.
fn after_the_loop(start: u32) -> u32 {
    let mut state = start;
    for _ in 0..TURNS {
        state = (state ^ (state >> 15)).wrapping_mul(1_664_525).wrapping_add(1);
    }
    state
}
