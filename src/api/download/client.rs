//! HTTP requests, which a caller can interrupt and whose token goes to one server alone.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use ureq::http::{Method, Request, Response, Uri, header};
use ureq::tls::TlsConfig;
use ureq::{Agent, Body, Proxy};

use super::variables;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{interrupt, threads};

const MAX_REDIRECTS: usize = 10;
/// How often an interrupt is looked for while a server is silent.
const POLL: Duration = Duration::from_millis(50);

/// What to ask for.
pub(super) struct Address {
    pub url: String,
    /// It is sent to the scheme, host and port of `url`, and follows no redirect to another.
    pub token: Option<String>,
}

impl Address {
    /// The answer after all redirects.
    pub fn get(&self) -> Result<Response<Body>> {
        self.ask(Method::GET, variables::patience("HF_HUB_DOWNLOAD_TIMEOUT"), |_| false)
    }

    /// The headers of the first answer that is no redirect, or that `suffices`.
    pub fn head(&self, suffices: fn(&Response<Body>) -> bool) -> Result<Response<Body>> {
        self.ask(Method::HEAD, variables::patience("HF_HUB_ETAG_TIMEOUT"), suffices)
    }

    fn ask(
        &self,
        method: Method,
        patience: Duration,
        suffices: fn(&Response<Body>) -> bool,
    ) -> Result<Response<Body>> {
        if variables::is_offline() {
            return Err(failure("HF_HUB_OFFLINE is set"));
        }
        let first = parse(&self.url)?;
        let mut uri = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let token = self.token.as_ref().filter(|_| origin(&uri) == origin(&first));
            let request =
                Request::builder().method(&method).uri(&uri).header(header::ACCEPT_ENCODING, "identity");
            let request = token.into_iter().fold(request, |request, token| {
                request.header(header::AUTHORIZATION, format!("Bearer {token}"))
            });
            let request =
                request.body(()).map_err(|_| failure("the token has characters that cannot be sent"))?;
            let agent = agent(&uri, patience)?;
            let answers = aside(move |answers| drop(answers.send(agent.run(request))))?;
            let answer =
                next(&answers)?.ok_or_else(|| failure("the HTTP client panicked"))?.map_err(explained)?;
            match field(&answer, "location")
                .filter(|_| answer.status().is_redirection() && !suffices(&answer))
            {
                Some(location) => uri = follow(&uri, location)?,
                None => return Ok(answer),
            }
        }
        Err(failure("it is redirected without end"))
    }
}

pub(super) fn field<'a>(answer: &'a Response<Body>, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

pub(super) fn failure(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Io, cause)
}

pub(super) fn refused(answer: &Response<Body>) -> Error {
    failure(format!("the server answers {}", answer.status()))
}

pub(super) fn explained(error: ureq::Error) -> Error {
    failure(match error {
        ureq::Error::Timeout(_) => "the server does not answer in time".into(),
        ureq::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    })
}

fn parse(url: &str) -> Result<Uri> {
    let is_whole = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    url.parse()
        .ok()
        .filter(is_whole)
        .ok_or_else(|| failure("an address must be a URL that starts with https:// or http://"))
}

fn origin(uri: &Uri) -> (&str, String, u16) {
    let scheme = uri.scheme_str().unwrap_or_default();
    let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    (scheme, uri.host().unwrap_or_default().to_ascii_lowercase(), port)
}

/// Where a redirect leads.
fn follow(from: &Uri, location: &str) -> Result<Uri> {
    let (scheme, authority) = (origin(from).0, from.authority().map_or("", |authority| authority.as_str()));
    let has_scheme =
        location.split_once("://").is_some_and(|(start, _)| start.chars().all(char::is_alphabetic));
    let to = parse(&match location.as_bytes() {
        _ if has_scheme => location.into(),
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{authority}{location}"),
        _ => {
            format!("{scheme}://{authority}{}/{location}", from.path().rsplit_once('/').unwrap_or_default().0)
        }
    })?;
    if scheme == "https" && origin(&to).0 != "https" {
        return Err(failure("it is redirected to an address without encryption"));
    }
    Ok(to)
}

fn agent(uri: &Uri, patience: Duration) -> Result<Agent> {
    let (scheme, host, port) = origin(uri);
    // The message leaves its address out, which may have a password.
    let proxy = variables::proxy(scheme, &host, port).map(|proxy| Proxy::new(&proxy)).transpose();
    let proxy = proxy.map_err(|_| failure("the proxy's variable does not hold a URL"))?;
    let is_encrypted =
        scheme == "https" || proxy.as_ref().is_some_and(|proxy| proxy.uri().scheme_str() == Some("https"));
    let config = Agent::config_builder()
        .user_agent(concat!("anywarp/", env!("CARGO_PKG_VERSION")))
        .proxy(proxy)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_resolve(Some(patience))
        .timeout_connect(Some(patience))
        .timeout_per_read(Some(patience))
        .timeout_per_write(Some(patience));
    Ok(if is_encrypted { config.tls_config(tls()?) } else { config }.build().into())
}

/// Graviola is the one maintained cryptography for rustls that needs no C compiler. It panics on a CPU that it does not support.
fn tls() -> Result<TlsConfig> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if graviola::util::is_cpu_supported() {
        let provider = rustls_graviola::default_provider().into();
        let config = TlsConfig::builder().root_certs(ureq::tls::RootCerts::PlatformVerifier);
        return Ok(config.unversioned_rustls_crypto_provider(provider).build());
    }
    Err(failure(
        "anywarp's HTTPS needs an x86-64 CPU with AVX2, ADX and AES, or an ARM one with AES and SHA-2",
    ))
}

/// Does blocking work on a thread of its own, which is left to time out if the caller is interrupted.
pub(super) fn aside<T: Send + 'static>(
    work: impl FnOnce(SyncSender<T>) + Send + 'static,
) -> Result<Receiver<T>> {
    let (sender, receiver) = sync_channel(4);
    threads::start(|thread| thread.name("anywarp download".into()).spawn(move || work(sender)))
        .map(|_| receiver)
}

/// `None` once that thread has ended.
pub(super) fn next<T>(receiver: &Receiver<T>) -> Result<Option<T>> {
    loop {
        interrupt::check()?;
        match receiver.recv_timeout(POLL) {
            Err(RecvTimeoutError::Timeout) => {}
            other => return Ok(other.ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn redirects_lead_where_a_browsers_would_but_stay_encrypted() {
        let from = "https://hub.test:8443/a/b?x=1/2".parse().unwrap();
        for (location, expected) in [
            ("https://cdn.test/c?d=http://e", Some("https://cdn.test/c?d=http://e")),
            ("//cdn.test/c", Some("https://cdn.test/c")),
            ("/c?d=https://e", Some("https://hub.test:8443/c?d=https://e")),
            ("c", Some("https://hub.test:8443/a/c")),
            ("http://hub.test:8443/c", None),
            ("ftp://cdn.test/c", None),
        ] {
            assert_eq!(super::follow(&from, location).ok().map(|to| to.to_string()).as_deref(), expected);
        }
    }
}
