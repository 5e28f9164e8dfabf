//! The spellings of a number that C's `strtod` reads, which Redis passes on to its clients.

use rustc_apfloat::Float;

/// Hexadecimal digits kept from a literal: more than any significand holds.
const HEX_DIGITS_KEPT: usize = 24;

/// A power, of two or of ten, that overflows or underflows every format.
const POWER_LIMIT: i64 = 20_000;

/// A finite literal without its sign: `digits × 10^power`, or `digits × 2^power` in hexadecimal.
pub(super) struct Finite<'a> {
    pub(super) hexadecimal: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    pub(super) power: i64,
}

pub(super) enum Magnitude<'a> {
    Finite(Finite<'a>),
    Infinite,
}

pub(super) struct Literal<'a> {
    pub(super) negative: bool,
    pub(super) magnitude: Magnitude<'a>,
}

impl<'a> Literal<'a> {
    /// Refuses `nan`, and anything before or after the number.
    pub(super) fn read(text: &'a [u8]) -> Option<Self> {
        let (negative, text) = split_sign(text);
        let infinite = text.eq_ignore_ascii_case(b"inf") || text.eq_ignore_ascii_case(b"infinity");
        let magnitude =
            if infinite { Magnitude::Infinite } else { Magnitude::Finite(Finite::read(text)?) };
        Some(Self { negative, magnitude })
    }
}

impl<'a> Finite<'a> {
    fn read(text: &'a [u8]) -> Option<Self> {
        let (hexadecimal, text) = match text {
            [b'0', b'x' | b'X', rest @ ..] => (true, rest),
            _ => (false, text),
        };
        let (radix, marker, power_per_digit) =
            if hexadecimal { (16, b'p', 4) } else { (10, b'e', 1) };

        let (whole, rest) = split_digits(text, radix);
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => split_digits(rest, radix),
            _ => (&[][..], rest),
        };
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let exponent = match rest {
            [] => 0,
            [first, rest @ ..] if first.to_ascii_lowercase() == marker => read_exponent(rest)?,
            _ => return None,
        };
        let power = exponent - fraction.len() as i64 * power_per_digit;
        Some(Self { hexadecimal, whole, fraction, power })
    }

    /// The ASCII digits from the first that is not zero, so none at all for zero.
    pub(super) fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).copied().skip_while(|&digit| digit == b'0')
    }

    /// The nearest value of `F`. In decimal the work is quadratic in the number of digits.
    pub(super) fn round<F: Float>(&self) -> Option<F> {
        let mut digits = self.digits().map(char::from).peekable();
        if digits.peek().is_none() {
            return Some(F::ZERO);
        }
        let text = if self.hexadecimal {
            let kept: String = digits.by_ref().take(HEX_DIGITS_KEPT).collect();
            // All that rounding needs of the other digits is whether any is set.
            let (dropped, sticky) =
                digits.fold((0, false), |(count, any), digit| (count + 1, any || digit != '0'));
            let power = (self.power + 4 * dropped).clamp(-POWER_LIMIT, POWER_LIMIT);
            format!("0x{kept}.{}p{power}", u8::from(sticky))
        } else {
            let power = self.power.clamp(-POWER_LIMIT, POWER_LIMIT);
            format!("{}e{power}", digits.collect::<String>())
        };
        text.parse().ok()
    }
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

fn split_digits(text: &[u8], radix: u32) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|&&byte| char::from(byte).is_digit(radix)).count())
}

fn read_exponent(text: &[u8]) -> Option<i64> {
    // Far enough out that no number of digits in a request brings the value back in range.
    const SATURATED: i64 = 1 << 48;

    let (negative, text) = split_sign(text);
    let (digits @ [_, ..], []) = split_digits(text, 10) else { return None };
    let size =
        digits.iter().fold(0, |size, byte| SATURATED.min(size * 10 + i64::from(byte - b'0')));
    Some(if negative { -size } else { size })
}
