//! The values of the directives on TLS. What the files and lists in them mean is up to `runtime`.

use std::path::PathBuf;

use super::{ClientCertificates, Config, UserField};

with_defaults! {
    /// A field has the name of its directive, less `tls-`.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct TlsSettings {
        pub cert_file: Option<PathBuf> = None,
        pub key_file: Option<PathBuf> = None,
        pub key_file_pass: Vec<u8> = Vec::new(),
        pub client_cert_file: Option<PathBuf> = None,
        pub client_key_file: Option<PathBuf> = None,
        pub client_key_file_pass: Vec<u8> = Vec::new(),
        pub ca_cert_file: Option<PathBuf> = None,
        pub ca_cert_dir: Option<PathBuf> = None,
        pub dh_params_file: Option<PathBuf> = None,
        pub auth_clients: ClientCertificates = ClientCertificates::Required,
        pub auth_clients_user: UserField = UserField::Off,
        pub replication: bool = false,
        pub cluster: bool = false,
        pub protocols: Vec<u8> = Vec::new(),
        pub ciphers: Vec<u8> = Vec::new(),
        pub ciphersuites: Vec<u8> = Vec::new(),
        pub prefer_server_ciphers: bool = false,
        pub session_caching: bool = true,
        /// Zero for no limit.
        pub session_cache_size: i32 = 20 * 1024,
        /// In seconds.
        pub session_cache_timeout: u32 = 300,
        /// How often `CONFIG SET` has named a file. It is read again even if its path is the same.
        pub reloads: u64 = 0,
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
