//! Why TLS cannot be set up, or a connection has failed.

use std::io;
use std::path::PathBuf;

use openssl::error::ErrorStack;
use openssl::ssl::{self, SslRef};
use openssl::x509::X509VerifyResult;

/// Far above any bundle of authorities, and soon reached by a data file given by mistake.
pub(super) const MAX_MEBIBYTES: u64 = 16;
const CONVERT: &str = "convert DER, PKCS#12 or UTF-16 to that";

#[derive(Debug, thiserror::Error)]
#[error("{directive}: {problem}")]
pub struct TlsError {
    pub directive: &'static str,
    pub(super) problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("cannot use {0}: {1}")]
    InFile(PathBuf, Box<Self>),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{}", reasons(.0))]
    OpenSsl(#[from] ErrorStack),
    #[error("it is not set; TLS needs a certificate and its key")]
    NoIdentity,
    #[error(
        "it is not set, and neither is tls-ca-cert-dir; tls-auth-clients, tls-replication and \
         tls-cluster need one of them"
    )]
    NoAuthorities,
    #[error("it is not plain text")]
    NotText,
    #[error("{0} is not a protocol; name some of TLSv1 TLSv1.1 TLSv1.2 TLSv1.3")]
    UnknownProtocol(String),
    #[error("it is not a file of up to {MAX_MEBIBYTES} MiB")]
    NotASmallFile,
    #[error("it has no CERTIFICATE in PEM; {CONVERT}")]
    NoCertificate,
    #[error("its PEM is damaged ({})", reasons(.0))]
    Damaged(ErrorStack),
    #[error("it has no whole PRIVATE KEY in PEM; {CONVERT}")]
    NoKey,
    #[error("it is not the key of the first certificate in {0}; set the two together")]
    WrongKey(PathBuf),
    #[error("the key is encrypted; set {0}-pass")]
    NoPassword(&'static str),
    #[error("{directive}-pass is wrong ({})", reasons(.errors))]
    WrongPassword { directive: &'static str, errors: ErrorStack },
    #[error("it has no usable DH PARAMETERS in PEM ({})", reasons(.0))]
    NoDhParameters(ErrorStack),
}

impl Problem {
    pub fn of(self, directive: &'static str) -> TlsError {
        TlsError { directive, problem: self }
    }
}

/// OpenSSL's own words, without its codes and places in its source.
pub(super) fn reasons(errors: &ErrorStack) -> String {
    let mut reasons = Vec::from_iter(errors.errors().iter().filter_map(|error| error.reason()));
    reasons.dedup();
    reasons.join(", ")
}

#[cold]
pub(super) fn explain(error: &ssl::Error, ssl: &SslRef) -> io::Error {
    let cause = error.ssl_error().map_or_else(|| error.to_string(), reasons);
    io::Error::other(match ssl.verify_result() {
        X509VerifyResult::OK => format!("TLS: {cause}"),
        verdict => format!("TLS: {cause}: {verdict}"),
    })
}
