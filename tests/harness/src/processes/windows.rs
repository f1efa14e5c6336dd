//! Finding, stopping and killing processes on Windows.

#![allow(unsafe_code)]

use windows_sys::Win32::Foundation::{CloseHandle, HANDLE, WAIT_TIMEOUT};
use windows_sys::Win32::System::Diagnostics::ToolHelp::*;
use windows_sys::Win32::System::Threading::*;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> i32;
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// What can be done to a process, by the name of the signal that does it on Linux.
#[derive(Clone, Copy)]
pub enum Signal {
    /// End it, as Task Manager does.
    KILL,
    /// Suspend it.
    STOP,
    /// Resume it.
    CONT,
}

fn with_process<T>(pid: u32, action: impl FnOnce(HANDLE) -> T) -> Option<T> {
    // SAFETY: the handle is closed once, after its use.
    unsafe {
        let process = Some(OpenProcess(PROCESS_ALL_ACCESS, 0, pid)).filter(|it| !it.is_null())?;
        Some(action(process)).inspect(|_| _ = CloseHandle(process))
    }
}

/// Whether a process exists and has not ended.
pub fn is_running(pid: u32) -> bool {
    // SAFETY: the handle is open.
    with_process(pid, |it| unsafe { WaitForSingleObject(it, 0) }) == Some(WAIT_TIMEOUT)
}

/// The living workers of a process.
pub fn workers_of(parent: u32) -> Vec<u32> {
    let mut entry =
        PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    let mut workers = Vec::new();
    // SAFETY: the entry has its size, and the list is closed once.
    unsafe {
        let list = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
        let mut is_found = Process32FirstW(list, &mut entry) != 0;
        while is_found {
            let is_worker =
                String::from_utf16_lossy(&entry.szExeFile).starts_with("gpuhost-worker");
            workers.extend(
                (is_worker && entry.th32ParentProcessID == parent).then_some(entry.th32ProcessID),
            );
            is_found = Process32NextW(list, &mut entry) != 0;
        }
        CloseHandle(list);
    }
    workers.into_iter().filter(|&pid| is_running(pid)).collect()
}

/// Signals a process, unless it has ended.
pub fn signal(pid: u32, signal: Signal) {
    // SAFETY: the handle is open.
    with_process(pid, |process| unsafe {
        match signal {
            Signal::KILL => TerminateProcess(process, 1),
            Signal::STOP => NtSuspendProcess(process),
            Signal::CONT => NtResumeProcess(process),
        }
    });
}
