//! Who is answered: only a request that has the token, names this server, and comes from no other site.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::{Error, Result};

/// Trusted types make it an error for a script to turn any text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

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

    /// The token is in the path, not in a cookie, which every other port of this machine would get.
    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    fn refusal(&self, request: &Request) -> Option<&'static str> {
        let all = |name| request.headers().get_all(name).iter().map(|it| it.to_str().unwrap_or(""));
        let token = request.uri().path().split('/').nth(1).unwrap_or_default();
        match all(header::HOST).collect::<Vec<_>>()[..] {
            [host] if self.is_own(host) => {
                if all(header::ORIGIN).any(|origin| origin.strip_prefix("http://") != Some(host)) {
                    Some("The settings page takes no requests from other sites.")
                } else if blake3::Hash::from_hex(token).ok() != Some(self.token) {
                    Some(
                        "This address lacks the token of the running settings page. \
                         Open the settings again from the application.",
                    )
                } else {
                    None
                }
            }
            _ => {
                Some("The settings page answers only at 127.0.0.1 and localhost, on its own port.")
            }
        }
    }

    /// Any other name may be another site's, pointed at this machine.
    fn is_own(&self, host: &str) -> bool {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        ["127.0.0.1", "localhost"].contains(&name) && port.parse() == Ok(self.port)
    }
}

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
