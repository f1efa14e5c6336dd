//! What the server answers: the page's files, and four routes that each make one call of the host.
//!
//! Every path starts with the *token*, a random secret that the [guard](super::guard) has checked
//! by then. A *trial* runs one of a job's samples (a preset of its arguments) on one device, so
//! that the user can compare devices.

use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::{Guard, admit};
use super::trials::{Trial, Trials};
use super::view;
use crate::{Cancel, DeviceId, Error, ErrorKind, Host, Result};

const MAX_BODY_BYTES: usize = 16 << 10;

/// One of the page's files, which are compiled into the library.
struct Asset {
    name: &'static str,
    content_type: &'static str,
    text: &'static str,
}

/// The [`Asset`] for a file in `assets/`, with its media type.
macro_rules! asset {
    ($name:literal, $media_type:literal) => {
        Asset {
            name: $name,
            content_type: concat!($media_type, "; charset=utf-8"),
            text: include_str!(concat!("assets/", $name)),
        }
    };
}

const ASSETS: &[Asset] = &[
    asset!("index.html", "text/html"),
    asset!("page.css", "text/css"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("main.js", "text/javascript"),
    asset!("dom.js", "text/javascript"),
    asset!("store.js", "text/javascript"),
    asset!("words.js", "text/javascript"),
    asset!("widgets.js", "text/javascript"),
    asset!("overview.js", "text/javascript"),
    asset!("devices.js", "text/javascript"),
    asset!("trials.js", "text/javascript"),
    asset!("runs.js", "text/javascript"),
    asset!("timings.js", "text/javascript"),
    asset!("chart.js", "text/javascript"),
    asset!("drivers.js", "text/javascript"),
    asset!("plugins.js", "text/javascript"),
    asset!("upkeep.js", "text/javascript"),
];

/// What every route is given.
type Shared = State<(Host, Trials)>;

/// The page's routes, behind the guard. A path that is no route is taken as one of the page's
/// files.
pub fn router(host: Host, guard: Guard) -> Router {
    // The page's links are relative, so they keep the token only if its address ends in a slash.
    let with_slash = async |uri: Uri| Redirect::temporary(&format!("{}/", uri.path()));
    Router::new()
        .route("/{token}", get(with_slash))
        .route("/{token}/state", get(state))
        .route("/{token}/change", post(change))
        .route("/{token}/try", post(try_sample))
        .route("/{token}/diagnosis", get(diagnosis))
        .fallback(get(asset))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(Arc::new(guard), admit))
        .with_state((host, Trials::default()))
}

/// Serves the file at `/TOKEN/NAME`, or `index.html` if there is no name.
async fn asset(uri: Uri) -> Response {
    let name = match uri.path().splitn(3, '/').nth(2) {
        None | Some("") => "index.html",
        Some(name) => name,
    };
    match ASSETS.iter().find(|asset| asset.name == name) {
        Some(asset) => ([(header::CONTENT_TYPE, asset.content_type)], asset.text).into_response(),
        None => failure(StatusCode::NOT_FOUND, &Error::invalid("there is no such route")),
    }
}

async fn state(State((host, trials)): Shared) -> Response {
    answer(move || Ok(view::state(&host, &trials))).await
}

async fn diagnosis(State((host, _)): Shared) -> Response {
    answer(move || Ok(json!({"text": view::diagnosis(&host)}))).await
}

/// The body of a request to the route `change`.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
enum Change {
    SetAcceleration { enabled: bool },
    SetLearning { enabled: bool },
    ChooseDevice { device: String },
    SetDeviceEnabled { device: String, enabled: bool },
    SetDriverEnabled { driver: String, enabled: bool },
    SetPluginEnabled { plugin: String, enabled: bool },
    SetPluginSetting { plugin: String, name: String, value: Option<String> },
    Rescan,
    ClearKernelCache,
    ForgetTimings,
}

impl Change {
    /// Makes the call of the host that this change stands for.
    fn apply(self, host: &Host) -> Result<()> {
        match self {
            Change::SetAcceleration { enabled } => host.set_acceleration(enabled),
            Change::SetLearning { enabled } => host.set_learning(enabled),
            Change::ChooseDevice { device } if device == "auto" => host.choose_device(None),
            Change::ChooseDevice { device } => {
                host.choose_device(Some(&DeviceId::from(device.as_str())))
            }
            Change::SetDeviceEnabled { device, enabled } => {
                host.set_device_enabled(&device.as_str().into(), enabled)
            }
            Change::SetDriverEnabled { driver, enabled } => {
                host.set_driver_enabled(&driver, enabled).map(drop)
            }
            Change::SetPluginEnabled { plugin, enabled } => {
                host.set_plugin_enabled(&plugin, enabled)
            }
            Change::SetPluginSetting { plugin, name, value } => {
                host.set_plugin_setting(&plugin, &name, value.as_deref())
            }
            Change::Rescan => {
                host.rescan();
                Ok(())
            }
            Change::ClearKernelCache => host.clear_kernel_cache(),
            Change::ForgetTimings => {
                host.forget_timings();
                Ok(())
            }
        }
    }
}

/// Makes a change, and answers with the state after it.
async fn change(
    State((host, trials)): Shared,
    body: Result<Json<Change>, JsonRejection>,
) -> Response {
    let change = match body {
        Ok(Json(change)) => change,
        Err(rejection) => return unreadable_body(&rejection),
    };
    let apply = move || {
        change.apply(&host)?;
        Ok(view::state(&host, &trials))
    };
    answer(apply).await
}

/// Cancels a trial whose answer nobody waits for any more.
struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Runs a trial, and answers with its outcome once it has ended.
async fn try_sample(
    State((host, trials)): Shared,
    body: Result<Json<Trial>, JsonRejection>,
) -> Response {
    let trial = match body {
        Ok(Json(trial)) => trial,
        Err(rejection) => return unreadable_body(&rejection),
    };

    // The server drops this future if the browser closes the connection, which stops the run.
    let cancel = Cancel::default();
    let _cancel_on_drop = CancelOnDrop(cancel.clone());
    let run = move || {
        let outcome = trials.run(&host, trial, &cancel)?;
        Ok(view::outcome(&outcome))
    };
    answer(run).await
}

/// Makes a call of the host, and turns its result into a response. The host's calls block, so each
/// gets a thread, and a slow one holds up no other request.
///
/// A wrong argument gives the status 400, any other error 409, and a panic 500.
async fn answer(call: impl FnOnce() -> Result<Value> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(call).await {
        Ok(Ok(value)) => Json(value).into_response(),
        Ok(Err(error)) if error.kind() == ErrorKind::Invalid => {
            failure(StatusCode::BAD_REQUEST, &error)
        }
        Ok(Err(error)) => failure(StatusCode::CONFLICT, &error),
        Err(panic) => failure(StatusCode::INTERNAL_SERVER_ERROR, &Error::other(panic.to_string())),
    }
}

/// The response to a request whose body cannot be read. axum gives JSON of the wrong shape the
/// status 422. That is changed to 400, which every other wrong argument gets.
fn unreadable_body(rejection: &JsonRejection) -> Response {
    let status = match rejection.status() {
        StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
        status => status,
    };
    failure(status, &Error::invalid(rejection.body_text()))
}

fn failure(status: StatusCode, error: &Error) -> Response {
    (status, Json(json!({"error": error}))).into_response()
}
