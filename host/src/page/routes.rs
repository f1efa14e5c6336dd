//! What the server answers: the page's files, and four routes that each make one call of the host.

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

const MAX_BODY: usize = 16 << 10;

macro_rules! assets {
    ($($kind:literal: $($name:literal),+;)+) => {
        &[$($(($name, concat!($kind, "; charset=utf-8"), include_str!(concat!("assets/", $name))),)+)+]
    };
}

/// Each file's name, type and text.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "text/html": "index.html";
    "text/css": "page.css";
    "image/svg+xml": "icon.svg";
    "text/javascript": "main.js", "dom.js", "store.js", "words.js", "widgets.js", "overview.js",
        "devices.js", "trials.js", "runs.js", "timings.js", "chart.js", "drivers.js", "plugins.js", "upkeep.js";
};

type Server = State<(Host, Trials)>;

pub fn router(host: Host, guard: Guard) -> Router {
    let with_slash = async |uri: Uri| Redirect::temporary(&format!("{}/", uri.path()));
    Router::new()
        .route("/{token}", get(with_slash))
        .route("/{token}/state", get(state))
        .route("/{token}/change", post(change))
        .route("/{token}/try", post(try_sample))
        .route("/{token}/diagnosis", get(diagnosis))
        .fallback(get(asset))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::from_fn_with_state(Arc::new(guard), admit))
        .with_state((host, Trials::default()))
}

async fn asset(uri: Uri) -> Response {
    let name = uri.path().splitn(3, '/').nth(2).filter(|name| !name.is_empty());
    match ASSETS.iter().find(|asset| asset.0 == name.unwrap_or("index.html")) {
        Some(&(_, kind, text)) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
        None => failure(StatusCode::NOT_FOUND, &Error::invalid("there is no such route")),
    }
}

async fn state(State((host, trials)): Server) -> Response {
    answer(move || Ok(view::state(&host, &trials))).await
}

async fn diagnosis(State((host, _)): Server) -> Response {
    answer(move || Ok(json!({"text": view::diagnosis(&host)}))).await
}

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
    fn apply(self, host: &Host) -> Result<()> {
        match self {
            Change::SetAcceleration { enabled } => host.set_acceleration(enabled),
            Change::SetLearning { enabled } => host.set_learning(enabled),
            Change::ChooseDevice { device } => {
                let id = DeviceId::from(device.as_str());
                host.choose_device(Some(&id).filter(|id| id.as_str() != "auto"))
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

async fn change(
    State((host, trials)): Server,
    body: Result<Json<Change>, JsonRejection>,
) -> Response {
    match body {
        Ok(Json(change)) => {
            answer(move || change.apply(&host).map(|()| view::state(&host, &trials))).await
        }
        Err(rejection) => unreadable(&rejection),
    }
}

/// Ends a sample run whose answer nobody waits for any more.
struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

async fn try_sample(
    State((host, trials)): Server,
    body: Result<Json<Trial>, JsonRejection>,
) -> Response {
    let cancel = Cancel::default();
    let _wanted = CancelOnDrop(cancel.clone());
    match body {
        Ok(Json(trial)) => {
            answer(move || trials.run(&host, trial, &cancel).map(|it| view::outcome(&it))).await
        }
        Err(rejection) => unreadable(&rejection),
    }
}

/// The host's calls block, so each gets a thread, and a slow one holds up no other request.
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

fn unreadable(rejection: &JsonRejection) -> Response {
    let status = match rejection.status() {
        StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
        status => status,
    };
    failure(status, &Error::invalid(rejection.body_text()))
}

fn failure(status: StatusCode, error: &Error) -> Response {
    (status, Json(json!({"error": error}))).into_response()
}
