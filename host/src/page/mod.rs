//! The settings page: a small web server on the loopback address, on a thread of its own.
//!
//! It uses only what the crate exports, so an application can draw its own page from the same
//! calls. `docs/settings-page.md` describes its routes.

mod guard;
mod routes;
mod trials;
mod view;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::mpsc;
use std::thread::JoinHandle;

use axum::Router;
use gpuhost_system::fork::ProcessLocal;
use tokio::sync::oneshot;

use self::guard::Guard;
use crate::{Error, Host, Result};

/// A settings page that is being served. Dropping it stops that, and frees the port.
#[must_use = "the page is served only until this is dropped"]
pub struct SettingsPage {
    address: String,
    /// Dropping this stops the server. A forked child leaves it alone.
    _server: ProcessLocal<Server>,
}

/// The server's thread, which is stopped and joined on drop.
struct Server {
    /// The server runs until this is dropped.
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Host {
    /// Serves this host's settings page on `127.0.0.1`, at `port` or with 0 at any free one.
    ///
    /// It returns at once, needs no async runtime, and keeps the host alive while it is served.
    ///
    /// ```
    /// let host = gpuhost::Host::start("photo-lab")?;
    /// let page = host.serve_settings(0)?;
    /// println!("The settings are at {}", page.address());
    /// # assert!(page.address().starts_with("http://127.0.0.1:"));
    /// # Ok::<(), gpuhost::Error>(())
    /// ```
    pub fn serve_settings(&self, port: u16) -> Result<SettingsPage> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|cause| {
            Error::io(format_args!("listen on port {port}"), cause)
                .with_advice("Choose another port, or none to get any that is free.")
        })?;
        let failed = |cause| Error::io("serve the settings page", cause);
        listener.set_nonblocking(true).map_err(failed)?;
        let guard = Guard::new(listener.local_addr().map_err(failed)?.port())?;
        let address = guard.address();
        let router = routes::router(self.clone(), guard);

        // The server needs a tokio runtime. One runtime may not be dropped inside another, and the
        // caller may be in one. So it is made and dropped on the server's own thread.
        let (stop, stopped) = oneshot::channel();
        let (report_start, started) = mpsc::channel();
        let run_server = move || {
            let result = serve(listener, router, &report_start, stopped);
            // `serve` itself reports a good start. If it failed before that, this reports the
            // error. Only the first report is read.
            let _ = report_start.send(result);
        };
        let thread = std::thread::Builder::new()
            .name("gpuhost-page".into())
            .spawn(run_server)
            .map_err(failed)?;
        let server = Server { stop: Some(stop), thread: Some(thread) };
        let page = SettingsPage { address, _server: ProcessLocal::new(server) };

        // Wait until the server runs, so that a failure to start is returned from here.
        let start_result = started.recv().map_err(Error::other)?;
        start_result.map_err(failed)?;
        Ok(page)
    }
}

/// Runs the server on this thread until the sender of `stopped` is dropped. Once the server has
/// started, it sends `Ok` to `report_start`.
fn serve(
    listener: TcpListener,
    router: Router,
    report_start: &mpsc::Sender<io::Result<()>>,
    stopped: oneshot::Receiver<()>,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("gpuhost-page")
        .build()?;
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::spawn(axum::serve(listener, router).into_future());
        let _ = report_start.send(Ok(()));
        let _ = stopped.await;
        io::Result::Ok(())
    })?;

    // A rescan may be waiting for a hung driver, and dropping the page should not wait for that.
    runtime.shutdown_background();
    Ok(())
}

impl SettingsPage {
    /// The page's URL. It holds the token, so anyone who has the URL can change the settings.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Asks the desktop to show the page in the user's browser. It does not wait, so success does
    /// not prove that there is one: show the [address](Self::address) as well.
    pub fn open_in_browser(&self) -> Result<()> {
        gpuhost_system::process::open_in_browser(&self.address).map_err(|cause| {
            Error::io(gpuhost_system::process::OPENING_A_BROWSER, cause)
                .with_advice("Open the page's address in a browser yourself.")
        })
    }
}

impl std::fmt::Debug for SettingsPage {
    /// Leaves the address out, so that the token reaches no log.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SettingsPage").finish_non_exhaustive()
    }
}

impl Drop for Server {
    /// Tells the server to stop, and waits for its thread, so that the port is free afterwards.
    fn drop(&mut self) {
        drop(self.stop.take());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
