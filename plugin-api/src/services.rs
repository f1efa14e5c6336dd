//! What a host does for its plugins and its application.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::abi::Object;
use crate::backend::{Driver, Verdict};
use crate::checked::CheckRecords;
use crate::compute::Resource;
use crate::interface::Interface;
use crate::placement::Placer;
use crate::task::Scheduler;
use crate::{DeviceId, Error, ErrorKind, Lease, Permit, Request, Result, Wait};

/// Who shares a resource's capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// The threads of this host.
    Host,
    /// Every application of this user that registers the name.
    User,
}

crate::__record!("record"; Scope);

crate::interface! {
    name = "gpuhost.host", revision = 1;
    /// The host as one plugin sees it; [`Services`] explains each method. Any thread, from `init`
    /// until `shutdown`. After that, calls fail.
    #[allow(missing_docs)]
    pub trait HostApi {
        fn setting(&self, key: &str) -> Result<Option<String>>;
        fn publish(&self, name: &str, revision: u32, object: &Object) -> Result<()>;
        fn lookup(&self, name: &str, revision: u32) -> Result<Vec<(String, Object)>>;
        fn register_resource(&self, name: &str, capacity: u64, scope: Scope) -> Result<()>;
        fn take(&self, request: &Request) -> Result<Arc<dyn Resource>>;
        /// `count` is a [`Cards`] as a number. An empty list means that software is chosen.
        fn acquire(&self, request: &Request, count: usize) -> Result<Vec<Lease>>;
        fn register_devices(&self, driver: &Driver, devices: Vec<Verdict>) -> Result<Vec<DeviceId>>;
        fn restore_enabled(&self, devices: Vec<DeviceId>) -> Result<Vec<bool>>;
    }
}

/// How many cards a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cards {
    /// This many.
    Exactly(NonZeroUsize),
    /// Every suitable one.
    All,
}

/// The count in [`HostApi::acquire`] that stands for [`Cards::All`].
const ALL_CARDS: usize = 0;

impl Cards {
    /// The usual request.
    pub const ONE: Self = Cards::Exactly(NonZeroUsize::MIN);

    /// What the number in [`HostApi::acquire`] stands for.
    pub fn from_abi(count: usize) -> Self {
        match NonZeroUsize::new(count) {
            Some(count) => Cards::Exactly(count),
            None => Cards::All,
        }
    }

    /// The number, unless all are wanted.
    pub fn exactly(self) -> Option<usize> {
        match self {
            Cards::Exactly(count) => Some(count.get()),
            Cards::All => None,
        }
    }
}

/// One result of [`Services::lookup`].
#[non_exhaustive]
pub struct Published<I: ?Sized> {
    /// The id of the plugin that published it, or `application`.
    pub publisher: String,
    /// The implementation. It is an error, which names the difference, if the publisher declares
    /// the interface differently.
    pub implementation: Result<Arc<I>>,
}

impl<I: ?Sized> std::fmt::Debug for Published<I> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let refusal = self.implementation.as_ref().err();
        f.debug_tuple("Published").field(&self.publisher).field(&refusal).finish()
    }
}

/// A handle on a running host. Clones are cheap, and none keeps the host alive.
#[derive(Clone)]
pub struct Services {
    pub(crate) api: Arc<dyn HostApi>,
    optional: Arc<OptionalServices>,
}

/// The services that releases after 1.0 have added, and that an older host lacks. A plugin looks
/// each up at its first use.
#[derive(Default)]
struct OptionalServices {
    placer: OnceLock<Option<Arc<dyn Placer>>>,
    scheduler: OnceLock<Option<Arc<dyn Scheduler>>>,
    check_records: OnceLock<Option<Arc<dyn CheckRecords>>>,
}

crate::__crosses_as!([] Services, "Services", |host| host.api, |api| Ok(Services::new(api)));

opaque_debug!(Services);

impl Services {
    #[doc(hidden)]
    pub fn new(api: Arc<dyn HostApi>) -> Self {
        Services { api, optional: Arc::default() }
    }

    /// Makes the application's own handle. The host is in the same library, so its optional
    /// services are filled in now and called directly, where a plugin has to look each one up.
    #[doc(hidden)]
    pub fn direct<H: HostApi + Placer + Scheduler + CheckRecords>(host: Arc<H>) -> Self {
        let optional = OptionalServices {
            placer: OnceLock::from(Some(host.clone() as Arc<dyn Placer>)),
            scheduler: OnceLock::from(Some(host.clone() as Arc<dyn Scheduler>)),
            check_records: OnceLock::from(Some(host.clone() as Arc<dyn CheckRecords>)),
        };
        Services { api: host, optional: Arc::new(optional) }
    }

    /// `None` in a host of release 1.0.
    pub(crate) fn placer(&self) -> Option<&dyn Placer> {
        self.optional.placer.get_or_init(|| self.find_optional()).as_deref()
    }

    /// `None` in a host before release 1.2.
    pub(crate) fn scheduler(&self) -> Option<&dyn Scheduler> {
        self.optional.scheduler.get_or_init(|| self.find_optional()).as_deref()
    }

    /// `None` in a host before release 1.2.
    pub(crate) fn check_records(&self) -> Option<Arc<dyn CheckRecords>> {
        self.optional.check_records.get_or_init(|| self.find_optional()).clone()
    }

    /// Looks up one of the services that the host has gained since release 1.0. The host offers
    /// them as if they were published interfaces. `None` if this host does not have it.
    fn find_optional<I: Interface + ?Sized>(&self) -> Option<Arc<I>> {
        let newest = self.lookup::<I>().ok()?.pop()?;
        newest.implementation.ok()
    }

    /// The value of one of this plugin's settings, else the default that its manifest gives.
    ///
    /// The host restarts a plugin whose settings change, so reading them in `init` is enough.
    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        self.api.setting(key)
    }

    /// Offers an implementation of an [`interface!`](crate::interface!) until this plugin stops.
    ///
    /// Names that start with `gpuhost.` are kept for the host's own services.
    pub fn publish<I: Interface + ?Sized>(&self, implementation: Arc<I>) -> Result<()> {
        self.api.publish(I::NAME, I::REVISION, &Object::new(&implementation))
    }

    /// Every published implementation of an interface, oldest first.
    pub fn lookup<I: Interface + ?Sized>(&self) -> Result<Vec<Published<I>>> {
        let objects = self.api.lookup(I::NAME, I::REVISION)?;
        let published = objects
            .into_iter()
            .map(|(publisher, object)| Published { publisher, implementation: object.cast() });
        Ok(published.collect())
    }

    /// Registers a named semaphore with this many permits, until this plugin stops.
    pub fn register_resource(&self, name: &str, capacity: u64, scope: Scope) -> Result<()> {
        self.api.register_resource(name, capacity, scope)
    }

    /// Takes permits of a registered resource. To take them together with a device, use
    /// [`Request::resource`].
    pub fn take(&self, name: &str, amount: u64, wait: Wait) -> Result<Permit> {
        let request = Request::any().resource(name, amount).wait(wait);
        self.api.take(&request).map(Permit)
    }

    /// Takes a lease on the best free device that can serve the request.
    ///
    /// The error says why there is no such device ([`ErrorKind::NoDevice`] and its like) or that
    /// all are [`ErrorKind::Busy`]. Use [`Services::run`] instead if the work can also be done in
    /// software.
    ///
    /// ```
    /// # use gpuhost_plugin_api::{Request, Result, Services, Wait};
    /// # fn example(host: &Services) -> Result<()> {
    /// match host.lease(Request::any().wait(Wait::Never)) {
    ///     Ok(gpu) => println!("using {}", gpu.device().name),
    ///     Err(error) => println!("no device: {error:#}"),
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn lease(&self, request: Request) -> Result<Lease> {
        self.acquire(&request, Cards::ONE)?.pop().ok_or_else(software_is_chosen)
    }

    /// Takes `count` different cards, all or nothing. To take however many there are, use
    /// [`Services::lease_all`].
    pub fn lease_several(&self, request: Request, count: usize) -> Result<Vec<Lease>> {
        match NonZeroUsize::new(count) {
            Some(count) => self.acquire_at_least_one(&request, Cards::Exactly(count)),
            None => Ok(Vec::new()),
        }
    }

    /// Takes every enabled device that can serve the request, the best first, all or nothing. To
    /// take a fixed number, use [`Services::lease_several`].
    pub fn lease_all(&self, request: Request) -> Result<Vec<Lease>> {
        self.acquire_at_least_one(&request, Cards::All)
    }

    /// Asks the host for leases. An empty list means that software is chosen.
    pub(crate) fn acquire(&self, request: &Request, cards: Cards) -> Result<Vec<Lease>> {
        // The frozen interface takes a plain number, in which zero means all cards.
        let count = cards.exactly().unwrap_or(ALL_CARDS);
        self.api.acquire(&request.with_thread_pool_hint(), count)
    }

    /// As [`Services::acquire`], for a caller that has no software to fall back on. So if software
    /// is chosen, that is an error.
    fn acquire_at_least_one(&self, request: &Request, cards: Cards) -> Result<Vec<Lease>> {
        let leases = self.acquire(request, cards)?;
        if leases.is_empty() {
            return Err(software_is_chosen());
        }
        Ok(leases)
    }
}

/// The error for a caller that needs a lease when the chosen device is software, which has none.
fn software_is_chosen() -> Error {
    Error::new(ErrorKind::NoDevice, "software is the chosen device")
        .with_action(crate::ActionKind::ChooseAutomatically)
}
