//! Which programs a context is using, and so may be the cause of its fault. Those programs are the
//! fault's *suspects*. This is plain data.

use std::collections::BTreeMap;

use gpuhost_plugin_api::backend::ResourceId;
use gpuhost_worker::protocol::LeaseId;

use crate::cache::Key;

#[derive(Clone, Copy, PartialEq)]
pub struct KnownProgram {
    /// The program's key in the kernel cache.
    pub key: Key,
    /// Whether it has been a suspect of earlier faults. A run without a fault clears those.
    pub has_faults: bool,
}

#[derive(Default)]
pub struct ProgramsInUse {
    /// Every program that is on the device.
    pub loaded: BTreeMap<ResourceId, KnownProgram>,
    /// The programs that are being built. One that two threads build is listed twice.
    building: Vec<Key>,
    /// What each lease has launched. A driver does not say which launch made it crash, so all of
    /// these stay suspects until their lease ends.
    launched: BTreeMap<LeaseId, BTreeMap<ResourceId, KnownProgram>>,
}

impl ProgramsInUse {
    pub fn begin_build(&mut self, key: Key) {
        self.building.push(key);
    }

    /// Removes one entry for the program, since another thread may still be building it too.
    pub fn end_build(&mut self, key: Key) {
        if let Some(index) = self.building.iter().position(|&other| other == key) {
            self.building.remove(index);
        }
    }

    /// Makes the program `id` a suspect until `lease` ends. A launch without a lease is not
    /// recorded, since there would be no end at which to forget it.
    pub fn note_launch(&mut self, lease: Option<LeaseId>, id: ResourceId) {
        let Some(lease) = lease else { return };
        let Some(&program) = self.loaded.get(&id) else { return };
        self.launched.entry(lease).or_default().insert(id, program);
    }

    /// Forgets what a lease has launched. Returns those of its programs that were suspects of
    /// earlier faults, so that the caller can clear them if the lease has gone well.
    pub fn end_lease(&mut self, lease: LeaseId) -> Vec<Key> {
        let launched = self.launched.remove(&lease).unwrap_or_default().into_values();
        launched.filter(|program| program.has_faults).map(|program| program.key).collect()
    }

    /// The programs that are being built or that a current lease has launched, each once.
    pub fn suspects(&self) -> Vec<Key> {
        let launched = self.launched.values().flat_map(BTreeMap::values);
        let launched_keys = launched.map(|program| program.key);

        let mut suspects = Vec::new();
        for key in self.building.iter().copied().chain(launched_keys) {
            if !suspects.contains(&key) {
                suspects.push(key);
            }
        }
        suspects
    }
}
