//! The command that serves the settings page.

use std::process::ExitCode;

use gpuhost::{Host, Result};
use serde_json::json;

use crate::output::{Output, complain, note};

/// Serves until the process is ended. Each change is saved as it is made, so none is lost by that.
pub fn serve(host: &Host, port: u16, open: bool, out: Output) -> Result<ExitCode> {
    let page = host.serve_settings(port)?;
    out.report(|| json!({"address": page.address()}), || page.address().into())?;
    note("The settings page is at that address. Press Ctrl-C when you are done.");
    if open && let Err(error) = page.open_in_browser() {
        complain("warning", &error);
    }
    loop {
        std::thread::park();
    }
}
