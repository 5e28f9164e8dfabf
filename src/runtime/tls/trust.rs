//! Which certificates of clients and of other servers are believed.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use webpki::RawPublicKeyEntity;

use super::Refusal;
use super::certificate::Certificate;
use super::files::{self, Named, refuse};
use crate::control::config::{ClientCertificates, TlsSettings};

/// As in Redis, a peer needs a certificate from one of the authorities, and the name in it does not
/// matter: nodes learn of each other by address, and often share a certificate.
#[derive(Debug)]
pub(super) struct Trust {
    /// In the order of `roots`.
    listed: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    of_clients: Arc<dyn ClientCertVerifier>,
    demands_certificate: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub fn load(settings: &TlsSettings, provider: &Arc<CryptoProvider>) -> Result<Self, Refusal> {
        let (mut listed, mut roots) = (Vec::new(), RootCertStore::empty());
        let mut add = |file: Named| {
            for certificate in files::certificates(file)? {
                roots.add(certificate.clone()).map_err(|error| refuse(file, error))?;
                listed.push(certificate);
            }
            Ok(())
        };
        if let Some(path) = &settings.ca_cert_file {
            add(("tls-ca-cert-file", path))?;
        }
        if let Some(path) = &settings.ca_cert_dir {
            let directory = ("tls-ca-cert-dir", path.as_path());
            for entry in fs::read_dir(path).map_err(|error| refuse(directory, error))? {
                let path = entry.map_err(|error| refuse(directory, error))?.path();
                if is_named_by_hash(&path) {
                    add((directory.0, &path))?;
                }
            }
        }

        let roots = Arc::new(roots);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let of_clients = match (verifier.build(), &settings.ca_cert_dir) {
            (Ok(verifier), _) => verifier,
            _ if settings.auth_clients == ClientCertificates::Unasked && !settings.dials() => {
                WebPkiClientVerifier::no_client_auth()
            }
            (_, Some(path)) => {
                let cause = "no certificate in it is named by its hash; run openssl rehash on it";
                return Err(refuse(("tls-ca-cert-dir", path), cause));
            }
            (_, None) => {
                let cause = "it is not set, and neither is tls-ca-cert-dir; tls-auth-clients, \
                    tls-replication and tls-cluster need one of them";
                return Err(("tls-ca-cert-file", cause.into()));
            }
        };
        Ok(Self {
            listed,
            roots,
            of_clients,
            demands_certificate: settings.auth_clients == ClientCertificates::Required,
            algorithms: provider.signature_verification_algorithms,
        })
    }

    /// OpenSSL makes and accepts two kinds of certificate that the web's rules refuse: a
    /// self-signed authority's own, and those of version 1. `None` for any other.
    fn judge_unusual(&self, der: &CertificateDer, now: UnixTime) -> Option<Result<(), Error>> {
        let peer = Certificate::parse(der).ok()?;
        let is_listed = peer.issuer == peer.subject && self.listed.contains(der);
        if !is_listed && !peer.is_version_1 {
            return None;
        } else if !is_listed && !self.has_issued(&peer) {
            return Some(Err(CertificateError::UnknownIssuer.into()));
        }
        Some(peer.check_time(now).map_err(Error::from))
    }

    fn has_issued(&self, peer: &Certificate) -> bool {
        let algorithms = self.algorithms.all.iter().copied();
        let algorithms = algorithms.filter(|known| *known.signature_alg_id() == *peer.algorithm);
        (self.listed.iter().zip(&self.roots.roots))
            .filter(|(_, root)| root.name_constraints.is_none())
            .filter_map(|(der, _)| Certificate::parse(der).ok())
            .filter(|authority| authority.subject == peer.issuer)
            .any(|issuer| has_signed(&issuer, algorithms.clone(), peer.signed, peer.signature))
    }

    fn verify_tls12(
        &self,
        message: &[u8],
        der: &CertificateDer,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(peer) = version_1(der) else {
            return crypto::verify_tls12_signature(message, der, proof, &self.algorithms);
        };
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == proof.scheme);
        let algorithms = schemes.flat_map(|(_, algorithms)| algorithms.iter().copied());
        match has_signed(&peer, algorithms, message, proof.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13(
        &self,
        message: &[u8],
        der: &CertificateDer,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(peer) = version_1(der) else {
            return crypto::verify_tls13_signature(message, der, proof, &self.algorithms);
        };
        let key = peer.public_key.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, proof, &self.algorithms)
    }
}

/// OpenSSL sees only files such as `5ed36f99.0`, so another one there must not be trusted.
fn is_named_by_hash(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
    name.is_some_and(|(hash, number)| {
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && number.parse::<u32>().is_ok()
    })
}

fn version_1(der: &[u8]) -> Option<Certificate<'_>> {
    Certificate::parse(der).ok().filter(|certificate| certificate.is_version_1)
}

fn has_signed(
    signer: &Certificate,
    mut algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key);
    RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        algorithms.any(|algorithm| key.verify_signature(algorithm, message, signature).is_ok())
    })
}

/// The methods that both verifiers have.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer,
            proof: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls12(message, der, proof)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer,
            proof: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls13(message, der, proof)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.demands_certificate
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.judge_unusual(der, now) {
            Some(verdict) => verdict.map(|()| ClientCertVerified::assertion()),
            None => self.of_clients.verify_client_cert(der, intermediates, now),
        }
    }

    verify_signatures!();
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verdict = self.judge_unusual(der, now).unwrap_or_else(|| {
            let (peer, algorithms) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
            let roots = &self.roots;
            verify_server_cert_signed_by_trust_anchor(&peer, roots, intermediates, now, algorithms)
        });
        verdict.map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}
