//! Work whose answer is known, which shows whether a device computes correctly.
//!
//! `arithmetic.cl` is small, and every context runs it as it opens. The wider `features.cl` runs
//! when a driver is verified, and `pixels.cl` when an image format is first used.

mod features;
mod pixels;
mod tester;

use gpuhost_plugin_api::backend::{Findings, Verification};
use gpuhost_plugin_api::{Error, ErrorKind, Result, phrase};

pub use self::tester::Tester;
use super::context::{OpenDevice, Program};
use super::listing::Found;
use crate::machine::Vendor;

const ARITHMETIC: &str = include_str!("arithmetic.cl");
const ITEMS: usize = 256;
/// The launch skips this many items. That tests the driver's offsets, which split launches rely on.
const OFFSET: usize = 32;
const SALT: u32 = 0x5bd1_e995;
/// Multiplying by this turns consecutive numbers into inputs that use all 32 bits.
const SCATTER: u32 = 0x9e37_79b9;

/// Tests a device before any application may use it, and tells `report` what was found.
///
/// A wrong result of `arithmetic.cl` fails the device. Wrong results of `features.cl` are only
/// reported as flaws. Each stage is announced, so that the host can say where a driver has crashed
/// or hung.
pub fn verify_device(found: &Found, report: &Verification) -> Result<()> {
    report.stage("making a context");
    let mut device = OpenDevice::new(found, 1)?;
    let tester = device.tester();

    report.stage("compiling a test kernel");
    let program = tester.compiler.compile_text(ARITHMETIC)?;
    report.stage("running a test kernel");
    tester.check_arithmetic(&program)?;

    report.stage("testing loops, barriers, atomics and wide numbers");
    let mut findings = Findings::default();
    findings.flaws = tester.flaws(&found.info)?;

    // Only NVIDIA has an exclusive mode, in which a card admits one context at a time. OpenCL has
    // no query for it, but it shows as a refusal to make a second context.
    if found.vendor == Some(Vendor::Nvidia) {
        report.stage("making a second context");
        if OpenDevice::new(found, 1).is_err_and(|error| error.kind() == ErrorKind::Busy) {
            report.exclusive();
        }
    }

    // Every new context runs `arithmetic.cl`, and a binary of it would save each a compile. But
    // some drivers crash when they load their own binaries. So the findings are first reported with
    // an empty binary, and marked to stand even if the driver now crashes.
    findings.known_answer = Some(Vec::new());
    findings.survives_a_crash = true;
    report.found(&findings);

    // If the binary does load, these findings replace the first.
    if let Some(binary) = program.binary()
        && tester.load_arithmetic(&binary).is_ok()
    {
        findings.known_answer = Some(binary);
    }
    findings.survives_a_crash = false;
    report.found(&findings);

    report.stage("closing the device");
    Ok(())
}

impl Tester {
    /// Tests a new context by running `arithmetic.cl`. `binary` is that kernel as it was compiled
    /// when the driver was verified. If it is empty, or the driver refuses it, the source is
    /// compiled.
    pub fn check_context(&self, binary: &[u8]) -> Result<()> {
        if !binary.is_empty()
            && let Ok(program) = self.load_arithmetic(binary)
        {
            return self.check_arithmetic(&program);
        }
        let program = self.compiler.compile_text(ARITHMETIC)?;
        self.check_arithmetic(&program)
    }

    fn load_arithmetic(&self, binary: &[u8]) -> Result<Program> {
        self.compiler.load(binary, "", &["known_answer".into()])
    }

    /// Runs `arithmetic.cl`, and fails if any value differs from what the CPU computes.
    fn check_arithmetic(&self, program: &Program) -> Result<()> {
        let input: Vec<_> = (0..ITEMS as u32).map(|i| i.wrapping_mul(SCATTER)).collect();
        let buffer = self.upload(&input)?;
        let kernel = tester::only_kernel(program)?;
        self.launch(kernel, &[&buffer], SALT, OFFSET..ITEMS, None)?;
        let output = self.download(&buffer, ITEMS)?;

        let wrong = (0..ITEMS).filter(|&i| output[i] != expected(i as u32, input[i])).count();
        if wrong > 0 {
            let message = phrase!(
                "device.wrong_answer",
                "it reported success, and got {wrong} of {total} values of a known answer wrong",
                wrong,
                total = ITEMS
            );
            return Err(Error::phrased(ErrorKind::WrongAnswer, message));
        }
        Ok(())
    }
}

/// What `arithmetic.cl` leaves at `index`, where the input was `value`. It is the kernel's formula
/// in integers. The formula means nothing: it only has to be exact.
fn expected(index: u32, value: u32) -> u32 {
    // The launch starts at `OFFSET`, so it must leave the earlier values alone.
    if (index as usize) < OFFSET {
        return value;
    }
    let mixed = (value ^ SALT).wrapping_mul(2_654_435_761);
    let half_square = (mixed & 1023).pow(2) / 2;
    (mixed >> 7) + half_square + index / 4
}
