//! The wider known answer, whose parts each show one flaw. `features.cl` is the device's side.

use gpuhost_plugin_api::{DeviceInfo, ErrorKind, Flaw, Result};

use super::tester::{Tester, only_kernel};
use crate::opencl::signature::work_group_limit;

/// The most items in the work-group, which is more than one warp or wavefront of most cards.
const ROW: usize = 64;
const PARTS: usize = 5;
/// llvmpipe leaves a loop after 65,535 turns.
const TURNS: u32 = 70_000;

impl Tester {
    /// What the device gets wrong. One that cannot build or launch the test shows no flaw: a kernel
    /// that needs the same will be refused too, which is no wrong result.
    pub(super) fn flaws(&self, info: &DeviceInfo) -> Result<Vec<Flaw>> {
        let input: Vec<_> =
            (1..=PARTS * ROW).map(|i| (i as u32).wrapping_mul(0x9e37_79b9)).collect();
        match self.run_features(info, &input) {
            Ok((output, items)) => Ok(flaws_in(&input, &output, items, info.fp64)),
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
            Err(error) => {
                tracing::warn!("the wider test cannot run: {error}");
                Ok(Vec::new())
            }
        }
    }

    /// The result, and how many items the work-group had.
    fn run_features(&self, info: &DeviceInfo, input: &[u32]) -> Result<(Vec<u32>, usize)> {
        let defines = if info.fp64 { "#define HAS_FP64\n" } else { "" };
        let program =
            self.compiler.compile_text(&[defines, include_str!("features.cl")].concat())?;
        let kernel = only_kernel(&program)?;
        let limit = work_group_limit(kernel, self.compiler.device);
        let items = limit.min(info.max_work_item_sizes.first().copied().unwrap_or(1)).clamp(1, ROW);

        let buffer = self.upload(input)?;
        self.launch(kernel, &[&buffer], TURNS, 0..items, Some(items))?;
        Ok((self.download(&buffer, input.len())?, items))
    }
}

fn flaws_in(input: &[u32], output: &[u32], items: usize, has_fp64: bool) -> Vec<Flaw> {
    let given = |part: usize| &input[part * ROW..][..ROW];
    let got = |part: usize| &output[part * ROW..][..ROW];
    let holds_for_each = |part: usize, expected: &dyn Fn(usize) -> u32| {
        (0..items).all(|item| got(part)[item] == expected(item))
    };
    let mut flaws = Vec::new();

    let exchanged = |item: usize| given(0)[item] ^ (given(0)[items - 1 - item] >> 1);
    if !holds_for_each(0, &|item| exchanged((item + 1) % items)) {
        flaws.push(Flaw::new("it gets barriers and local memory wrong", None));
    }

    let sum = (items * (items + 1) / 2) as u32;
    if got(1)[..2] != [given(1)[0].wrapping_add(sum), sum] {
        flaws.push(Flaw::new("it gets atomic additions wrong", None));
    }

    // An embedded profile need not have them, and leaves the row as it was.
    if got(2) != given(2) && !holds_for_each(2, &|item| wide_integer(given(2)[item])) {
        flaws.push(Flaw::new("it gets 64-bit integers wrong", None));
    }

    if has_fp64 && !holds_for_each(3, &|item| low_bits_of_product(given(3)[item])) {
        flaws.push(Flaw::new("it gets double precision wrong", Some("fp64")));
    }

    let (state, turns) = (got(4)[0], got(4)[1]);
    if turns < TURNS {
        flaws.push(Flaw::new(format!("it cuts long loops short, after {turns} turns"), None));
    } else if state != after_the_loop(given(4)[0]) {
        flaws.push(Flaw::new("it gets a long loop wrong", None));
    }
    flaws
}

fn wide_integer(word: u32) -> u32 {
    let wide = u64::from(word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (wide >> 37) as u32 ^ (wide % 1_000_000_007) as u32
}

fn low_bits_of_product(word: u32) -> u32 {
    (u64::from(word >> 6) * 67_108_859 % (1 << 24)) as u32
}

fn after_the_loop(start: u32) -> u32 {
    (0..TURNS)
        .fold(start, |state, _| (state ^ (state >> 15)).wrapping_mul(1_664_525).wrapping_add(1))
}
