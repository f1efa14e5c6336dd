//! A program to run under `gpuhost exec`, where a shell would do on Linux alone.

use std::io::{self, Write};
use std::{env, fs, process};

fn main() -> io::Result<()> {
    let (words, device): (Vec<_>, _) =
        (env::args().skip(1).collect(), env::var("GPUHOST_DEVICE").unwrap_or_default());
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["hold"] => {
            println!("{device}");
            io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
        }
        ["leave"] => process::Command::new(env::current_exe()?).arg("hold").spawn().map(drop),
        ["record"] => fs::File::options()
            .append(true)
            .create(true)
            .open("ran")?
            .write_all((device + "\n").as_bytes()),
        ["exit", code] => {
            println!("{device}");
            process::exit(code.parse().map_err(io::Error::other)?)
        }
        #[cfg(windows)]
        ["interrupt"] => interrupt(),
        _ => Ok(()),
    }
}

/// Presses Ctrl-C in its console, and exits with 4 a moment after it has come.
#[cfg(windows)]
#[allow(unsafe_code)]
fn interrupt() -> io::Result<()> {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use windows_sys::Win32::System::Console::*;

    static HEARD: AtomicU32 = AtomicU32::new(0);
    unsafe extern "system" fn hear(_: u32) -> i32 {
        HEARD.fetch_add(1, SeqCst) as i32 + 1
    }
    // SAFETY: the handler lives as long as the process.
    unsafe {
        SetConsoleCtrlHandler(Some(hear), 1);
        GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0);
    }
    std::thread::sleep(std::time::Duration::from_secs(2));
    process::exit(3 + HEARD.load(SeqCst) as i32)
}
