//! Decides which requests the page answers.
//!
//! Any local user, and any web site that is open in a browser, can send requests to a loopback
//! port. So a request is answered only if it has the token, names this server as its host, and
//! comes from no other site.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::{Error, Result};

/// The content security policy, under which the page loads nothing from elsewhere.
/// Trusted types make it an error for a script to turn any text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// The headers of every response.
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// What a request must match to be answered.
pub struct Guard {
    port: u16,
    /// Random bytes. As a `Hash` they are compared in constant time.
    token: blake3::Hash,
}

impl Guard {
    pub fn new(port: u16) -> Result<Self> {
        let mut token = [0; 32];
        getrandom::fill(&mut token).map_err(|cause| Error::io("make a random token", cause))?;
        Ok(Guard { port, token: token.into() })
    }

    /// The page's URL. A browser would send a cookie to every other port of this machine too, so
    /// the token is in the path instead.
    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    /// Why the request is refused, if it is.
    fn refusal(&self, request: &Request) -> Option<&'static str> {
        let values_of =
            |name| request.headers().get_all(name).iter().map(|value| value.to_str().unwrap_or(""));

        let hosts: Vec<_> = values_of(header::HOST).collect();
        let host = match hosts[..] {
            [host] if self.is_own_host(host) => host,
            _ => {
                return Some(
                    "The settings page answers only at 127.0.0.1 and localhost, on its own port.",
                );
            }
        };

        if values_of(header::ORIGIN).any(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Some("The settings page takes no requests from other sites.");
        }

        let token = request.uri().path().split('/').nth(1).unwrap_or_default();
        if blake3::Hash::from_hex(token).ok() != Some(self.token) {
            return Some(
                "This address lacks the token of the running settings page. \
                 Open the settings again from the application.",
            );
        }
        None
    }

    /// Whether a `Host` header names this server. Any other name may belong to another site, which
    /// has pointed it at this machine.
    fn is_own_host(&self, host: &str) -> bool {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        ["127.0.0.1", "localhost"].contains(&name) && port.parse() == Ok(self.port)
    }
}

/// The middleware that passes a request on or refuses it, and adds [`HEADERS`] to either response.
pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.refusal(&request) {
        Some(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
