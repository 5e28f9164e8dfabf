//! When two replies count as the same.

use std::mem::discriminant;

use crate::support::Value;

/// Two servers may run the same command this far apart, on a busy machine.
const SKEW_SECONDS: u64 = 60;

#[derive(Clone, Copy)]
pub enum Compare {
    Exact,
    /// The elements of the reply may come in any order.
    Unordered,
    /// Positive integers, at any depth, are times in seconds that depend on when the command ran.
    Seconds,
    /// Likewise in milliseconds.
    Millis,
    /// The reply is drawn at random, so only its type and length must agree.
    Shape,
    /// Replies other than errors pass through this function first.
    Normalised(fn(Value) -> Value),
}

impl Compare {
    /// For a map, or the flat array that RESP2 makes of it, in any order.
    pub const UNORDERED_PAIRS: Self = Self::Normalised(|reply| match reply {
        Value::Array(items) => {
            sorted(Value::Array(items.chunks(2).map(|pair| Value::Array(pair.into())).collect()))
        }
        other => sorted(other),
    });

    pub fn agree(self, ours: &Value, theirs: &Value) -> bool {
        if matches!(ours, Value::Error(_)) || matches!(theirs, Value::Error(_)) {
            return ours == theirs;
        }
        match self {
            Self::Exact => ours == theirs,
            Self::Unordered => Self::Normalised(sorted).agree(ours, theirs),
            Self::Seconds => near(ours, theirs, SKEW_SECONDS),
            Self::Millis => near(ours, theirs, SKEW_SECONDS * 1000),
            Self::Shape => discriminant(ours) == discriminant(theirs) && len(ours) == len(theirs),
            Self::Normalised(normalise) => normalise(ours.clone()) == normalise(theirs.clone()),
        }
    }
}

pub fn sorted(mut reply: Value) -> Value {
    match &mut reply {
        Value::Array(items) | Value::Set(items) => items.sort(),
        Value::Map(pairs) => pairs.sort(),
        _ => {}
    }
    reply
}

fn near(ours: &Value, theirs: &Value, slack: u64) -> bool {
    match (ours, theirs) {
        (Value::Integer(a @ 1..), Value::Integer(b @ 1..)) => a.abs_diff(*b) <= slack,
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| near(a, b, slack))
        }
        _ => ours == theirs,
    }
}

fn len(reply: &Value) -> Option<usize> {
    match reply {
        Value::Array(items) | Value::Set(items) => Some(items.len()),
        Value::Map(pairs) => Some(pairs.len()),
        _ => None,
    }
}

#[test]
fn each_comparison_forgives_only_what_it_names() {
    let array = |items: &[i64]| Value::Array(items.iter().copied().map(Value::Integer).collect());
    for (compare, same, different) in [
        (Compare::Exact, [1, 2, 3, 4], &[1, 2, 4, 3][..]),
        (Compare::Unordered, [4, 1, 2, 3], &[1, 2, 3, 3]),
        (Compare::UNORDERED_PAIRS, [3, 4, 1, 2], &[1, 4, 3, 2]),
        (Compare::Seconds, [61, 2, 3, 4], &[62, 2, 3, 4]),
        (Compare::Millis, [60_001, 2, 3, 4], &[-1, 2, 3, 4]),
        (Compare::Shape, [0, 0, 0, 0], &[1, 2, 3]),
    ] {
        assert!(compare.agree(&array(&[1, 2, 3, 4]), &array(&same)));
        assert!(!compare.agree(&array(&[1, 2, 3, 4]), &array(different)));
    }
}
