//! HTTP requests that a caller can interrupt. `ureq` takes any proxy from the environment.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response, header};
use ureq::tls::TlsConfig;
use ureq::{Agent, Body};

use super::variables;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{interrupt, threads};

pub(super) const MAX_REDIRECTS: u32 = 10;
/// How often an interrupt is looked for while a server is silent.
const POLL: Duration = Duration::from_millis(50);

/// What to ask for.
pub(super) struct Address {
    pub url: String,
    pub token: Option<String>,
}

impl Address {
    /// The answer after all redirects, which the token does not follow.
    pub fn get(&self) -> Result<Response<Body>> {
        self.ask(Method::GET, MAX_REDIRECTS, variables::patience("HF_HUB_DOWNLOAD_TIMEOUT"))
    }

    /// The headers of the first answer, which may be a redirect.
    pub fn head(&self) -> Result<Response<Body>> {
        self.ask(Method::HEAD, 0, variables::patience("HF_HUB_ETAG_TIMEOUT"))
    }

    fn ask(&self, method: Method, redirects: u32, patience: Duration) -> Result<Response<Body>> {
        if variables::is_offline() {
            return Err(failure("HF_HUB_OFFLINE is set"));
        }
        let request =
            Request::builder().method(method).uri(&self.url).header(header::ACCEPT_ENCODING, "identity");
        let authorise = |request: ureq::http::request::Builder, token| {
            request.header(header::AUTHORIZATION, format!("Bearer {token}"))
        };
        let request =
            self.token.iter().fold(request, authorise).body(()).map_err(|error| explained(error.into()))?;
        let is_encrypted = request.uri().scheme_str() == Some("https");
        let config = Agent::config_builder()
            .user_agent(concat!("anywarp/", env!("CARGO_PKG_VERSION")))
            .max_redirects(redirects)
            // `SameHost` would send it to another port.
            .redirect_auth_headers(RedirectAuthHeaders::Never)
            .https_only(is_encrypted)
            .http_status_as_error(false)
            .timeout_resolve(Some(patience))
            .timeout_connect(Some(patience))
            .timeout_per_read(Some(patience))
            .timeout_per_write(Some(patience));
        // A mirror without encryption needs none, unless it redirects.
        let tls = tls().or_else(|error| if is_encrypted { Err(error) } else { Ok(TlsConfig::default()) })?;
        let agent = Agent::from(config.tls_config(tls).build());
        let answers = aside(move |answers| drop(answers.send(agent.run(request))))?;
        next(&answers)?.ok_or_else(|| failure("the HTTP client panicked"))?.map_err(explained)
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
        ureq::Error::RequireHttpsOnly(_) => "it is redirected to an address without encryption".into(),
        ureq::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    })
}

/// The system's own.
#[cfg(any(windows, target_vendor = "apple"))]
fn tls() -> Result<TlsConfig> {
    use ureq::tls::{RootCerts, TlsProvider};

    Ok(TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build())
}

/// OpenSSL and rustls's usual cryptography need a C compiler. Graviola does not, but it panics on a CPU that it does not support.
#[cfg(not(any(windows, target_vendor = "apple")))]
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
