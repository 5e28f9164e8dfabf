//! The PEM files that the directives name. OpenSSL parses and judges what is in them.

use std::fs;
use std::path::Path;

use openssl::asn1::Asn1Time;
use openssl::pkey::{PKey, Private};
use openssl::ssl::SslContextBuilder;
use openssl::x509::X509;

use super::bindings::{add_to_chain, chain_from_authorities, read_certificates};
use super::error::{MAX_MEBIBYTES, Problem, TlsError};

/// A directive, and the file that it names.
#[derive(Clone, Copy)]
pub(super) struct File<'a> {
    pub directive: &'static str,
    pub path: &'a Path,
}

/// What this server shows to a peer.
pub(super) struct Identity<'a> {
    /// Its own certificate first.
    chain: Vec<X509>,
    key: PKey<Private>,
    chain_file: File<'a>,
    key_file: File<'a>,
}

impl<'a> Identity<'a> {
    pub fn read(
        chain_file: File<'a>,
        key_file: File<'a>,
        password: &[u8],
    ) -> Result<Self, TlsError> {
        let (chain, key) = (chain_file.certificates()?, key_file.private_key(password)?);
        let (own, path) = (&chain[0], chain_file.path.display());
        if !own.public_key().map_err(|errors| chain_file.refuse(errors))?.public_eq(&key) {
            return Err(key_file.refuse(Problem::WrongKey(chain_file.path.into())));
        }
        let (start, end) = (own.not_before(), own.not_after());
        if Asn1Time::days_from_now(0).is_ok_and(|now| start > now || end < now) {
            log::warn!("Peers will refuse the certificate in {path}: it is out of date");
        }
        Ok(Self { chain, key, chain_file, key_file })
    }

    /// `builder` must have its authorities by now.
    pub fn give_to(&self, builder: &mut SslContextBuilder) -> Result<(), TlsError> {
        let in_chain = |errors| self.chain_file.refuse(errors);
        builder.set_certificate(&self.chain[0]).map_err(in_chain)?;
        builder.set_private_key(&self.key).map_err(|errors| self.key_file.refuse(errors))?;
        match &self.chain[1..] {
            [] => chain_from_authorities(builder),
            rest => rest.iter().try_for_each(|it| add_to_chain(builder, it)).map_err(in_chain)?,
        }
        Ok(())
    }
}

impl<'a> File<'a> {
    pub fn named(directive: &'static str, path: &'a Option<impl AsRef<Path>>) -> Option<Self> {
        Some(Self { directive, path: path.as_ref()?.as_ref() })
    }

    pub fn refuse(self, problem: impl Into<Problem>) -> TlsError {
        Problem::InFile(self.path.into(), Box::new(problem.into())).of(self.directive)
    }

    /// The certificates in the file, of which there is at least one.
    pub fn certificates(self) -> Result<Vec<X509>, TlsError> {
        match read_certificates(self.text()?.as_bytes()) {
            Ok(found) if found.is_empty() => Err(self.refuse(Problem::NoCertificate)),
            Ok(found) => Ok(found),
            Err(errors) => Err(self.refuse(Problem::Damaged(errors))),
        }
    }

    fn private_key(self, password: &[u8]) -> Result<PKey<Private>, TlsError> {
        let mut is_encrypted = false;
        let key = PKey::private_key_from_pem_callback(self.text()?.as_bytes(), |room| {
            is_encrypted = true;
            let len = password.len().min(room.len());
            room[..len].copy_from_slice(&password[..len]);
            Ok(len)
        });
        let directive = self.directive;
        key.map_err(|errors| {
            self.refuse(match (is_encrypted, password) {
                (true, []) => Problem::NoPassword(directive),
                (true, _) => Problem::WrongPassword { directive, errors },
                (false, _) => Problem::NoKey,
            })
        })
    }

    /// The text without what editors add. OpenSSL would silently skip a section that starts with a
    /// byte order mark or a space.
    pub fn text(self) -> Result<String, TlsError> {
        let found = fs::metadata(self.path).map_err(|error| self.refuse(error))?;
        // Reading a pipe or a device might never end, and `CONFIG SET` holds every shard.
        if !found.is_file() || found.len() > MAX_MEBIBYTES << 20 {
            return Err(self.refuse(Problem::NotASmallFile));
        }
        let bytes = fs::read(self.path).map_err(|error| self.refuse(error))?;
        let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
        // Files that were joined may lack a line end between them.
        let text = text.replace("----------BEGIN ", "-----\n-----BEGIN ");
        let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
        // The one blank line that counts ends the headers of a traditional encrypted key.
        let end = |line: &str| if line.starts_with("DEK-Info:") { "\n\n" } else { "\n" };
        Ok(lines.flat_map(|line| [line, end(line)]).collect())
    }
}
