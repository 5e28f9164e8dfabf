//! Certificates and private keys, from PEM files.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use pem::Pem;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::CertifiedKey;

use super::Refusal;
use super::certificate::Certificate;

/// Far above any bundle of authorities, and soon reached by a data file given by mistake.
const MAX_MEBIBYTES: u64 = 16;

/// A directive, and a file that it names.
pub(super) type Named<'a> = (&'static str, &'a Path);

pub(super) fn refuse((directive, path): Named, cause: impl Display) -> Refusal {
    (directive, format!("cannot use {}: {cause}", path.display()))
}

pub(super) fn identity(chain: Named, key: Named, password: &[u8]) -> Result<CertifiedKey, Refusal> {
    let certificates = certificates(chain)?;
    let signer = any_supported_type(&private_key(key, password)?).map_err(|_| {
        refuse(key, "the key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
    })?;
    let own = Certificate::parse(&certificates[0]).map_err(|error| refuse(chain, error))?;
    if signer.public_key().as_deref() != Some(own.public_key) {
        let cause = format!(
            "it is not the key of the first certificate in {}; set the two together",
            chain.1.display()
        );
        return Err(refuse(key, cause));
    }
    if let Err(fault) = own.check_time(UnixTime::now()) {
        log::warn!("Peers will refuse the certificate in {}: {fault}", chain.1.display());
    }
    Ok(CertifiedKey::new(certificates, signer))
}

/// At least one.
pub(super) fn certificates(file: Named) -> Result<Vec<CertificateDer<'static>>, Refusal> {
    let sections = sections(file)?;
    let lacking = lacking(file, "CERTIFICATE", &sections);
    let found = sections.into_iter().filter(|section| section.tag() == "CERTIFICATE");
    let found: Vec<_> = found.map(|section| section.into_contents().into()).collect();
    if found.is_empty() { Err(lacking) } else { Ok(found) }
}

fn private_key(file: Named, password: &[u8]) -> Result<PrivateKeyDer<'static>, Refusal> {
    let sections = sections(file)?;
    let key = sections.iter().find(|section| section.tag().ends_with("PRIVATE KEY"));
    let key = key.ok_or_else(|| lacking(file, "PRIVATE KEY", &sections))?;
    let convert = |cause: &str| {
        refuse(file, format!("{cause}; convert it with openssl pkcs8 -topk8 -v2 aes-256-cbc"))
    };
    let der = key.contents().to_vec();
    match key.tag() {
        _ if key.headers().get("DEK-Info").is_some() => {
            Err(convert("the key is encrypted in OpenSSL's traditional format"))
        }
        "PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs8(der.into())),
        "RSA PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs1(der.into())),
        "EC PRIVATE KEY" => Ok(PrivateKeyDer::Sec1(der.into())),
        "ENCRYPTED PRIVATE KEY" if password.is_empty() => {
            Err(refuse(file, format!("the key is encrypted; set {}-pass", file.0)))
        }
        "ENCRYPTED PRIVATE KEY" => {
            let sealed = EncryptedPrivateKeyInfoRef::try_from(&der[..]).ok();
            let sealed = sealed.filter(|sealed| sealed.encryption_algorithm.pbes2().is_some());
            let sealed = sealed.ok_or_else(|| convert("the key's encryption is not known"))?;
            let key = sealed.decrypt(password);
            let key = key.map_err(|_| refuse(file, format!("{}-pass is wrong", file.0)))?;
            Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
        }
        tag => Err(refuse(file, format!("it has a {tag}, which TLS cannot use"))),
    }
}

fn lacking(file: Named, wanted: &str, sections: &[Pem]) -> Refusal {
    match sections.first() {
        Some(other) => refuse(file, format!("it has a {} but no {wanted}", other.tag())),
        None => refuse(
            file,
            format!("it has no whole {wanted} in PEM; convert DER, PKCS#12 or UTF-16 to that"),
        ),
    }
}

/// Whatever is around the sections, such as a byte order mark, is passed over.
fn sections(file: Named) -> Result<Vec<Pem>, Refusal> {
    let found = fs::metadata(file.1).map_err(|error| refuse(file, error))?;
    // Reading a pipe or a device might never end, and `CONFIG SET` holds every shard.
    if !found.is_file() || found.len() > MAX_MEBIBYTES << 20 {
        return Err(refuse(file, format!("it is not a file of up to {MAX_MEBIBYTES} MiB")));
    }
    let text = fs::read(file.1).map_err(|error| refuse(file, error))?;
    pem::parse_many(text).map_err(|error| refuse(file, format!("its PEM is damaged: {error}")))
}
