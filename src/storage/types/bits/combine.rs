//! Boolean operations over whole strings.

use super::simd;

/// The result is built in blocks that stay in the first-level cache, however many sources it has.
const BLOCK: usize = 8 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
    Xor,
    Not,
    /// In the first source, and in none of the others.
    FirstOnly,
    /// In one of the others, but not in the first.
    OthersOnly,
    /// In the first, and in one of the others.
    FirstAndOthers,
    /// In exactly one source.
    One,
}

/// Fills `result`, which is zeroed and as long as the longest source. Sources end in zeros.
pub fn combine(operator: Operator, first: &[u8], others: &[&[u8]], result: &mut [u8]) {
    let shortest = others.iter().fold(first.len(), |len, other| len.min(other.len()));
    let result = if operator == Operator::And { &mut result[..shortest] } else { result };
    let mut others = without_idle_repeats(others);
    for (index, block) in result.chunks_mut(BLOCK).enumerate() {
        let start = index * BLOCK;
        others.retain(|other| other.len() > start);
        let first = first.get(start..).unwrap_or_default();
        let others = others.iter().map(|other| &other[start..]);
        simd::widest(
            #[inline(always)]
            || combine_block(operator, first, others, block),
        );
    }
}

/// A fourth use of a string undoes or repeats the third, so naming a key often costs no time.
fn without_idle_repeats<'a>(sources: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut sources = sources.to_vec();
    sources.sort_unstable_by_key(|source| (source.as_ptr(), source.len()));
    let repeats = sources.chunk_by(|a, b| std::ptr::eq(*a, *b));
    repeats.flat_map(|uses| uses.iter().take(2 + uses.len() % 2)).copied().collect()
}

#[inline(always)]
fn combine_block<'a>(
    operator: Operator,
    first: &'a [u8],
    others: impl Iterator<Item = &'a [u8]>,
    block: &mut [u8],
) {
    match operator {
        Operator::Not => apply(block, [first], |_, byte| !byte),
        Operator::Or => apply(block, others.chain([first]), |a, b| a | b),
        Operator::Xor => apply(block, others.chain([first]), |a, b| a ^ b),
        Operator::And => {
            apply(block, [first], |_, byte| byte);
            apply(block, others, |a, b| a & b);
        }
        Operator::FirstOnly => {
            apply(block, [first], |_, byte| byte);
            apply(block, others, |a, b| a & !b);
        }
        Operator::OthersOnly => {
            apply(block, others, |a, b| a | b);
            apply(block, [first], |a, b| a & !b);
        }
        Operator::FirstAndOthers => {
            let len = first.len().min(block.len());
            apply(&mut block[..len], others, |a, b| a | b);
            apply(block, [first], |a, b| a & b);
        }
        Operator::One => {
            // Two sources share a pass over what is known so far.
            let (mut seen, mut sources) = ([0; BLOCK], others.chain([first]));
            let mut next = || sources.next().map(|source| &source[..source.len().min(BLOCK)]);
            while let Some(one) = next() {
                let other = next().unwrap_or_default();
                let (short, long) =
                    if one.len() < other.len() { (one, other) } else { (other, one) };
                let (pairs, rest) = (short.iter().zip(long), &long[short.len()..]);
                tally(block, &mut seen, pairs.map(|(a, b)| (a ^ b, a | b)));
                tally(
                    &mut block[short.len()..],
                    &mut seen[short.len()..],
                    rest.iter().map(|&it| (it, it)),
                );
            }
        }
    }
}

/// `more` has the bits that further sources have exactly once, and those that they have at all.
#[inline(always)]
fn tally(once: &mut [u8], seen: &mut [u8], more: impl Iterator<Item = (u8, u8)>) {
    for ((once, seen), (more_once, more_seen)) in once.iter_mut().zip(seen).zip(more) {
        *once = (*once & !more_seen) | (more_once & !*seen);
        *seen |= more_seen;
    }
}

#[inline(always)]
fn apply<'a>(
    block: &mut [u8],
    sources: impl IntoIterator<Item = &'a [u8]>,
    operation: impl Fn(u8, u8) -> u8,
) {
    for source in sources {
        for (result, byte) in block.iter_mut().zip(source) {
            *result = operation(*result, *byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::get;
    use super::Operator::*;
    use super::*;

    #[test]
    fn each_operator_matches_its_definition() {
        let mut rng = fastrand::Rng::with_seed(1);
        let strings = [0, 5, 100, BLOCK, BLOCK + 9, 2 * BLOCK + 1]
            .map(|len| std::iter::repeat_with(|| rng.u8(..)).take(len).collect::<Vec<_>>());
        let operators = [And, Or, Xor, Not, FirstOnly, OthersOnly, FirstAndOthers, One];
        for operator in operators.repeat(20) {
            let count = if operator == Not { 1 } else { rng.usize(1..14) };
            let from = rng.usize(..6);
            let sources: Vec<&[u8]> = (0..count).map(|_| &*strings[rng.usize(from..6)]).collect();
            let mut result = vec![0; sources.iter().map(|source| source.len()).max().unwrap()];
            combine(operator, sources[0], &sources[1..], &mut result);
            for bit in (0..result.len() * 8).step_by(61) {
                let first = get(sources[0], bit);
                let ones = sources.iter().filter(|source| get(source, bit)).count();
                let expected = match operator {
                    And => ones == count,
                    Or => ones > 0,
                    Xor => ones % 2 == 1,
                    Not => !first,
                    FirstOnly => first && ones == 1,
                    OthersOnly => !first && ones > 0,
                    FirstAndOthers => first && ones > 1,
                    One => ones == 1,
                };
                assert_eq!(get(&result, bit), expected, "{operator:?}");
            }
        }
    }
}
