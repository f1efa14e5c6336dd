//! The gate that every call passes: it writes the journal and plays the faults that match.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use gpuhost_simulated_scenario::{Action, EXIT, Fault, LOAD, matches};

use crate::driver::DRIVER;
use crate::objects::Owner;
use crate::{Handle, Outcome, complain, mishaps};

/// Leave to go on with a call, and the ways in which its result must be spoilt.
#[derive(Default)]
pub struct Pass {
    /// What the call is about.
    pub owner: Owner,
    /// Alter the data that is read back.
    pub wrong_numbers: bool,
    /// Keep the command from ever running.
    pub never_complete: bool,
    /// Keep the command from running for this long.
    pub lag: Option<Duration>,
    /// Return this code after doing the work.
    pub error: Option<i32>,
    /// Give a reply of this size.
    pub reply_size: Option<usize>,
}

/// Passes a call on `handle` through the gate.
pub fn pass(call: &str, handle: Handle) -> Outcome<Pass> {
    pass_for(call, Owner::of(handle), None)
}

/// Passes a call about `owner` through the gate, with its info parameter if it has one.
pub fn pass_for(call: &str, owner: Owner, parameter: Option<u32>) -> Outcome<Pass> {
    let recorded = DRIVER.scenario.recorded.iter().any(|pattern| matches(pattern, call));
    if (recorded || call == LOAD)
        && let Err(error) = DRIVER.files.record(call)
    {
        complain(format_args!("cannot write the journal: {error}"));
    }

    let was_reset = owner.context.as_ref().is_some_and(|context| context.reset.load(SeqCst));
    if was_reset
        && (call.starts_with("clEnqueue") || ["clFinish", "clWaitForEvents"].contains(&call))
    {
        return Err(crate::answers::adopted::LOST);
    }

    let mut pass = Pass { owner, ..Pass::default() };
    for (index, fault) in DRIVER.scenario.faults.iter().enumerate() {
        if applies(fault, call, &pass.owner, parameter) && is_due(fault, index) {
            act(fault.action, call, &mut pass)?;
        }
    }
    if DRIVER.intolerant.load(SeqCst) && mishaps::another_driver_is_loaded(DRIVER.files.library()) {
        mishaps::abort();
    }
    Ok(pass)
}

fn applies(fault: &Fault, call: &str, owner: &Owner, parameter: Option<u32>) -> bool {
    fault.calls.iter().any(|pattern| matches(pattern, call))
        && fault.platform.is_none_or(|index| owner.platform.is_some_and(|own| own.index == index))
        && fault.device.is_none_or(|index| owner.devices.iter().any(|own| own.index == index))
        && fault.parameter.is_none_or(|wanted| parameter == Some(wanted))
        && fault.while_exists.as_ref().is_none_or(|file| file.exists())
}

/// Counts a call that the fault applies to, and says whether its turn has come.
fn is_due(fault: &Fault, index: usize) -> bool {
    let nth = DRIVER.matched[index].fetch_add(1, SeqCst) + 1;
    let claim = |limit| {
        DRIVER.files.claim_strike(index, limit).unwrap_or_else(|error| {
            complain(format_args!("cannot count the strikes of a fault: {error}"));
            true
        })
    };
    fault.from_call.is_none_or(|first| nth >= first)
        && fault.until_call.is_none_or(|last| nth <= last)
        && fault.one_in.is_none_or(|odds| scrambled((index, nth)).is_multiple_of(odds))
        && fault.times.is_none_or(claim)
}

/// A number that looks random, and is the same in every run.
fn scrambled(seed: (usize, u64)) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(seed)
}

fn act(action: Action, call: &str, pass: &mut Pass) -> Outcome {
    match action {
        Action::Segfault => mishaps::segfault(),
        Action::Abort => mishaps::abort(),
        Action::Exit(code) => mishaps::exit(code, call == EXIT),
        Action::Hang => mishaps::hang(),
        Action::Delay(time) => thread::sleep(time),
        Action::Lag(time) => pass.lag = Some(time),
        Action::Error(code) => return Err(code),
        Action::FailAfterwards(code) => pass.error = Some(code),
        Action::WrongNumbers => pass.wrong_numbers = true,
        Action::ReplySize(size) => pass.reply_size = Some(size),
        Action::NeverComplete => pass.never_complete = true,
        Action::Print(length) => mishaps::print(length),
        Action::InstallSignalHandlers => mishaps::install_signal_handlers(),
        Action::AbortBesideAnotherDriver => DRIVER.intolerant.store(true, SeqCst),
        Action::Reset => {
            pass.never_complete = true;
            pass.owner.context.iter().for_each(|context| context.reset.store(true, SeqCst));
        }
        Action::LoseDevice => {
            if let Some(context) = &pass.owner.context {
                context.lost.store(true, SeqCst);
            }
        }
    }
    Ok(())
}
