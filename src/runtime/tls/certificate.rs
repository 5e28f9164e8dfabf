//! The fields of an X.509 certificate that rustls does not show.

use pkcs8::der::asn1::{AnyRef, BitStringRef, GeneralizedTime, ObjectIdentifier, UtcTime};
use pkcs8::der::{Decode, Reader, Result, SliceReader, Tag, Tagged};
use rustls::CertificateError;
use rustls::pki_types::UnixTime;

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");

pub(super) struct Certificate<'a> {
    /// Such a certificate has no extensions.
    pub is_version_1: bool,
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    /// The whole `SubjectPublicKeyInfo`.
    pub public_key: &'a [u8],
    /// What the signature covers.
    pub signed: &'a [u8],
    pub algorithm: &'a [u8],
    pub signature: &'a [u8],
    not_before: UnixTime,
    not_after: UnixTime,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self> {
        let mut outer = inside(AnyRef::from_der(der)?, Tag::Sequence)?;
        let signed = outer.tlv_bytes()?;
        // This copy of the algorithm is not covered by the signature, so the inner one is used.
        outer.tlv_bytes()?;
        let signature = outer.decode::<BitStringRef>()?.raw_bytes();

        let mut fields = inside(AnyRef::from_der(signed)?, Tag::Sequence)?;
        // First comes the version, if there is one, and then the serial number.
        let has_version = fields.decode::<AnyRef>()?.tag().is_context_specific();
        if has_version {
            fields.tlv_bytes()?;
        }
        let algorithm = fields.decode::<AnyRef>()?.value();
        let issuer = fields.tlv_bytes()?;
        let mut validity = inside(fields.decode()?, Tag::Sequence)?;
        let (not_before, not_after) = (time(validity.decode()?)?, time(validity.decode()?)?);
        let (subject, public_key) = (fields.tlv_bytes()?, fields.tlv_bytes()?);
        Ok(Self {
            is_version_1: !has_version && fields.is_finished(),
            issuer,
            subject,
            public_key,
            signed,
            algorithm,
            signature,
            not_before,
            not_after,
        })
    }

    pub fn check_time(&self, time: UnixTime) -> std::result::Result<(), CertificateError> {
        let Self { not_before, not_after, .. } = *self;
        if time < not_before {
            Err(CertificateError::NotValidYetContext { time, not_before })
        } else if time > not_after {
            Err(CertificateError::ExpiredContext { time, not_after })
        } else {
            Ok(())
        }
    }

    /// The subject's first.
    pub fn common_name(&self) -> Result<Option<&'a [u8]>> {
        let mut names = inside(AnyRef::from_der(self.subject)?, Tag::Sequence)?;
        while !names.is_finished() {
            let mut attributes = inside(names.decode()?, Tag::Set)?;
            while !attributes.is_finished() {
                let mut attribute = inside(attributes.decode()?, Tag::Sequence)?;
                if attribute.decode::<AnyRef>()?.value() == COMMON_NAME.as_bytes() {
                    return Ok(Some(attribute.decode::<AnyRef>()?.value()));
                }
            }
        }
        Ok(None)
    }
}

fn inside(value: AnyRef, tag: Tag) -> Result<SliceReader> {
    value.tag().assert_eq(tag)?;
    SliceReader::new(value.value())
}

fn time(value: AnyRef) -> Result<UnixTime> {
    Ok(UnixTime::since_unix_epoch(match value.tag() {
        Tag::UtcTime => value.decode_as::<UtcTime>()?.to_unix_duration(),
        _ => value.decode_as::<GeneralizedTime>()?.to_unix_duration(),
    }))
}
