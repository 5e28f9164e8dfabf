//! The values of the directives on TLS. What the files and lists in them mean is up to `runtime`.

use std::path::PathBuf;

use super::{ClientCertificates, Config, UserField};

/// A field has the name of its directive, less `tls-`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsSettings {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub key_file_pass: Vec<u8>,
    pub client_cert_file: Option<PathBuf>,
    pub client_key_file: Option<PathBuf>,
    pub client_key_file_pass: Vec<u8>,
    pub ca_cert_file: Option<PathBuf>,
    pub ca_cert_dir: Option<PathBuf>,
    pub dh_params_file: Option<PathBuf>,
    pub auth_clients: ClientCertificates,
    pub auth_clients_user: UserField,
    pub replication: bool,
    pub cluster: bool,
    pub protocols: Vec<u8>,
    pub ciphers: Vec<u8>,
    pub ciphersuites: Vec<u8>,
    pub prefer_server_ciphers: bool,
    pub session_caching: bool,
    /// Zero for no limit.
    pub session_cache_size: i32,
    /// In seconds.
    pub session_cache_timeout: u32,
    /// How often `CONFIG SET` has named a file. It is read again even if its path is the same.
    pub reloads: u64,
}

impl Default for TlsSettings {
    fn default() -> Self {
        Self {
            cert_file: None,
            key_file: None,
            key_file_pass: Vec::new(),
            client_cert_file: None,
            client_key_file: None,
            client_key_file_pass: Vec::new(),
            ca_cert_file: None,
            ca_cert_dir: None,
            dh_params_file: None,
            auth_clients: ClientCertificates::Required,
            auth_clients_user: UserField::Off,
            replication: false,
            cluster: false,
            protocols: Vec::new(),
            ciphers: Vec::new(),
            ciphersuites: Vec::new(),
            prefer_server_ciphers: false,
            session_caching: true,
            session_cache_size: 20 * 1024,
            session_cache_timeout: 300,
            reloads: 0,
        }
    }
}

impl TlsSettings {
    /// Whether connections to other servers may use it.
    pub fn dials(&self) -> bool {
        self.replication || self.cluster
    }
}

impl Config {
    pub fn uses_tls(&self) -> bool {
        self.tls_port != 0 || self.tls.dials()
    }

    /// The port for a peer that does or does not use TLS.
    pub fn port_for(&self, uses_tls: bool) -> u16 {
        if uses_tls && self.tls_port != 0 { self.tls_port } else { self.port }
    }

    /// The port that `INFO` shows.
    pub fn main_port(&self) -> u16 {
        self.port_for(self.port == 0)
    }

    /// Notes that `CONFIG SET` has given this directive a value.
    pub(super) fn note_tls_reload(&mut self, name: &str) {
        let names_file = name.starts_with("tls-") && name.ends_with("-file");
        self.tls.reloads += u64::from(self.uses_tls() && (names_file || name == "tls-ca-cert-dir"));
    }
}
