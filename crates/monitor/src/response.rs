//! HTTP responses, and which sites may read them.

use hyper::StatusCode;
use hyper::header::{
    ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName,
    HeaderValue, X_CONTENT_TYPE_OPTIONS,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::query::Refusal;

/// The console's own files and data, and nothing else.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub(crate) type Response = hyper::Response<String>;

fn with_headers<const N: usize>(
    status: StatusCode,
    headers: [(HeaderName, &'static str); N],
    body: String,
) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// As with nats-server's routes, any site's script may read it.
pub(crate) fn public(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    with_headers(status, headers, body)
}

/// No other site's script may read it.
pub(crate) fn private(content_type: &'static str, body: String) -> Response {
    let headers = [
        (CONTENT_TYPE, content_type),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, POLICY),
    ];
    with_headers(StatusCode::OK, headers, body)
}

pub(crate) fn json(status: StatusCode, body: String) -> Response {
    public(status, "application/json", body)
}

pub(crate) fn refusal(Refusal { status, description }: Refusal) -> Response {
    public(status, "text/plain; charset=utf-8", description)
}

/// A path for a page's links. Encoded, it cannot end the attribute that it stands in.
pub(crate) fn link_to(segments: &[&str]) -> String {
    segments.iter().map(|part| format!("/{}", utf8_percent_encode(part, NON_ALPHANUMERIC))).collect()
}
