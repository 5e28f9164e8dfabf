//! TLS, through OpenSSL. This file turns the directives into what new connections start from.
//!
//! OpenSSL is set up as Redis sets it up, so the same peers get in and the same ones stay out.

mod bindings;
mod connector;
mod error;
mod files;
mod layer;
mod session;

use std::ffi::CString;
use std::io;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use openssl::error::ErrorStack;
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions, SslSessionCacheMode,
    SslVerifyMode,
};
use openssl::x509::X509;

pub use self::connector::{Connector, ConnectorSettings};
use self::error::Problem;
pub(super) use self::error::TlsError;
use self::files::{File, Identity};
pub(super) use self::layer::Layer;
pub(super) use self::session::Session;
use crate::control::Config;
use crate::control::config::{ClientCertificates, TlsSettings};

/// How long a handshake may take.
pub(super) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// Each name of `tls-protocols`, with the option that rules it out.
const PROTOCOLS: [(&str, SslOptions); 4] = [
    ("TLSv1", SslOptions::NO_TLSV1),
    ("TLSv1.1", SslOptions::NO_TLSV1_1),
    ("TLSv1.2", SslOptions::NO_TLSV1_2),
    ("TLSv1.3", SslOptions::NO_TLSV1_3),
];

/// Never changed, only replaced, so a reload leaves open connections alone.
pub(super) struct Context {
    server: SslContext,
    /// The bus has no password, so it needs a certificate whatever `tls-auth-clients` says. With a
    /// context of its own, it cannot resume a client's session either.
    bus: SslContext,
    client: SslContext,
}

/// Who may connect to a listener.
#[derive(Debug, Clone, Copy)]
pub(super) enum Peers {
    Clients,
    ClusterNodes,
}

impl Context {
    /// `None` if nothing uses TLS.
    pub fn of(config: &Config) -> Result<Option<Arc<Self>>, TlsError> {
        let loaded = config.uses_tls().then(|| Self::load(&config.tls).map(Arc::new));
        forget_errors();
        loaded.transpose()
    }

    fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        let required =
            |directive, path| File::named(directive, path).ok_or(Problem::NoIdentity.of(directive));
        let own = Identity::read(
            required("tls-cert-file", &settings.cert_file)?,
            required("tls-key-file", &settings.key_file)?,
            &settings.key_file_pass,
        )?;
        let as_client = client_identity(settings)?;
        let authorities = authorities(settings)?;

        let server = |certificates| {
            let mut server = builder(SslMethod::tls_server(), settings, &authorities)?;
            own.give_to(&mut server)?;
            set_up_server(&mut server, settings, certificates).map(|()| server.build())
        };
        let (server, bus) = (server(settings.auth_clients)?, server(ClientCertificates::Required)?);
        let mut client = builder(SslMethod::tls_client(), settings, &authorities)?;
        as_client.as_ref().unwrap_or(&own).give_to(&mut client)?;
        client.set_verify(SslVerifyMode::PEER);
        Ok(Self { server, bus, client: client.build() })
    }

    pub fn accept(&self, peers: Peers) -> io::Result<Session> {
        let mut ssl = Ssl::new(match peers {
            Peers::Clients => &self.server,
            Peers::ClusterNodes => &self.bus,
        })?;
        ssl.set_accept_state();
        Session::new(ssl)
    }

    /// `host` is announced, for the sake of proxies. As in Redis, no certificate has to name it.
    pub fn connect(&self, host: &str) -> io::Result<Session> {
        let mut ssl = Ssl::new(&self.client)?;
        ssl.set_connect_state();
        if host.parse::<IpAddr>().is_err() && !host.is_empty() && !host.contains('\0') {
            ssl.set_hostname(host)?;
        }
        let mut session = Session::new(ssl)?;
        // This writes out the hello.
        session.receive(&[], |_| {})?;
        Ok(session)
    }
}

fn client_identity(settings: &TlsSettings) -> Result<Option<Identity<'_>>, TlsError> {
    let chain = File::named("tls-client-cert-file", &settings.client_cert_file);
    let password = &settings.client_key_file_pass;
    match (chain, File::named("tls-client-key-file", &settings.client_key_file)) {
        (Some(chain), Some(key)) => Identity::read(chain, key, password).map(Some),
        (None, None) => Ok(None),
        _ => {
            log::warn!("tls-client-cert-file and tls-client-key-file have effect only together");
            Ok(None)
        }
    }
}

/// The certificates in `tls-ca-cert-file`. OpenSSL looks in `tls-ca-cert-dir` when it needs one.
fn authorities(settings: &TlsSettings) -> Result<Vec<X509>, TlsError> {
    let checks_peers = settings.auth_clients != ClientCertificates::Unasked || settings.dials();
    match File::named("tls-ca-cert-file", &settings.ca_cert_file) {
        Some(file) => file.certificates(),
        None if checks_peers && settings.ca_cert_dir.is_none() => {
            Err(Problem::NoAuthorities.of("tls-ca-cert-file"))
        }
        None => Ok(Vec::new()),
    }
}

/// A builder with the settings that servers and clients share.
fn builder(
    method: SslMethod,
    settings: &TlsSettings,
    authorities: &[X509],
) -> Result<SslContextBuilder, TlsError> {
    let mut builder = SslContextBuilder::new(method).map_err(blame("tls-port"))?;
    builder.set_options(unwanted_protocols(&settings.protocols)? | SslOptions::NO_RENEGOTIATION);
    builder.set_mode(SslMode::RELEASE_BUFFERS);
    if let Some(list) = list("tls-ciphers", &settings.ciphers)? {
        builder.set_cipher_list(list).map_err(blame("tls-ciphers"))?;
    }
    if let Some(list) = list("tls-ciphersuites", &settings.ciphersuites)? {
        builder.set_ciphersuites(list).map_err(blame("tls-ciphersuites"))?;
    }
    for authority in authorities {
        builder.cert_store_mut().add_cert(authority.clone()).map_err(blame("tls-ca-cert-file"))?;
    }
    if let Some(dir) = File::named("tls-ca-cert-dir", &settings.ca_cert_dir) {
        trust_directory(&mut builder, dir)?;
    }
    Ok(builder)
}

fn trust_directory(builder: &mut SslContextBuilder, dir: File) -> Result<(), TlsError> {
    // OpenSSL would only find out in each handshake.
    dir.path.read_dir().map_err(|error| dir.refuse(error))?;
    let path = CString::new(dir.path.as_os_str().as_bytes());
    let path = path.map_err(|error| dir.refuse(io::Error::other(error)))?;
    bindings::trust_directory(builder, &path).map_err(|errors| dir.refuse(errors))
}

fn set_up_server(
    server: &mut SslContextBuilder,
    settings: &TlsSettings,
    certificates: ClientCertificates,
) -> Result<(), TlsError> {
    server.set_verify(match certificates {
        ClientCertificates::Unasked => SslVerifyMode::NONE,
        ClientCertificates::Optional => SslVerifyMode::PEER,
        ClientCertificates::Required => SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
    });
    if settings.prefer_server_ciphers {
        server.set_options(SslOptions::CIPHER_SERVER_PREFERENCE);
    }
    match File::named("tls-dh-params-file", &settings.dh_params_file) {
        Some(file) => bindings::set_dh_parameters(server, file.text()?.as_bytes())
            .map_err(|errors| file.refuse(Problem::NoDhParameters(errors)))?,
        None => bindings::choose_dh_parameters(server),
    }
    if settings.session_caching {
        server.set_session_cache_size(settings.session_cache_size);
        bindings::set_session_timeout(server, settings.session_cache_timeout);
    } else {
        server.set_session_cache_mode(SslSessionCacheMode::OFF);
        server.set_options(SslOptions::NO_TICKET);
    }
    // Each ticket costs a copy of the client's certificate, and resuming with it gives another.
    server
        .set_num_tickets(settings.session_caching.into())
        .and_then(|()| server.set_session_id_context(b"slotwise"))
        .map_err(blame("tls-session-caching"))
}

fn unwanted_protocols(names: &[u8]) -> Result<SslOptions, TlsError> {
    let names = list("tls-protocols", names)?.unwrap_or("TLSv1.2 TLSv1.3");
    let all = PROTOCOLS.into_iter().map(|(_, option)| option).collect();
    names.split_whitespace().try_fold(all, |unwanted: SslOptions, name| {
        match PROTOCOLS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((_, option)) => Ok(unwanted - option),
            None => Err(Problem::UnknownProtocol(name.into()).of("tls-protocols")),
        }
    })
}

/// `None` if the value is blank.
fn list<'a>(directive: &'static str, value: &'a [u8]) -> Result<Option<&'a str>, TlsError> {
    let text = str::from_utf8(value).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or(Problem::NotText.of(directive))?.trim();
    Ok((!text.is_empty()).then_some(text))
}

fn blame(directive: &'static str) -> impl Fn(ErrorStack) -> TlsError {
    move |errors| Problem::OpenSsl(errors).of(directive)
}

/// A call that succeeds may leave errors in the thread's queue, where they would make the next
/// connection that waits for input seem to have failed.
fn forget_errors() {
    drop(ErrorStack::get());
}
