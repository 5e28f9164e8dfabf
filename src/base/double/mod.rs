//! Doubles as text, read and written as Redis does for scores.

mod grisu;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use super::float_literal::{Finite, Literal, Magnitude};
use super::integer;
use grisu::Decimal;

/// Text of up to this length spells no integer that a double would round.
pub const LONGEST_WHOLE: usize = 15;

/// Reads a short integer in its canonical spelling, as most scores and timeouts are.
#[inline]
pub fn parse_whole(text: &[u8]) -> Option<f64> {
    integer::parse(text).filter(|_| text.len() <= LONGEST_WHOLE).map(|whole| whole as f64)
}

/// Reads a decimal or hexadecimal number, or an infinity. Refuses `nan` and surrounding space.
#[inline]
pub fn parse(text: &[u8]) -> Option<f64> {
    parse_whole(text).or_else(|| parse_literal(text))
}

fn parse_literal(text: &[u8]) -> Option<f64> {
    let literal = Literal::read(text)?;
    let sign = if literal.negative { -1.0 } else { 1.0 };
    let Magnitude::Finite(finite) = literal.magnitude else {
        return Some(f64::INFINITY.copysign(sign));
    };
    let value = if finite.hexadecimal {
        f64::from_bits(finite.round::<Double>()?.to_bits() as u64).copysign(sign)
    } else {
        str::from_utf8(text).ok()?.parse().ok()?
    };
    let out_of_range = value.is_infinite() || (value == 0.0 && finite.digits().next().is_some());
    (!out_of_range || saturates(&finite)).then_some(value)
}

/// Redis checks the range only on its slow path, so it refuses `1e309` and reads `2e308` as `inf`.
fn saturates(finite: &Finite) -> bool {
    !finite.hexadecimal && finite.digits().count() <= 19 && (-342..=308).contains(&finite.power)
}

/// The text of a double, held inline.
#[derive(Debug, Clone, Copy)]
pub struct Text {
    bytes: [u8; 31],
    len: u8,
}

impl Text {
    pub fn of(value: f64) -> Self {
        const LARGEST_INTEGER: f64 = (1u64 << 62) as f64;

        let mut text = Self { bytes: [0; 31], len: 0 };
        if value.is_nan() {
            text.push(b"nan");
            return text;
        }
        if value.is_sign_negative() {
            text.push(b"-");
        }
        let size = value.abs();
        if size.is_infinite() {
            text.push(b"inf");
        } else if size <= LARGEST_INTEGER && size as i64 as f64 == size {
            text.push(itoa::Buffer::new().format(size as i64).as_bytes());
        } else {
            text.push_decimal(grisu::decimal(size));
        }
        text
    }

    /// As [`of`](Self::of), but a large whole number has an exponent too, as in a digest.
    pub fn of_digits(value: f64) -> Self {
        if value == 0.0 || !value.is_finite() {
            return Self::of(value);
        }
        let mut text = Self { bytes: [0; 31], len: 0 };
        if value < 0.0 {
            text.push(b"-");
        }
        text.push_decimal(grisu::decimal(value.abs()));
        text
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    fn push_decimal(&mut self, Decimal { digits, power }: Decimal) {
        const ZEROS: &[u8] = b"0000000";

        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(digits).as_bytes();
        let before_point = digits.len() as i32 + power;
        let exponent = before_point - 1;

        if (0..=7).contains(&power) {
            self.push(digits);
            self.push(&ZEROS[..power as usize]);
        } else if power > 0 || (power < -6 && exponent.abs() > 3) {
            self.push_with_point(digits, 1);
            self.push(if exponent < 0 { b"e" } else { b"e+" });
            self.push(itoa::Buffer::new().format(exponent).as_bytes());
        } else if before_point > 0 {
            self.push_with_point(digits, before_point as usize);
        } else {
            self.push(b"0.");
            self.push(&ZEROS[..before_point.unsigned_abs() as usize]);
            self.push(digits);
        }
    }

    fn push_with_point(&mut self, digits: &[u8], before_point: usize) {
        let (whole, fraction) = digits.split_at(before_point);
        self.push(whole);
        if !fraction.is_empty() {
            self.push(b".");
            self.push(fraction);
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes[usize::from(self.len)..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }
}

#[cfg(test)]
mod tests {
    use super::{Text, parse};

    #[test]
    fn prints_what_redis_prints() {
        for (value, text) in [
            (3.0, "3"),
            (-0.0, "-0"),
            (0.1 + 0.2, "0.30000000000000004"),
            (1e18, "1000000000000000000"),
            (5e18, "5e+18"),
            (i64::MAX as f64, "9223372036854776000"),
            (1e23, "99999999999999990000000"),
            (0.00001, "0.00001"),
            (1.2345e-5, "1.2345e-5"),
            (1e-7, "1e-7"),
            (0.00123456789, "0.00123456789"),
            (-12345.123456, "-12345.123456"),
            (12345.12345678, "1.234512345678e+4"),
            (5e-324, "5e-324"),
            (f64::NEG_INFINITY, "-inf"),
        ] {
            assert_eq!(str::from_utf8(Text::of(value).as_bytes()), Ok(text));
        }
    }

    #[test]
    fn every_text_reads_back_as_its_value() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = std::iter::repeat_with(|| rng.u64(..)).take(50_000);
        let powers_of_two = (0..2047).map(|exponent| exponent << 52).chain((0..52).map(|n| 1 << n));
        for value in random.chain(powers_of_two).map(f64::from_bits).filter(|v| !v.is_nan()) {
            assert_eq!(parse(Text::of(value).as_bytes()).map(f64::to_bits), Some(value.to_bits()));
        }
    }

    #[test]
    fn reads_the_spellings_of_c() {
        for (text, value) in [
            ("+1", 1.0),
            ("1.", 1.0),
            ("-007", -7.0),
            ("9007199254740993", 9_007_199_254_740_992.0),
            ("-.5E1", -5.0),
            ("0e999", 0.0),
            ("-0x10", -16.0),
            ("0X1.8P+1", 3.0),
            ("0x1p-1074", 5e-324),
            ("0x1.00000000000008", 1.0),
            ("0x1.000000000000080000000000000000001", 1.0 + f64::EPSILON),
            ("Infinity", f64::INFINITY),
            ("2e308", f64::INFINITY),
            ("1e-330", 0.0),
        ] {
            assert_eq!(parse(text.as_bytes()), Some(value), "{text}");
        }
    }

    #[test]
    fn refuses_other_spellings_and_values_out_of_range() {
        let malformed = ["", ".", " 1", "1 ", "1e", "1e+", "+-1", "0x", "0x1p", "nan", "infinit"];
        let too_far = ["1e309", "1e-343", "0x1p1024", "0x1p-1080", "1e99999999999999999999999"];
        for text in malformed.iter().chain(&too_far) {
            assert_eq!(parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
