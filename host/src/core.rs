//! What every thread of a host shares.

use std::sync::Arc;

use crate::bars::Bars;
use crate::cache::{Cache, Section};
use crate::folders::Folders;
use crate::leases::Leases;
use crate::placement::Placement;
use crate::pool::Pool;
use crate::publications::Publications;
use crate::registration::Registration;
use crate::request_queue::RequestQueue;
use crate::runtime::Runtime;
use crate::settings::SettingsFiles;
use crate::state::State;
use crate::workers::{OutputSink, Workers};

/// The parts of one host.
pub struct Core {
    pub runtime: Arc<Runtime>,
    pub folders: Folders,
    pub state: Arc<State>,
    pub publications: Arc<Publications>,
    pub registration: Registration,
    pub leases: Arc<Leases>,
    pub requests: Arc<RequestQueue>,
    pub placement: Placement,
}

/// What a core is made from.
#[derive(Clone)]
pub struct Setup {
    pub application: String,
    pub folders: Folders,
    /// Receives what workers print.
    pub on_output: Option<OutputSink>,
    /// The text of the user's settings, if the application keeps that itself.
    pub own_settings: Option<String>,
    /// Whether drivers run in the application's own process.
    pub in_process: bool,
}

impl Core {
    /// Puts a host together. This starts no plugin: the supervisor does that later.
    ///
    /// `make_state` makes the usual state or, in a forked child, one in which nothing ever starts.
    pub fn new(setup: Setup, make_state: impl FnOnce(Arc<Runtime>) -> State) -> Arc<Self> {
        let Setup { application, folders, on_output, own_settings, in_process } = setup;
        let cache = Cache::new(folders.cache.clone());
        let runtime = Arc::new(Runtime {
            bars: Bars::new(cache.clone(), &application),
            application,
            workers: Workers::new(cache.folder(Section::Programs), on_output),
            history: crate::history::file(cache.clone()),
            cache,
            settings: SettingsFiles::new(&folders, own_settings.as_deref()),
            events: Default::default(),
            in_process,
        });

        let state = Arc::new(make_state(runtime.clone()));
        let publications = Arc::<Publications>::default();
        let pool = Pool::new(folders.leases.clone());
        let leases =
            Arc::new(Leases::new(pool, runtime.clone(), state.clone(), publications.clone()));
        Arc::new(Core {
            requests: RequestQueue::new(leases.clone(), state.clone()),
            placement: Placement::new(runtime.clone(), state.clone(), leases.clone()),
            registration: Registration::default(),
            runtime,
            folders,
            state,
            publications,
            leases,
        })
    }
}
