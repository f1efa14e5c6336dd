//! A fault: what goes wrong, at which calls, and under which conditions.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::calls::{EXIT, LOAD, covered_by};

const READ_BACKS: [&str; 2] = ["clEnqueueRead*", "clEnqueueMap*"];
const CL_INVALID_BINARY: i32 = -42;

/// What the driver does when a [`Fault`] strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Writes to a forbidden page, which raises `SIGSEGV`.
    Segfault,
    /// Raises `SIGABRT`.
    Abort,
    /// Exits the process with this code.
    Exit(i32),
    /// Never returns.
    Hang,
    /// Waits this long, then carries on.
    Delay(Duration),
    /// Accepts the command at once, and holds up its queue, and no other, for this long.
    Lag(Duration),
    /// Returns this OpenCL error code without doing the work.
    Error(i32),
    /// Builds the program, so that it has its log, and then returns this OpenCL error code.
    FailAfterwards(i32),
    /// Adds one to every byte that a read or a map for reading delivers, and reports success.
    WrongNumbers,
    /// Cuts or pads the reply of an info query to this many bytes.
    ReplySize(usize),
    /// Loses the context for good: its events end with `CL_OUT_OF_RESOURCES` (-5) and its waits
    /// fail. A new context works.
    LoseDevice,
    /// Resets the GPU as Intel's driver shows it: the command never ends, a poll of its event
    /// reports nothing, and only waits and later commands fail. A new context works.
    Reset,
    /// Accepts the command and never runs it, as with an endless kernel.
    NeverComplete,
    /// Writes this many bytes to standard output, and as many to standard error.
    Print(usize),
    /// Installs handlers that swallow `SIGINT`, `SIGTERM`, `SIGHUP`, `SIGQUIT`, `SIGPIPE`,
    /// `SIGALRM`, `SIGCHLD`, `SIGUSR1` and `SIGUSR2`.
    InstallSignalHandlers,
    /// Aborts, at this call or any later one, once another simulated driver is in the process.
    AbortBesideAnotherDriver,
}

impl Action {
    fn suits(self, call: &str) -> bool {
        match self {
            Self::Error(_) => call != LOAD && call != EXIT,
            Self::FailAfterwards(_) => call == "clBuildProgram",
            Self::WrongNumbers => READ_BACKS.iter().any(|pattern| crate::matches(pattern, call)),
            Self::ReplySize(_) => call.ends_with("Info"),
            Self::NeverComplete | Self::Reset | Self::Lag(_) => call.starts_with("clEnqueue"),
            Self::LoseDevice => {
                call.starts_with("clEnqueue")
                    || ["clFlush", "clFinish", "clWaitForEvents", "clGetEventInfo"].contains(&call)
            }
            _ => true,
        }
    }
}

/// An [`Action`] and when to take it. Every condition that is set must hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// OpenCL names, prefixes such as `clEnqueue*`, [`LOAD`] or [`EXIT`].
    pub calls: Vec<String>,
    /// What happens.
    pub action: Action,
    /// Only for the platform at this index in the scenario.
    pub platform: Option<usize>,
    /// Only for the device at this index in its platform, and for objects made on it.
    pub device: Option<usize>,
    /// Only for info queries of this parameter.
    pub parameter: Option<u32>,
    /// Only while this file exists.
    pub while_exists: Option<PathBuf>,
    /// Only from this matching call of each process on, counting from 1.
    pub from_call: Option<u64>,
    /// Only up to and including this matching call of each process.
    pub until_call: Option<u64>,
    /// Only at about one in this many matching calls, which are the same in every run.
    pub one_in: Option<u64>,
    /// Only this many times, counted across all processes.
    pub times: Option<u64>,
}

impl Fault {
    /// Takes `action` at every `call`: an OpenCL name, or a prefix such as `clEnqueue*`.
    pub fn at(call: impl Into<String>, action: Action) -> Self {
        Self {
            calls: vec![call.into()],
            action,
            platform: None,
            device: None,
            parameter: None,
            while_exists: None,
            from_call: None,
            until_call: None,
            one_in: None,
            times: None,
        }
    }

    /// Takes `action` while the library is being loaded.
    pub fn at_load(action: Action) -> Self {
        Self::at(LOAD, action)
    }

    /// Takes `action` while the process exits.
    pub fn at_exit(action: Action) -> Self {
        Self::at(EXIT, action)
    }

    /// Alters data however it is read back.
    pub fn wrong_numbers() -> Self {
        Self::at(READ_BACKS[0], Action::WrongNumbers).or_at(READ_BACKS[1])
    }

    /// Refuses every program binary with `CL_INVALID_BINARY`.
    pub fn reject_binaries() -> Self {
        Self::at("clCreateProgramWithBinary", Action::Error(CL_INVALID_BINARY))
    }

    /// Crashes on every program binary.
    pub fn crash_on_binaries() -> Self {
        Self::at("clCreateProgramWithBinary", Action::Segfault)
    }

    /// Strikes at `call` as well.
    #[must_use]
    pub fn or_at(mut self, call: impl Into<String>) -> Self {
        self.calls.push(call.into());
        self
    }

    /// Strikes only the platform at `index` in the scenario.
    #[must_use]
    pub fn on_platform(self, index: usize) -> Self {
        Self { platform: Some(index), ..self }
    }

    /// Strikes only the device at `index` in its platform, and objects made on it.
    #[must_use]
    pub fn on_device(self, index: usize) -> Self {
        Self { device: Some(index), ..self }
    }

    /// Strikes only info queries of `parameter`, such as `CL_DEVICE_NAME`.
    #[must_use]
    pub fn on_parameter(self, parameter: u32) -> Self {
        Self { parameter: Some(parameter), ..self }
    }

    /// Strikes only while `file` exists, so that a test can switch the fault in a running process.
    #[must_use]
    pub fn while_exists(self, file: impl Into<PathBuf>) -> Self {
        Self { while_exists: Some(file.into()), ..self }
    }

    /// Strikes from the `nth` matching call of each process on, counting from 1.
    #[must_use]
    pub fn from_call(self, nth: u64) -> Self {
        Self { from_call: Some(nth), ..self }
    }

    /// Strikes only at the `nth` matching call of each process, counting from 1.
    #[must_use]
    pub fn only_call(self, nth: u64) -> Self {
        Self { from_call: Some(nth), until_call: Some(nth), ..self }
    }

    /// Strikes at about one in `calls` matching calls, which are the same in every run.
    #[must_use]
    pub fn one_in(self, calls: u64) -> Self {
        Self { one_in: Some(calls), ..self }
    }

    /// Strikes only the first `count` times, across all processes.
    #[must_use]
    pub fn times(self, count: u64) -> Self {
        Self { times: Some(count), ..self }
    }

    /// A fault that can never strike would let its test pass without proving anything.
    pub(crate) fn check(&self) -> Result<(), String> {
        for pattern in &self.calls {
            if covered_by(pattern).next().is_none() {
                return Err(format!("the simulated driver has no call named {pattern}"));
            }
            if !covered_by(pattern).any(|call| self.action.suits(call)) {
                return Err(format!("{:?} has no effect at {pattern}", self.action));
            }
            if self.parameter.is_some() && !covered_by(pattern).any(|call| call.ends_with("Info")) {
                return Err(format!("{pattern} takes no info parameter"));
            }
            let narrowed = self.platform.is_some() || self.device.is_some();
            if narrowed && [LOAD, EXIT, "clGetPlatformIDs"].contains(&pattern.as_str()) {
                return Err(format!("{pattern} concerns no one platform or device"));
            }
        }
        Ok(())
    }
}
