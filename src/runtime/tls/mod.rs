//! TLS, through rustls. This file turns the directives into what new connections start from.

mod certificate;
mod ciphers;
mod files;
mod layer;
mod session;
mod tickets;
mod trust;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::{Resumption, UnbufferedClientConnection};
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::crypto::{CryptoProvider, SupportedKxGroup, ring};
use rustls::pki_types::ServerName;
use rustls::server::{NoServerSessionStorage, UnbufferedServerConnection};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite};

pub(super) use self::layer::Layer;
pub(super) use self::session::Session;
use self::tickets::Tickets;
use self::trust::Trust;
use crate::control::Config;
use crate::control::config::{ClientCertificates, TlsSettings};

/// How long a handshake may take.
pub(super) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// The directive at fault, and the cause.
pub(super) type Refusal = (&'static str, String);

/// Never changed, only replaced, so a reload leaves open connections alone.
pub(super) struct Context {
    server: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
}

impl Context {
    /// `None` if nothing uses TLS.
    pub fn of(config: &Config) -> Result<Option<Arc<Self>>, Refusal> {
        config.uses_tls().then(|| Self::load(&config.tls).map(Arc::new)).transpose()
    }

    fn load(settings: &TlsSettings) -> Result<Self, Refusal> {
        let (versions, cipher_suites) = ciphers::choose(settings)?;
        // A rustls server picks P-384 whenever it may, which costs nearly every client another
        // round trip and slow arithmetic. A client must still offer it, for servers with such a key.
        let client_provider = provider(&cipher_suites, &[X25519, SECP256R1, SECP384R1]);
        let provider = provider(&cipher_suites, &[X25519, SECP256R1]);
        let own = identity(
            ("tls-cert-file", &settings.cert_file),
            ("tls-key-file", &settings.key_file),
            &settings.key_file_pass,
        )?;
        let as_client = match (&settings.client_cert_file, &settings.client_key_file) {
            (None, None) => Arc::clone(&own),
            (certificate, key) => identity(
                ("tls-client-cert-file", certificate),
                ("tls-client-key-file", key),
                &settings.client_key_file_pass,
            )?,
        };
        let trust = Arc::new(Trust::load(settings, &provider)?);

        let unusable = |error: rustls::Error| ("tls-protocols", error.to_string());
        let server = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&versions)
            .map_err(unusable)?;
        let mut server = match settings.auth_clients {
            ClientCertificates::Unasked => server.with_no_client_auth(),
            _ => server.with_client_cert_verifier(trust.clone()),
        }
        .with_cert_resolver(own);
        server.ignore_client_order = settings.prefer_server_ciphers;
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        if settings.session_caching && settings.session_cache_timeout > 0 {
            let tickets = Tickets::new(settings.session_cache_timeout);
            server.ticketer =
                Arc::new(tickets.map_err(|error| ("tls-session-caching", error.to_string()))?);
            server.send_tls13_tickets = 1;
        }

        let mut client = ClientConfig::builder_with_provider(client_provider)
            .with_protocol_versions(&versions)
            .map_err(unusable)?
            .dangerous()
            .with_custom_certificate_verifier(trust)
            .with_client_cert_resolver(as_client);
        client.resumption = Resumption::disabled();
        Ok(Self { server: server.into(), client: client.into() })
    }

    pub fn accept(&self) -> io::Result<Session> {
        let connection = UnbufferedServerConnection::new(Arc::clone(&self.server));
        connection.map(Session::from).map_err(io::Error::other)
    }

    /// `host` is only announced, for the sake of proxies. See [`Trust`].
    pub fn connect(&self, host: &str) -> io::Result<Session> {
        // An address is not announced at all.
        let unnamed = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
        let name = ServerName::try_from(host.to_owned()).unwrap_or(unnamed);
        let connection = UnbufferedClientConnection::new(Arc::clone(&self.client), name);
        connection.map(Session::from).map_err(io::Error::other)
    }
}

#[expect(deprecated, reason = "the provider with post-quantum key exchange is a far larger build")]
fn provider(
    suites: &[SupportedCipherSuite],
    groups: &[&'static dyn SupportedKxGroup],
) -> Arc<CryptoProvider> {
    let (cipher_suites, kx_groups) = (suites.into(), groups.into());
    Arc::new(CryptoProvider { cipher_suites, kx_groups, ..ring::default_provider() })
}

/// Each of the two is a directive and its value.
fn identity(
    certificate: (&'static str, &Option<PathBuf>),
    key: (&'static str, &Option<PathBuf>),
    password: &[u8],
) -> Result<Arc<SingleCertAndKey>, Refusal> {
    let [certificate, key] = [certificate, key].map(|(directive, path)| match path {
        Some(path) => Ok((directive, path.as_path())),
        None => Err((directive, "it is not set; TLS needs a certificate and its key".to_owned())),
    });
    Ok(Arc::new(files::identity(certificate?, key?, password)?.into()))
}
