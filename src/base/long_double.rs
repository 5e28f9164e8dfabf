//! The 80-bit floating point in which Redis on x86-64 computes `INCRBYFLOAT` and its relatives.

use std::ops::{Add, Sub};

use num_bigint::BigUint;
use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended as Extended;

use super::float_literal::{Finite, Literal, Magnitude};

/// Redis refuses a longer number. The limit also bounds the work of reading one.
const MAX_TEXT_LEN: usize = 5 * 1024 - 1;

const PRINTED_DECIMALS: usize = 17;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct LongDouble(Extended);

impl LongDouble {
    pub const ZERO: Self = Self(Extended::ZERO);

    /// The largest finite value.
    pub fn largest() -> Self {
        Self(Extended::largest())
    }

    /// Reads a decimal or hexadecimal number, or an infinity. Refuses `nan`, surrounding space,
    /// and a number that would round to zero or to infinity.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() > MAX_TEXT_LEN {
            return None;
        }
        let literal = Literal::read(text)?;
        let size = match &literal.magnitude {
            Magnitude::Infinite => Extended::INFINITY,
            Magnitude::Finite(finite) if finite.digits().next().is_none() => Extended::ZERO,
            Magnitude::Finite(finite) => short_decimal(finite)
                .or_else(|| finite.round())
                .filter(|size| size.is_finite_non_zero())?,
        };
        Some(Self(if literal.negative { -size } else { size }))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The value rounded to 17 decimals, with no exponent and no trailing zeros.
    pub fn to_text(self) -> String {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if self.0.is_nan() {
            return "nan".to_owned();
        }
        if self.0.is_infinite() {
            return format!("{sign}inf");
        }

        let bits = self.0.abs().to_bits();
        let (significand, exponent) = (bits as u64, (bits >> 64) as i32 - 16383 - 63);
        if exponent >= 0 {
            return format!("{sign}{}", BigUint::from(significand) << exponent);
        }
        let one = 10u128.pow(PRINTED_DECIMALS as u32);
        let scaled = shift_to_nearest_even(u128::from(significand) * one, exponent.unsigned_abs());
        if scaled == 0 {
            return "0".to_owned();
        }
        let mut text = format!("{sign}{}.{:0PRINTED_DECIMALS$}", scaled / one, scaled % one);
        text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
        text
    }
}

impl Add for LongDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }
}

impl Sub for LongDouble {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).value)
    }
}

/// The usual case: digits and power of ten are both exact, so one operation rounds correctly.
fn short_decimal(finite: &Finite) -> Option<Extended> {
    if finite.hexadecimal || finite.power.abs() > 27 {
        return None;
    }
    let digits = finite
        .digits()
        .try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    let digits = Extended::from_u128(digits.into()).value;
    let scale = Extended::from_u128(10u128.pow(finite.power.unsigned_abs() as u32)).value;
    Some(if finite.power < 0 { digits / scale } else { digits * scale }.value)
}

/// `value / 2^shift` for a `value` below 2^127 and a `shift` above zero.
fn shift_to_nearest_even(value: u128, shift: u32) -> u128 {
    let Some(quotient) = value.checked_shr(shift) else { return 0 };
    let (rest, half) = (value - (quotient << shift), 1 << (shift - 1));
    quotient + u128::from(rest > half || (rest == half && quotient % 2 == 1))
}

#[cfg(test)]
mod tests {
    use super::LongDouble;

    fn parse(text: &str) -> Option<LongDouble> {
        LongDouble::parse(text.as_bytes())
    }

    #[test]
    fn sums_print_as_in_redis() {
        for (left, right, sum) in [
            ("0.1", "0.2", "0.3"),
            ("1000", "1.8", "1001.79999999999999999"),
            ("9007199254740992", "1", "9007199254740993"),
            ("0", "1e30", "1000000000000000000024696061952"),
            ("0", "-1e-18", "0"),
            ("-100", "0x.8", "-99.5"),
            ("10", "1e-4940", "10"),
            ("0", "0x1p-18", "0.00000381469726562"),
            ("0", "0x3p-18", "0.00001144409179688"),
        ] {
            assert_eq!((parse(left).unwrap() + parse(right).unwrap()).to_text(), sum);
        }
    }

    #[test]
    fn the_longest_text_reads_back() {
        let largest = LongDouble::largest();
        assert_eq!(parse(&largest.to_text()), Some(largest));
        assert!(!(largest + largest).is_finite());
    }

    #[test]
    fn refuses_what_it_cannot_hold() {
        let too_long = format!("1.{}", "0".repeat(5118));
        for text in ["", "nan", " 1", "1.2e4932", "1e-4960", "1e9999999999999999999", &too_long] {
            assert_eq!(parse(text), None, "{text:?}");
        }
        assert_eq!(parse(&too_long[..5119]), parse("1"));
    }
}
