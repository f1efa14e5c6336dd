//! Which verdicts the cache keeps, which processes may use them, and for how long.
//!
//! A success holds for all of the user's applications. A failure may be due to the moment or to the
//! process. So only processes with the same limits and search paths use it, and it is retried.
//!
//! An *outcome* is a verdict, together with its *retry*: the time at which a driver that has failed
//! is verified again.

use std::time::SystemTime;

use gpuhost_plugin_api::{DeviceInfo, ErrorKind};
use gpuhost_settings::Settings;

use super::{DriverVerdict, NamedDriver, Retry, files};
use crate::cache::{Cache, Key, SMALL_SECTION, Section};
use crate::history::Fault;
use crate::runtime::Runtime;

/// A verdict, with the time at which its failures expire.
pub struct Outcome {
    pub verdict: DriverVerdict,
    /// When the driver is verified again. `None` if there is no failure that could go away.
    pub retry: Option<Retry>,
}

/// Why a driver is verified.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// The cache has no verdict.
    Unknown,
    /// The driver or its cards have changed under a running host. A failure may be brief.
    Change,
    /// A rescan has been asked for.
    Rescan,
    /// This retry of an earlier failure is due.
    Retry(Retry),
}

impl Occasion {
    /// When a verification that fails now is tried again.
    fn next_retry(self) -> Retry {
        let now = SystemTime::now();
        match self {
            Occasion::Unknown | Occasion::Rescan => Retry::after(None, now),
            Occasion::Change => Retry::soon(now),
            Occasion::Retry(previous) => Retry::after(Some(previous), now),
        }
    }

    /// Whether a cached outcome makes the verification unnecessary.
    fn accepts(self, cached: &Outcome) -> bool {
        match self {
            Occasion::Unknown | Occasion::Change => true,
            Occasion::Rescan => false,
            // Another process may have done this retry already. Then the cache has its success, or
            // a failure whose next retry is not due yet.
            Occasion::Retry(_) => cached.retry.is_none_or(|retry| !retry.is_due(SystemTime::now())),
        }
    }
}

/// The driver's cached outcome, if its verdict still holds. A success and a failure have different
/// keys, and the success is looked for first.
pub fn remembered(cache: &Cache, driver: &NamedDriver, settings: &Settings) -> Option<Outcome> {
    let read_if_it_holds = |key| {
        let verdict: DriverVerdict = cache.read(Section::Verdicts, key)?;
        if verdict.holds(driver, settings) { Some(verdict) } else { None }
    };
    if let Some(success) = read_if_it_holds(driver.key()) {
        return Some(Outcome { verdict: success, retry: None });
    }

    let key = failure_key(driver, settings);
    let failure = read_if_it_holds(key)?;
    // If the record of its retry is lost, the retry is due at once.
    let overdue = Retry::after(None, SystemTime::UNIX_EPOCH);
    let retry = cache.read(Section::Retries, key).unwrap_or(overdue);
    Some(Outcome { verdict: failure, retry: Some(retry) })
}

/// Verifies a driver, and caches the verdict. If several processes start together, one verifies the
/// driver and the others read its verdict.
pub fn verified(
    runtime: &Runtime,
    driver: &NamedDriver,
    settings: &Settings,
    occasion: Occasion,
) -> Outcome {
    let cache = &runtime.cache;
    let timeout = settings.verify_timeout;
    // Wait while another process verifies this driver. It may take one timeout to list the devices,
    // and another to check one.
    let _lock = cache.lock(Section::Verdicts, driver.circumstances, timeout.saturating_mul(2));

    // A verdict from another environment may turn out to hold for this one too.
    driver.environment.learn_which_variables_count();
    if let Some(cached) = remembered(cache, driver, settings)
        && occasion.accepts(&cached)
    {
        return cached;
    }

    match occasion {
        // Set the next retry first. Otherwise, if this process ended during the verification, the
        // retry would still be due, and the next process would repeat it at once.
        Occasion::Retry(_) => {
            schedule_retry(cache, driver, settings, occasion);
        }
        // Remove the old success first. The driver may hang this time, and no other process may
        // rely on that success meanwhile.
        Occasion::Rescan => cache.remove(Section::Verdicts, driver.key()),
        Occasion::Unknown | Occasion::Change => {}
    }

    let denial = |device: &DeviceInfo| driver.denial(settings, Some(device));
    let verdict = super::verify(&runtime.workers, driver, timeout, denial);
    driver.environment.note_verified(&verdict.inputs);
    record_fault(runtime, driver, &verdict);
    save(cache, driver, settings, occasion, verdict)
}

/// Adds the verdict's first crash, hang or wrong answer to the history, if it has one.
fn record_fault(runtime: &Runtime, driver: &NamedDriver, verdict: &DriverVerdict) {
    let first_fault = verdict.failures().find(|failure| {
        matches!(failure.kind(), ErrorKind::Crashed | ErrorKind::Hung | ErrorKind::WrongAnswer)
    });
    if let Some(error) = first_fault {
        let fault = Fault::now(&runtime.application, &driver.driver.name, None, error);
        runtime.history.update(|history| history.add(fault.clone()));
    }
}

/// Caches a new verdict, and returns it with its retry if it has a failure.
///
/// A success is cached for every process, and a failure for processes like this one. A failure that
/// says nothing lasting about the driver is not cached.
fn save(
    cache: &Cache,
    driver: &NamedDriver,
    settings: &Settings,
    occasion: Occasion,
    verdict: DriverVerdict,
) -> Outcome {
    let failure_key = failure_key(driver, settings);

    // A device that the settings deny has not failed.
    let is_success = verdict.failures().all(|failure| failure.kind() == ErrorKind::Denied);
    if is_success {
        cache.write(Section::Verdicts, driver.key(), &verdict, SMALL_SECTION);
        cache.remove(Section::Verdicts, failure_key);
        return Outcome { verdict, retry: None };
    }

    // A failure of the plugin, such as a panic in its `verify`, says nothing about the driver.
    let is_plugin_to_blame = verdict
        .failures()
        .any(|failure| matches!(failure.kind(), ErrorKind::Plugin | ErrorKind::Panicked));
    if is_plugin_to_blame || verdict.is_transient() {
        return Outcome { verdict, retry: Some(occasion.next_retry()) };
    }

    let retry = schedule_retry(cache, driver, settings, occasion);
    cache.write(Section::Verdicts, failure_key, &verdict, SMALL_SECTION);
    Outcome { verdict, retry: Some(retry) }
}

/// Works out the driver's next retry, and caches it for other processes.
fn schedule_retry(
    cache: &Cache,
    driver: &NamedDriver,
    settings: &Settings,
    occasion: Occasion,
) -> Retry {
    let retry = occasion.next_retry();
    cache.write(Section::Retries, failure_key(driver, settings), &retry, SMALL_SECTION);
    retry
}

/// Removes a driver's cached verdicts, so that the next process verifies it again.
pub fn forget(cache: &Cache, driver: &NamedDriver, settings: &Settings) {
    cache.remove(Section::Verdicts, driver.key());
    cache.remove(Section::Verdicts, failure_key(driver, settings));
}

/// Removes every cached verdict except those that this process would use for `drivers`. This ends a
/// rescan: the other verdicts are from before it, and were not renewed.
pub fn forget_others<'a>(
    cache: &Cache,
    drivers: impl Iterator<Item = &'a NamedDriver>,
    settings: &Settings,
) {
    let kept_keys = drivers.flat_map(|driver| [driver.key(), failure_key(driver, settings)]);
    let kept_paths: Vec<_> = kept_keys.map(|key| cache.path(Section::Verdicts, key)).collect();
    for record in cache.records(Section::Verdicts) {
        if !kept_paths.contains(&record.path) {
            let _ = std::fs::remove_file(record.path);
        }
    }
}

/// The key of a verdict with a failure. It includes what could make only this process fail: its
/// resource limits, its search paths and its timeout.
fn failure_key(driver: &NamedDriver, settings: &Settings) -> Key {
    let process = (gpuhost_system::identity::limits(), files::search_paths());
    Key::of(&(driver.key(), process, settings.verify_timeout))
}
