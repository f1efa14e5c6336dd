//! The settings page: a small web server on the loopback address, on a thread of its own.
//!
//! It uses only what the crate exports, so an application can draw its own page from the same
//! calls. `docs/settings-page.md` describes its routes.

mod guard;
mod routes;
mod trials;
mod view;

use std::net::{Ipv4Addr, TcpListener};
use std::thread::JoinHandle;

use gpuhost_system::fork::ProcessLocal;
use tokio::sync::oneshot;

use self::guard::Guard;
use crate::{Error, Host, Result};

/// A settings page that is being served. Dropping it stops that, and frees the port.
#[must_use = "the page is served only until this is dropped"]
pub struct SettingsPage {
    address: String,
    /// The server runs until the sender is dropped.
    _server: ProcessLocal<Server>,
}

/// The way to stop the server, and its thread.
struct Server(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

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
        let (address, router) = (guard.address(), routes::router(self.clone(), guard));

        // A runtime may not be dropped inside another, so it never belongs to the caller's thread.
        let (stop, stopped) = oneshot::channel();
        let (report, started) = std::sync::mpsc::channel();
        let serve = move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_all().thread_name("gpuhost-page").build();
            let served = runtime.and_then(|runtime| {
                runtime.block_on(async {
                    let listener = tokio::net::TcpListener::from_std(listener)?;
                    tokio::spawn(axum::serve(listener, router).into_future());
                    let _ = (report.send(Ok(())), stopped.await);
                    std::io::Result::Ok(())
                })?;
                // A rescan may be waiting for a hung driver, and nobody should wait for that.
                runtime.shutdown_background();
                Ok(())
            });
            let _ = report.send(served);
        };
        let thread = std::thread::Builder::new().name("gpuhost-page".into()).spawn(serve);
        let server = Server(Some((stop, thread.map_err(failed)?)));
        let page = SettingsPage { address, _server: ProcessLocal::new(server) };
        started.recv().map_err(Error::other)?.map(|()| page).map_err(failed)
    }
}

impl SettingsPage {
    /// The page's URL. It holds the token, so whoever has it can change the settings.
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
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
