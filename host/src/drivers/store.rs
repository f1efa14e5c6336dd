//! Which verdicts the cache keeps, who believes them, and for how long.
//!
//! A success holds for all of the user's applications. A failure may be the moment's or the
//! process's fault, so only processes with the same limits and search paths believe it, and
//! it is tried again.

use std::time::SystemTime;

use gpuhost_plugin_api::ErrorKind;
use gpuhost_settings::Settings;

use super::{DriverVerdict, NamedDriver, Retry, files};
use crate::cache::{Cache, Key, SMALL_SECTION, Section};
use crate::history::Fault;
use crate::runtime::Runtime;

/// A verdict and, if it holds a failure, when that is tried again.
pub type Outcome = (DriverVerdict, Option<Retry>);

/// Why a driver is verified.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// The cache has no verdict.
    Unknown,
    /// The driver or its cards have changed under a running host. A failure may be brief.
    Change,
    Rescan,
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
}

/// The cached verdict, if it still holds.
pub fn remembered(cache: &Cache, driver: &NamedDriver, settings: &Settings) -> Option<Outcome> {
    let read = |key| {
        cache.read::<DriverVerdict>(Section::Verdicts, key).filter(|it| it.holds(driver, settings))
    };
    read(driver.key()).map(|success| (success, None)).or_else(|| {
        let key = failure_key(driver, settings);
        let long_ago = || Retry::after(None, SystemTime::UNIX_EPOCH);
        Some((read(key)?, Some(cache.read(Section::Retries, key).unwrap_or_else(long_ago))))
    })
}

/// Verifies a driver. Of processes that start together, one does and the rest read its verdict.
pub fn verified(
    runtime: &Runtime,
    driver: &NamedDriver,
    settings: &Settings,
    occasion: Occasion,
) -> Outcome {
    let (cache, timeout) = (&runtime.cache, settings.verify_timeout);
    let _lock = cache.lock(Section::Verdicts, driver.circumstances, timeout.saturating_mul(2));
    driver.environment.compare();
    let is_believed = |(_, retry): &Outcome| match occasion {
        Occasion::Unknown | Occasion::Change => true,
        Occasion::Rescan => false,
        Occasion::Retry(_) => !retry.is_some_and(|retry| retry.is_due(SystemTime::now())),
    };
    if let Some(outcome) = remembered(cache, driver, settings).filter(is_believed) {
        return outcome;
    }
    let schedule = || {
        let retry = occasion.next_retry();
        cache.write(Section::Retries, failure_key(driver, settings), &retry, SMALL_SECTION);
        retry
    };
    match occasion {
        // A retry counts even if this process ends before it does.
        Occasion::Retry(_) => _ = schedule(),
        // Nobody may believe the old success while the driver may be hanging.
        Occasion::Rescan => cache.remove(Section::Verdicts, driver.key()),
        Occasion::Unknown | Occasion::Change => {}
    }

    let verdict =
        super::verify(&runtime.workers, driver, timeout, |it| driver.denial(settings, Some(it)));
    driver.environment.note_verified(&verdict.inputs);
    let failure_key = failure_key(driver, settings);
    let has = |kinds: &[ErrorKind]| verdict.failures().find(|it| kinds.contains(&it.kind()));
    if let Some(fault) = has(&[ErrorKind::Crashed, ErrorKind::Hung, ErrorKind::WrongAnswer]) {
        let fault = Fault::now(&runtime.application, &driver.driver.name, None, fault);
        runtime.history.update(|history| history.add(fault.clone()));
    }
    if verdict.failures().all(|failure| failure.kind() == ErrorKind::Denied) {
        cache.write(Section::Verdicts, driver.key(), &verdict, SMALL_SECTION);
        cache.remove(Section::Verdicts, failure_key);
        return (verdict, None);
    }
    // A panic in `verify` is the plugin's fault, and says nothing of the driver.
    if verdict.is_transient() || has(&[ErrorKind::Plugin, ErrorKind::Panicked]).is_some() {
        return (verdict, Some(occasion.next_retry()));
    }
    let retry = schedule();
    cache.write(Section::Verdicts, failure_key, &verdict, SMALL_SECTION);
    (verdict, Some(retry))
}

/// Has the next process verify the driver again.
pub fn forget(cache: &Cache, driver: &NamedDriver, settings: &Settings) {
    cache.remove(Section::Verdicts, driver.key());
    cache.remove(Section::Verdicts, failure_key(driver, settings));
}

/// The same for every verdict but those of these drivers.
pub fn forget_others<'a>(
    cache: &Cache,
    drivers: impl Iterator<Item = &'a NamedDriver>,
    settings: &Settings,
) {
    let keys = drivers.flat_map(|driver| [driver.key(), failure_key(driver, settings)]);
    let own: Vec<_> = keys.map(|key| cache.path(Section::Verdicts, key)).collect();
    let others =
        cache.records(Section::Verdicts).into_iter().filter(|(.., path)| !own.contains(path));
    others.for_each(|(.., path)| drop(std::fs::remove_file(path)));
}

fn failure_key(driver: &NamedDriver, settings: &Settings) -> Key {
    let process = (gpuhost_system::identity::limits(), files::search_paths());
    Key::of(&(driver.key(), process, settings.verify_timeout))
}
