//! Stand-ins for what workers need, on a system where no worker can start.
//!
//! Most types here are enums without variants. No value of them can exist, so their methods can
//! never be called, and `match *self {}` tells the compiler so.

use std::io;
use std::sync::Arc;

use super::unsupported;
use crate::{ChildEvent, Deadline};

pub enum Child {}
pub enum Socket {}
pub enum Handle {}
pub enum Mapping {}

#[derive(Clone, Copy, Debug, Default)]
pub struct ExitStatus;

impl Child {
    pub fn spawn(_: std::process::Command, _name: &str) -> io::Result<(Self, Arc<Socket>)> {
        unsupported()
    }

    pub fn id(&self) -> u32 {
        match *self {}
    }

    pub fn next_event(&mut self) -> ChildEvent {
        match *self {}
    }

    pub fn end(self) -> ExitStatus {
        match self {}
    }
}

impl ExitStatus {
    pub fn is_from_outside(self) -> bool {
        false
    }
}

impl std::fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ended")
    }
}

impl Socket {
    pub fn send(&self, _: &[u8], _: Option<&Handle>, _: &mut Deadline) -> io::Result<()> {
        match *self {}
    }

    pub fn receive(&self, _: &mut [u8], _: &mut Deadline) -> io::Result<Option<Handle>> {
        match *self {}
    }

    pub fn close(&self) {}
}

impl Handle {
    pub fn shared_memory(_len: usize) -> io::Result<Self> {
        unsupported()
    }

    pub fn map(&self) -> io::Result<Mapping> {
        match *self {}
    }

    pub fn path(&self) -> std::path::PathBuf {
        match *self {}
    }
}

#[expect(clippy::len_without_is_empty, reason = "no mapping is empty")]
impl Mapping {
    pub fn as_mut_ptr(&self) -> *mut u8 {
        match *self {}
    }

    pub fn len(&self) -> usize {
        match *self {}
    }
}

pub fn become_child(_name: &std::ffi::CStr) -> io::Result<Arc<Socket>> {
    unsupported()
}

pub fn with_large_stack<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    work()
}

pub mod wake {
    use std::sync::atomic::AtomicU32;

    /// Only contexts sleep on a signal, and there are none here.
    #[derive(Default)]
    pub struct Signal(());

    impl Signal {
        pub fn shared(_number: u64) -> std::io::Result<Self> {
            super::unsupported()
        }

        pub fn wait(&self, _word: &AtomicU32, _expected: u32, _timeout: std::time::Duration) {
            std::thread::yield_now();
        }

        pub fn wake(&self, _word: &AtomicU32, _sleepers: usize) {}
    }

    pub fn sleep_precisely() {}
}
