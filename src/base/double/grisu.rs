//! Loitsch's Grisu2, which finds the decimal digits of a double with integer arithmetic.
//!
//! Its digits always read back as the same double, but are not always the fewest that do. Clients
//! compare scores as text, so a formatter that does better would be a wrong one here.

use std::f64::consts::LOG10_2;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

/// `digits × 10^power`.
pub(super) struct Decimal {
    pub(super) digits: u64,
    pub(super) power: i32,
}

/// `significand × 2^exponent`.
#[derive(Clone, Copy)]
struct Binary {
    significand: u64,
    exponent: i32,
}

const LOWEST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;
const POWER_COUNT: usize = 87;

/// The exponents at which a scaled value has a 32-bit whole part and room to spare in its fraction.
const SCALED_EXPONENTS: RangeInclusive<i32> = -60..=-32;

/// Every eighth power of ten, rounded to 64 bits, which is the precision of the x87 format.
static POWERS_OF_TEN: LazyLock<[Binary; POWER_COUNT]> = LazyLock::new(|| {
    std::array::from_fn(|index| {
        let power: X87DoubleExtended =
            format!("1e{}", power_at(index)).parse().expect("the text is a number");
        Binary { significand: power.to_bits() as u64, exponent: power.ilogb() - 63 }
    })
});

fn power_at(index: usize) -> i32 {
    LOWEST_POWER + POWER_STEP * index as i32
}

/// A power of ten that brings `exponent` into `SCALED_EXPONENTS`, and its logarithm.
fn scale_for(exponent: i32) -> (Binary, i32) {
    // Two powers may fit, and can give different digits. Searching from here finds Redis's.
    let estimate = (f64::from(-exponent - POWER_COUNT as i32) * LOG10_2) as i32;
    let mut index = ((estimate - LOWEST_POWER) / POWER_STEP) as usize;
    loop {
        let scale = POWERS_OF_TEN[index];
        let scaled = exponent + scale.exponent + 64;
        if SCALED_EXPONENTS.contains(&scaled) {
            return (scale, power_at(index));
        }
        index = if scaled < *SCALED_EXPONENTS.start() { index + 1 } else { index - 1 };
    }
}

/// The digits of a finite `value` other than zero, without its sign.
pub(super) fn decimal(value: f64) -> Decimal {
    const HIDDEN_BIT: u64 = 1 << 52;

    let fraction = value.to_bits() % HIDDEN_BIT;
    let (significand, exponent) = match (value.abs().to_bits() >> 52) as i32 {
        0 => (fraction, -1074),
        biased => (fraction | HIDDEN_BIT, biased - 1075),
    };

    // In quarters of the last place: the value, and the midpoints between it and its neighbours.
    let middle = significand * 4;
    let (low, high) = (middle - if significand == HIDDEN_BIT { 1 } else { 2 }, middle + 2);
    let shift = high.leading_zeros();
    let exponent = exponent - 2 - shift as i32;

    let (scale, scale_power) = scale_for(exponent);
    let [low, middle, high] = [low, middle, high].map(|quarters| {
        let product = u128::from(quarters << shift) * u128::from(scale.significand);
        ((product + (1 << 63)) >> 64) as u64
    });
    let fraction_bits = (exponent + scale.exponent + 64).unsigned_abs();

    // Each product may be off by one, so only the inside of the interval is safe.
    let scaled = shortest_within(low + 1, middle, high - 1, fraction_bits);
    Decimal { digits: scaled.digits, power: scaled.power - scale_power }
}

/// Cuts `high` to the fewest digits that stay within the interval, then steps the last digit down
/// towards `target`. All three are fixed-point numbers.
fn shortest_within(low: u64, target: u64, high: u64, fraction_bits: u32) -> Decimal {
    let (mut width, mut distance) = (high - low, high - target);
    let whole = (high >> fraction_bits) as u32;

    // `high` is `digits` times `unit`, plus `rest`. First come the digits of the whole part.
    let mut power = whole.ilog10() as i32 + 1;
    let (mut digits, mut unit, mut rest) = (0, 0, high);
    while power > 0 && rest > width {
        power -= 1;
        let place = 10u32.pow(power as u32);
        (digits, unit) = (u64::from(whole / place), u64::from(place) << fraction_bits);
        rest = high - digits * unit;
    }
    if rest > width {
        while rest >= width {
            (rest, width, distance, power) = (rest * 10, width * 10, distance * 10, power - 1);
            digits = digits * 10 + (rest >> fraction_bits);
            rest &= unit - 1;
        }
    }

    while unit <= width - rest && (rest + unit).abs_diff(distance) < rest.abs_diff(distance) {
        digits -= 1;
        rest += unit;
    }
    Decimal { digits, power }
}
