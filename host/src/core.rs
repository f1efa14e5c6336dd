//! What every thread of a host shares.

use std::sync::Arc;

use crate::folders::Folders;
use crate::leases::Leases;
use crate::placement::Learner;
use crate::publications::Publications;
use crate::registration::Registration;
use crate::runtime::Runtime;
use crate::state::State;

pub struct Core {
    pub runtime: Arc<Runtime>,
    pub folders: Folders,
    pub state: Arc<State>,
    pub publications: Arc<Publications>,
    pub registration: Registration,
    pub leases: Leases,
    pub learner: Arc<Learner>,
}
