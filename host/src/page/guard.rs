//! Decides which requests the page answers.
//!
//! Any local user, and any web site that is open in a browser, can send requests to a loopback
//! port. So a request is answered only if it has the token, names this server in its `Host` header,
//! and comes from no other site. The *token* is a random secret in the page's address.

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
    /// A guard for the server on `port`, with a new random token.
    pub fn new(port: u16) -> Result<Self> {
        let mut token = [0; 32];
        getrandom::fill(&mut token).map_err(|cause| Error::io("make a random token", cause))?;
        Ok(Guard { port, token: token.into() })
    }

    /// The page's URL, with the token in its path. The token is not kept in a cookie, because a
    /// browser would send that to every other port of this machine too.
    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    /// Why the request is refused, if it is.
    fn refusal(&self, request: &Request) -> Option<&'static str> {
        let values_of =
            |name| request.headers().get_all(name).iter().map(|value| value.to_str().unwrap_or(""));

        // There must be exactly one `Host` header, and it must name this server.
        let hosts: Vec<_> = values_of(header::HOST).collect();
        let host = match hosts[..] {
            [host] if self.is_own_host(host) => host,
            _ => {
                return Some(
                    "The settings page answers only at 127.0.0.1 and localhost, on its own port.",
                );
            }
        };

        // A browser names the site that makes a request in `Origin`. It must be the page itself.
        if values_of(header::ORIGIN).any(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Some("The settings page takes no requests from other sites.");
        }

        // The token is the path's first segment: `/TOKEN/...`.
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
    /// has pointed that name at this machine (DNS rebinding).
    fn is_own_host(&self, host: &str) -> bool {
        // A header without a port means HTTP's default.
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
