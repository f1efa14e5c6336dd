//! The command that serves the settings page.

use std::process::ExitCode;

use gpuhost::{Host, Result};
use serde_json::json;

use crate::output::{Output, complain, note};

/// The port number that asks the system for any free port.
const ANY_PORT: u16 = 0;

/// Serves the settings page, prints its address, and opens it in a browser if that is wanted.
///
/// It goes on until the user ends the process. That loses nothing, since each change is saved as it
/// is made.
pub fn serve(host: &Host, port: Option<u16>, opens_browser: bool, out: Output) -> Result<ExitCode> {
    let page = host.serve_settings(port.unwrap_or(ANY_PORT))?;
    out.report(|| json!({"address": page.address()}), || page.address().into())?;
    note("The settings page is at that address. Press Ctrl-C when you are done.");
    if opens_browser && let Err(error) = page.open_in_browser() {
        complain("warning", &error);
    }

    // The page has a thread of its own, and is served for as long as `page` lives.
    loop {
        std::thread::park();
    }
}
