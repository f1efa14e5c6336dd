//! A device as the registry lists it.

use std::cmp::Reverse;
use std::sync::Arc;

use gpuhost_plugin_api::{DeviceId, DeviceInfo, DeviceKind, Error, ErrorKind, Flaw, phrase};

/// Whether a device can be lent, and why not.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum DeviceState {
    /// It passed its check.
    Ready,
    /// It failed its check, or rests after repeated faults.
    Failed(Error),
    /// The settings forbid it.
    Denied(Error),
    /// The settings know it, and no driver lists it.
    Absent(Error),
}

impl DeviceState {
    /// `ready`, `failed`, `denied` or `absent`.
    pub fn word(&self) -> &'static str {
        match self {
            DeviceState::Ready => "ready",
            DeviceState::Failed(_) => "failed",
            DeviceState::Denied(_) => "denied",
            DeviceState::Absent(_) => "absent",
        }
    }

    /// Why it is not ready, with advice.
    pub fn reason(&self) -> Option<&Error> {
        match self {
            DeviceState::Ready => None,
            DeviceState::Failed(reason)
            | DeviceState::Denied(reason)
            | DeviceState::Absent(reason) => Some(reason),
        }
    }

    pub(crate) fn reason_mut(&mut self) -> Option<&mut Error> {
        match self {
            DeviceState::Ready => None,
            DeviceState::Failed(reason)
            | DeviceState::Denied(reason)
            | DeviceState::Absent(reason) => Some(reason),
        }
    }

    /// The state of a device that a driver lists, given the reason why it cannot be used. With no
    /// `failure` it is ready.
    pub(crate) fn after(failure: Option<Error>) -> Self {
        match failure {
            None => DeviceState::Ready,
            Some(denial) if denial.kind() == ErrorKind::Denied => DeviceState::Denied(denial),
            Some(failure) => DeviceState::Failed(failure),
        }
    }
}

/// One entry of the GPU registry.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Device {
    /// Its id.
    pub id: DeviceId,
    /// What its driver says of it. Of an absent device only the name is known.
    pub info: Arc<DeviceInfo>,
    /// The name of its driver, if it has one.
    pub driver: Option<String>,
    /// Whether it can be lent.
    pub state: DeviceState,
    /// Whether the user has it switched on.
    pub enabled: bool,
    /// Whether the next job would get it on an idle machine. True of exactly one device.
    /// [`Status::next_device`](crate::Status::next_device) allows for those that are taken.
    pub selected: bool,
    /// How many leases on it this host may give at once.
    pub slots: u64,
    /// The hardware behind it, which it shares with any other device that has the same card.
    pub(crate) card: super::identity::Card,
}

impl Device {
    /// An enabled device with one slot and no driver, which is a card of its own.
    pub(crate) fn new(id: DeviceId, info: Arc<DeviceInfo>, state: DeviceState) -> Self {
        Device {
            card: vec![id.to_string()],
            id,
            info,
            driver: None,
            state,
            enabled: true,
            selected: false,
            slots: 1,
        }
    }

    /// The entry that stands for software. Counting the cores reads several files, so callers
    /// should keep the result.
    pub(crate) fn software() -> Self {
        let mut info = DeviceInfo::default();
        info.name = "Software".into();
        info.kind = DeviceKind::Software;
        info.fp64 = true;
        info.compute_units =
            std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        Device::new(DeviceId::software(), Arc::new(info), DeviceState::Ready)
    }

    /// Its first [flaw](DeviceInfo::flaws) that any kernel may meet, as an error.
    /// [`run`](crate::Services::run) passes over a device with such a flaw, unless it is named.
    pub fn unavoidable_flaw(&self) -> Option<Error> {
        unavoidable_flaw(&self.info)
    }

    /// Whether it is a GPU or an accelerator that has passed its check.
    pub(crate) fn is_working_gpu(&self) -> bool {
        self.state == DeviceState::Ready
            && !matches!(self.info.kind, DeviceKind::Cpu | DeviceKind::Software)
    }

    /// A key that sorts the best device first: discrete GPUs, integrated GPUs, CPU devices, absent
    /// devices, and then software. Within a class, the higher estimated speed comes first.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let class = match self.info.kind {
            DeviceKind::Cpu => RankClass::Cpu,
            // Only the name of an absent device is known, and not its kind.
            DeviceKind::Unknown => RankClass::Absent,
            DeviceKind::Software => RankClass::Software,
            _ if self.info.integrated => RankClass::Integrated,
            _ => RankClass::Discrete,
        };
        (class, Reverse(self.info.estimated_gflops))
    }
}

/// The classes by which devices are ranked, the best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum RankClass {
    Discrete,
    Integrated,
    Cpu,
    Absent,
    Software,
}

/// The device's first flaw that any kernel may meet, as an error.
///
/// A flaw in one feature, such as fp64, is avoided by using the device without that feature. A flaw
/// that names no feature, such as loops that end early, cannot be avoided.
pub fn unavoidable_flaw(info: &DeviceInfo) -> Option<Error> {
    let flaw = info.flaws.iter().find(|flaw| flaw.feature.is_none())?;
    Some(explain_flaw(info, flaw))
}

/// Words a flaw as an error for people. Its advice says how gpuhost uses the device because of the
/// flaw, and suggests a newer driver.
pub fn explain_flaw(info: &DeviceInfo, flaw: &Flaw) -> Error {
    let consequence = match &flaw.feature {
        Some(feature) => phrase!("fix.used_without", "It is used without {feature}.", feature),
        None => phrase!(
            "fix.used_rarely",
            "Its results may be wrong, so it gets only work that names it or has nowhere else to go."
        ),
    };
    let remedy = phrase!("fix.newer_driver", "A newer driver may mend that.");
    let message = phrase!("device.flaw", "{detail}", detail = flaw.message);
    Error::phrased(ErrorKind::WrongAnswer, message)
        .about(info.label())
        .advised([consequence, remedy])
}
