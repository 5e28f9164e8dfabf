//! The few calls of OpenSSL that its crate does not wrap.
#![expect(unsafe_code, reason = "calls into C")]

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::ptr::null_mut;

use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::error::ErrorStack;
use openssl::ssl::SslContextBuilder as Builder;
use openssl::x509::{X509, X509Ref};
use openssl_sys as sys;

const CTRL_CHAIN_CERT: c_int = 89;
const CTRL_BUILD_CERT_CHAIN: c_int = 105;
const BUILD_CHAIN_FLAG_IGNORE_ERROR: c_long = 0x8;

unsafe extern "C" {
    fn PEM_read_bio_X509_AUX(
        source: *mut sys::BIO,
        into: *mut *mut sys::X509,
        ask_for_password: sys::pem_password_cb,
        password: *mut c_void,
    ) -> *mut sys::X509;
    fn PEM_read_bio_Parameters(
        source: *mut sys::BIO,
        into: *mut *mut sys::EVP_PKEY,
    ) -> *mut sys::EVP_PKEY;
    fn SSL_CTX_load_verify_dir(context: *mut sys::SSL_CTX, path: *const c_char) -> c_int;
    fn SSL_CTX_set_timeout(context: *mut sys::SSL_CTX, seconds: c_long) -> c_long;
}

fn check(is_success: bool) -> Result<(), ErrorStack> {
    if is_success { Ok(()) } else { Err(ErrorStack::get()) }
}

/// Lends `read` a source that has `text`.
fn reading<T>(
    text: &[u8],
    read: impl FnOnce(*mut sys::BIO) -> Result<T, ErrorStack>,
) -> Result<T, ErrorStack> {
    let len = c_int::try_from(text.len()).expect("a file's length has been limited");
    // SAFETY: the source only reads `text`, and is freed before this returns.
    let source = unsafe { sys::BIO_new_mem_buf(text.as_ptr().cast(), len) };
    check(!source.is_null())?;
    let outcome = read(source);
    // SAFETY: nothing keeps it.
    unsafe { sys::BIO_free_all(source) };
    outcome
}

/// Unlike the crate's reader, this also takes a `TRUSTED CERTIFICATE`, with what that rules out.
pub(super) fn read_certificates(text: &[u8]) -> Result<Vec<X509>, ErrorStack> {
    reading(text, |source| {
        let mut certificates = Vec::new();
        loop {
            // With no password at all, OpenSSL would ask for one at the terminal.
            let password = c"".as_ptr().cast_mut().cast();
            // SAFETY: the source is live, and the password is only read.
            let read = unsafe { PEM_read_bio_X509_AUX(source, null_mut(), None, password) };
            if read.is_null() {
                let errors = ErrorStack::get();
                let last = errors.errors().last().map(|last| last.reason_code());
                let is_at_end = last == Some(sys::PEM_R_NO_START_LINE);
                return if is_at_end { Ok(certificates) } else { Err(errors) };
            }
            // SAFETY: it is new, and nothing else owns it.
            certificates.push(unsafe { X509::from_ptr(read) });
        }
    })
}

/// Adds to the chain of the certificate that was set, if the security level allows this one.
pub(super) fn add_to_chain(context: &mut Builder, certificate: &X509Ref) -> Result<(), ErrorStack> {
    let certificate = certificate.as_ptr().cast();
    // SAFETY: both are live, and given 1 the context takes a reference of its own.
    check(unsafe { sys::SSL_CTX_ctrl(context.as_ptr(), CTRL_CHAIN_CERT, 1, certificate) } > 0)
}

/// Makes that chain of the authorities, as far as they go. OpenSSL would otherwise do so, and
/// check its signatures, in every handshake.
pub(super) fn chain_from_authorities(context: &mut Builder) {
    let flags = BUILD_CHAIN_FLAG_IGNORE_ERROR;
    // SAFETY: the context is live, and this command takes no pointer.
    unsafe { sys::SSL_CTX_ctrl(context.as_ptr(), CTRL_BUILD_CERT_CHAIN, flags, null_mut()) };
    // Whether the chain will do is for the peer to say.
    drop(ErrorStack::get());
}

pub(super) fn trust_directory(context: &mut Builder, path: &CStr) -> Result<(), ErrorStack> {
    // SAFETY: the context is live, and it copies the path.
    check(unsafe { SSL_CTX_load_verify_dir(context.as_ptr(), path.as_ptr()) } > 0)
}

/// `text` is PEM.
pub(super) fn set_dh_parameters(context: &mut Builder, text: &[u8]) -> Result<(), ErrorStack> {
    // SAFETY: the source and the context are live. The context owns the parameters if it
    // accepts them, and otherwise nothing has them.
    reading(text, |source| unsafe {
        let parameters = PEM_read_bio_Parameters(source, null_mut());
        check(!parameters.is_null())?;
        check(sys::SSL_CTX_set0_tmp_dh_pkey(context.as_ptr(), parameters) > 0)
            .inspect_err(|_| sys::EVP_PKEY_free(parameters))
    })
}

/// Has OpenSSL choose parameters as strong as the key.
pub(super) fn choose_dh_parameters(context: &mut Builder) {
    // SAFETY: the context is live.
    unsafe { sys::SSL_CTX_set_dh_auto(context.as_ptr(), 1) };
}

pub(super) fn set_session_timeout(context: &mut Builder, seconds: u32) {
    // SAFETY: the context is live.
    unsafe { SSL_CTX_set_timeout(context.as_ptr(), seconds.into()) };
}
