//! Asking responders over HTTP. All of it blocks.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use gannet_config::TlsOptions;

use super::answer::{Answer, Question};
use crate::Tls;

/// An answer with its signer's chain has a few kilobytes.
pub(super) const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// Only so many of a certificate's responders are tried.
const MAX_RESPONDERS: usize = 8;

pub(super) enum Failure {
    /// No responder answered.
    Unreachable(String),
    /// One answered with what cannot be believed.
    Invalid(String),
}

/// The first answer that is genuine and current.
pub(super) fn ask(
    question: &Question,
    urls: &[String],
    timeout: Duration,
    is_current: impl Fn(&Answer) -> bool,
) -> Result<Answer, Failure> {
    let request =
        question.encode().map_err(|error| Failure::Invalid(format!("cannot ask about it: {error}")))?;
    let plain = Tls::load(&TlsOptions::default()).map_err(Failure::Unreachable)?;
    let agent = plain.http_agent(timeout);
    let mut failure = Failure::Unreachable("no available ocsp servers: the certificate names none".into());
    for url in urls.iter().take(MAX_RESPONDERS) {
        let fetched = fetch(&agent, url, &request);
        let url = without_credentials(url);
        match fetched.map(|bytes| question.read_answer(bytes)) {
            Ok(Ok(answer)) if is_current(&answer) => return Ok(answer),
            Ok(Ok(_)) => {
                failure = Failure::Invalid(format!("{url:?}: the answer is out of date, or a clock is wrong"))
            }
            Ok(Err(problem)) => failure = Failure::Invalid(format!("{url:?}: {problem}")),
            Err(_) if matches!(failure, Failure::Invalid(_)) => {}
            // Its text repeats the whole URL.
            Err(ureq::Error::BadUri(_)) => failure = Failure::Unreachable(format!("{url:?} is no valid URL")),
            Err(error) => failure = Failure::Unreachable(format!("cannot reach {url:?}: {error}")),
        }
    }
    Err(failure)
}

/// For the log, since a configured URL may hold a password.
fn without_credentials(url: &str) -> String {
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        _ => url.into(),
    }
}

/// Some responders take only POST, and some only GET.
fn fetch(agent: &ureq::Agent, url: &str, request: &[u8]) -> Result<Vec<u8>, ureq::Error> {
    let response = match agent.post(url).content_type("application/ocsp-request").send(request) {
        Err(ureq::Error::StatusCode(_)) => {
            let path =
                BASE64_STANDARD.encode(request).replace('+', "%2B").replace('/', "%2F").replace('=', "%3D");
            agent.get(format!("{}/{path}", url.trim_end_matches('/'))).call()
        }
        response => response,
    };
    response?.into_body().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unreachable(text) | Self::Invalid(text)) = self;
        f.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair};

    use super::*;
    use crate::Certificate;

    #[test]
    fn a_failure_names_the_responder_without_its_password() {
        let own = CertificateParams::default().self_signed(&KeyPair::generate().unwrap()).unwrap();
        let certificate = Certificate::parse(own.der().clone()).unwrap();
        let question = Question { issuer: certificate.clone(), certificate };
        // A space makes it no URL, so nothing is dialled.
        let urls = ["http://user:hunter2@a b/ocsp".to_owned()];
        let failure = ask(&question, &urls, Duration::from_secs(1), |_| true).err().unwrap().to_string();
        assert!(failure.contains("http://a b/ocsp") && !failure.contains("hunter2"), "{failure}");
    }
}
