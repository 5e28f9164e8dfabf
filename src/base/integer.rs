//! Decimal integers, as strict as Redis reads them.

/// Reads the canonical text of an integer: no `+`, leading zero, `-0` or space.
#[inline]
pub fn parse(text: &[u8]) -> Option<i64> {
    match text {
        [b'0'] => Some(0),
        [b'-', digits @ ..] => 0i64.checked_sub_unsigned(magnitude(digits)?),
        digits => magnitude(digits)?.try_into().ok(),
    }
}

#[inline]
fn magnitude(digits: &[u8]) -> Option<u64> {
    // Nineteen digits cannot overflow a `u64`.
    if digits.len() > 19 || !matches!(digits.first(), Some(b'1'..=b'9')) {
        return None;
    }
    digits.iter().try_fold(0, |value: u64, byte| {
        byte.is_ascii_digit().then(|| value * 10 + u64::from(byte - b'0'))
    })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_the_whole_range() {
        for value in [0, 7, -7, 1_000_000, i64::MAX, i64::MIN] {
            assert_eq!(parse(value.to_string().as_bytes()), Some(value));
        }
    }

    #[test]
    fn refuses_every_other_spelling() {
        let too_far = ["9223372036854775808", "-9223372036854775809", "18446744073709551617"];
        for text in ["", "-", "+1", "01", "-0", " 1", "1 ", "1.0", "1e3"].iter().chain(&too_far) {
            assert_eq!(parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
