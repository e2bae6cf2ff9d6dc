//! The HTTP client: whom it trusts, which proxy it takes, and how long it waits.

use super::settings::S3Settings;
use crate::error::{Error, Result};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::sync::Arc;
use std::time::Duration;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy, ProxyProtocol};

const LONGEST_DIAL: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// Ends a request that only trickles. A pack needs 5 KiB a second.
const LONGEST_REQUEST: Duration = Duration::from_secs(3600);
const IDLE_CONNECTIONS: usize = 8;

pub fn agent(settings: &S3Settings) -> Result<Agent> {
    #[expect(
        deprecated,
        reason = "ring is the provider that the Kubernetes client already links"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(provider))
        .root_certs(roots(settings.ca_pem.as_deref())?)
        .build();
    let config = Agent::config_builder()
        .tls_config(tls)
        .proxy(settings.proxy.as_deref().map(proxy).transpose()?)
        .http_status_as_error(false)
        // Only the endpoint that the user named is ever dialled.
        .max_redirects(0)
        .user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")))
        .max_idle_connections_per_host(IDLE_CONNECTIONS)
        .timeout_resolve(Some(LONGEST_DIAL))
        .timeout_connect(Some(LONGEST_DIAL))
        .timeout_per_read(Some(LONGEST_SILENCE))
        .timeout_per_write(Some(LONGEST_SILENCE))
        .timeout_global(Some(LONGEST_REQUEST))
        .build();
    Ok(config.new_agent())
}

/// The public authorities are built in, as the image may have no bundle.
fn roots(ca_pem: Option<&str>) -> Result<RootCerts> {
    let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    let mut roots: Vec<_> = public.map(|der| Certificate::from_der(der)).collect();
    if let Some(pem) = ca_pem {
        let private = parse_certificates(pem).ok_or_else(|| {
            Error::Misconfigured(
                "the target's CA is not a valid certificate. Give it in PEM, from its line BEGIN CERTIFICATE on".into(),
            )
        })?;
        roots.extend(
            private
                .iter()
                .map(|der| Certificate::from_der(der).to_owned()),
        );
    }
    Ok(RootCerts::Specific(Arc::new(roots)))
}

fn parse_certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let parsed = CertificateDer::pem_slice_iter(pem.as_bytes());
    let certificates: Vec<_> = parsed.collect::<Result<_, _>>().ok()?;
    let (usable, _) = RootCertStore::empty().add_parsable_certificates(certificates.clone());
    (usable > 0).then_some(certificates)
}

fn proxy(url: &str) -> Result<Proxy> {
    let is_http =
        |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    Proxy::new(url).ok().filter(is_http).ok_or_else(|| {
        Error::Misconfigured(
            "the proxy is not valid. Write it as http://host:port or https://host:port".into(),
        )
    })
}
