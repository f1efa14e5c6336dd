//! Which buffer each view is part of.

use std::collections::BTreeMap;

use gpuhost_plugin_api::backend::ResourceId;

/// Maps each view to the whole buffer that it is part of.
///
/// A view has an id of its own, but shares its memory with a buffer. The worker's schedule and the
/// host's ledger therefore both count a use of a view as a use of the whole buffer.
#[derive(Default)]
pub struct Views {
    /// A view of a view maps straight to the buffer, so one look-up is always enough.
    wholes: BTreeMap<ResourceId, ResourceId>,
}

impl Views {
    /// Records that `view` is part of `parent`, which is a buffer or another view.
    pub fn add(&mut self, view: ResourceId, parent: ResourceId) {
        let whole = self.whole(parent);
        self.wholes.insert(view, whole);
    }

    /// The whole buffer if `id` names a view, and otherwise `id` itself.
    pub fn whole(&self, id: ResourceId) -> ResourceId {
        self.wholes.get(&id).copied().unwrap_or(id)
    }

    /// Forgets a view that has been released. Any other id is ignored.
    pub fn remove(&mut self, id: ResourceId) {
        self.wholes.remove(&id);
    }
}
