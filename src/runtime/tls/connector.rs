//! TLS for the command-line tools, which connect as redis-cli does.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslMethod, SslMode, SslStream, SslVerifyMode,
};
use socket2::Socket;

use super::error::{TlsError, explain};
use super::files::{File, Identity};
use super::{blame, forget_errors, trust_directory};

/// redis-cli's flags of the same names.
#[derive(Debug, Clone, Default)]
pub struct ConnectorSettings {
    pub cacert: Option<PathBuf>,
    pub cacertdir: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    /// Without it, the key is in `cert`.
    pub key: Option<PathBuf>,
    pub key_pass: String,
    pub sni: Option<String>,
    pub insecure: bool,
    /// Whether any name will do on loopback. Probes dial it, and no public authority names it.
    pub spares_loopback: bool,
    /// These two are empty for OpenSSL's own lists.
    pub ciphers: String,
    pub ciphersuites: String,
}

#[derive(Clone)]
pub struct Connector {
    context: SslContext,
    sni: Option<String>,
    /// A public authority vouches for anyone, so its word counts only together with a name. One
    /// that the user names is trusted for any name, as by redis-cli.
    checks_name: bool,
    spares_loopback: bool,
}

impl Connector {
    pub fn new(settings: &ConnectorSettings) -> Result<Self, TlsError> {
        let mut builder =
            SslContextBuilder::new(SslMethod::tls_client()).map_err(blame("--tls"))?;
        // A write that would block is repeated from a buffer that may have grown since.
        builder.set_mode(SslMode::ENABLE_PARTIAL_WRITE | SslMode::ACCEPT_MOVING_WRITE_BUFFER);
        builder.set_verify(if settings.insecure {
            SslVerifyMode::NONE
        } else {
            SslVerifyMode::PEER
        });
        if !settings.ciphers.is_empty() {
            builder.set_cipher_list(&settings.ciphers).map_err(blame("--tls-ciphers"))?;
        }
        if !settings.ciphersuites.is_empty() {
            let suites = &settings.ciphersuites;
            builder.set_ciphersuites(suites).map_err(blame("--tls-ciphersuites"))?;
        }
        let checks_name =
            !settings.insecure && settings.cacert.is_none() && settings.cacertdir.is_none();
        let authorities =
            if checks_name { openssl_probe::probe().cert_file } else { settings.cacert.clone() };
        if let Some(file) = File::named("--cacert", &authorities) {
            for authority in file.certificates()? {
                builder.cert_store_mut().add_cert(authority).map_err(blame("--cacert"))?;
            }
        }
        if let Some(dir) = File::named("--cacertdir", &settings.cacertdir) {
            trust_directory(&mut builder, dir)?;
        }
        if let Some(chain) = File::named("--cert", &settings.cert) {
            let key = File::named("--key", &settings.key);
            let key = key.unwrap_or(File { directive: "--key", ..chain });
            Identity::read(chain, key, settings.key_pass.as_bytes())?.give_to(&mut builder)?;
        }
        forget_errors();
        let spares_loopback = settings.spares_loopback && settings.sni.is_none();
        Ok(Self {
            context: builder.build(),
            sni: settings.sni.clone(),
            checks_name,
            spares_loopback,
        })
    }

    /// Does the handshake on a blocking socket. `host` is the name that it was found under.
    pub fn connect(&self, host: &str, socket: Socket) -> io::Result<SslStream<Socket>> {
        let (mut ssl, name) = (Ssl::new(&self.context)?, self.sni.as_deref().unwrap_or(host));
        let is_local = socket.peer_addr()?.as_socket().is_none_or(|peer| peer.ip().is_loopback());
        let checks_name = self.checks_name && !(self.spares_loopback && is_local);
        match name.parse::<IpAddr>() {
            _ if name.is_empty() || name.contains('\0') => {
                return Err(io::Error::other("TLS: the server has no usable name"));
            }
            Ok(ip) if checks_name => ssl.param_mut().set_ip(ip)?,
            Ok(_) => {}
            Err(_) => {
                ssl.set_hostname(name)?;
                if checks_name {
                    ssl.param_mut().set_host(name)?;
                }
            }
        }
        let mut stream = SslStream::new(ssl, socket)?;
        stream.connect().map_err(|error| explain(&error, stream.ssl()))?;
        forget_errors();
        Ok(stream)
    }
}
