//! Which programs a context is using, and so may be the cause of its fault. It is plain data.

use std::collections::BTreeMap;

use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_worker::protocol::LeaseId;

use crate::cache::Key;

#[derive(Clone, Copy, PartialEq)]
pub struct KnownProgram {
    /// In the kernel cache.
    pub key: Key,
    /// Whether faults are held against it, which a success would clear.
    pub has_faults: bool,
}

#[derive(Default)]
pub struct ProgramsInUse {
    pub loaded: BTreeMap<ResourceId, KnownProgram>,
    building: Vec<Key>,
    /// What each lease has launched. A driver does not say which launch it died of.
    launched: BTreeMap<LeaseId, BTreeMap<ResourceId, KnownProgram>>,
}

impl ProgramsInUse {
    pub fn begin_build(&mut self, key: Key) {
        self.building.push(key);
    }

    pub fn end_build(&mut self, key: Key) {
        if let Some(index) = self.building.iter().position(|&other| other == key) {
            self.building.remove(index);
        }
    }

    pub fn note_launch(&mut self, lease: Option<LeaseId>, id: ResourceId) {
        if let (Some(lease), Some(&program)) = (lease, self.loaded.get(&id)) {
            self.launched.entry(lease).or_default().insert(id, program);
        }
    }

    /// Returns the programs with faults that the lease has launched.
    pub fn end_lease(&mut self, lease: LeaseId) -> Vec<Key> {
        let launched = self.launched.remove(&lease).unwrap_or_default().into_values();
        launched.filter(|program| program.has_faults).map(|program| program.key).collect()
    }

    pub fn suspects(&self) -> Vec<Key> {
        let launched = self.launched.values().flat_map(BTreeMap::values);
        let mut suspects = Vec::new();
        for key in self.building.iter().copied().chain(launched.map(|program| program.key)) {
            if !suspects.contains(&key) {
                suspects.push(key);
            }
        }
        suspects
    }
}
