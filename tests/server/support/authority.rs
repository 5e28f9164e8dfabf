//! Certificates, made on the spot.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

/// A certificate authority, and a directory for what it issues.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// What the certificates that it issues are followed by.
    chain: String,
    dir: TempDir,
    /// Its own certificate and key.
    pub own: Identity,
}

/// The paths of a certificate and its key.
#[derive(Debug, Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        Self::under(None, name)
    }

    pub fn under(parent: Option<&Self>, name: &str) -> Self {
        let (mut params, key) = (named(name), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let pem = match parent {
            Some(parent) => params.signed_by(&key, &parent.issuer).unwrap().pem(),
            None => params.self_signed(&key).unwrap().pem(),
        };
        let dir = TempDir::new().unwrap();
        let own = save(&dir, "authority", &pem, &key);
        let chain = parent.map(|parent| pem + &parent.chain).unwrap_or_default();
        Self { issuer: Issuer::new(params, key), chain, dir, own }
    }

    /// Replaces the files of an earlier one with that name.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_with(name, |_| {})
    }

    pub fn issue_with(&self, name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Identity {
        let (mut params, key) = (named(name), KeyPair::generate().unwrap());
        adjust(&mut params);
        let pem = params.signed_by(&key, &self.issuer).unwrap().pem();
        save(&self.dir, name, &(pem + &self.chain), &key)
    }

    /// The flags of a server that has a certificate from it, and trusts it.
    pub fn flags(&self, name: &str) -> Vec<String> {
        let Identity { certificate, key } = self.issue(name);
        let files =
            [("cert", certificate), ("key", key), ("ca-cert", self.own.certificate.clone())];
        files.into_iter().flat_map(|(kind, path)| [format!("--tls-{kind}-file"), path]).collect()
    }
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn save(dir: &TempDir, name: &str, certificate: &str, key: &KeyPair) -> Identity {
    let write = |extension, text: &str| {
        let path = format!("{}/{name}.{extension}", dir.path().display());
        fs::write(&path, text).unwrap();
        path
    };
    Identity { certificate: write("crt", certificate), key: write("key", &key.serialize_pem()) }
}
