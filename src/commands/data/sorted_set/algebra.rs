//! Unions, intersections and differences of sorted sets and plain sets.

use super::input::Input;
use super::{collect, reply_pairs, sort};
use crate::base::{double, hash};
use crate::commands::data::key::dump::journal_outcome;
use crate::commands::data::store;
use crate::commands::prelude::*;
use crate::storage::types::sorted_set::Pair;

/// How many members a command may read again because a key is named more than once.
const REREAD_LIMIT: usize = 100_000_000;

const LISTING: &[KeySpec] = &[KeySpec::counted(1, &[Ro, Access])];
const STORING: &[KeySpec] = &[KeySpec::at(1, &[Ow, Update]), KeySpec::counted(2, &[Ro, Access])];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("zunion", AtLeast(3), &[ReadOnly], |ctx, args| list(ctx, args, "zunion", Operation::Union)).keys(LISTING)
        .doc("6.2.0", "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>] [WITHSCORES]", "Lists the members that are in any of several sorted sets."),
    Command::new("zinter", AtLeast(3), &[ReadOnly], |ctx, args| list(ctx, args, "zinter", Operation::Intersection)).keys(LISTING)
        .doc("6.2.0", "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>] [WITHSCORES]", "Lists the members that are in all of several sorted sets."),
    Command::new("zdiff", AtLeast(3), &[ReadOnly], |ctx, args| list(ctx, args, "zdiff", Operation::Difference)).keys(LISTING)
        .doc("6.2.0", "numkeys key [key ...] [WITHSCORES]", "Lists the members that are in only the first of several sorted sets."),
    Command::new("zunionstore", AtLeast(4), &[Write, DenyOom], |ctx, args| keep(ctx, args, "zunionstore", Operation::Union)).keys(STORING)
        .doc("2.0.0", "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>]", "Stores what ZUNION would list."),
    Command::new("zinterstore", AtLeast(4), &[Write, DenyOom], |ctx, args| keep(ctx, args, "zinterstore", Operation::Intersection)).keys(STORING)
        .doc("2.0.0", "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX | COUNT>]", "Stores what ZINTER would list."),
    Command::new("zdiffstore", AtLeast(4), &[Write, DenyOom], |ctx, args| keep(ctx, args, "zdiffstore", Operation::Difference)).keys(STORING)
        .doc("6.2.0", "destination numkeys key [key ...]", "Stores what ZDIFF would list."),
    Command::new("zintercard", AtLeast(3), &[ReadOnly], zintercard).keys(LISTING)
        .doc("7.0.0", "numkeys key [key ...] [LIMIT limit]", "Counts the members that are in all of several sorted sets."),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Listed,
    Stored,
    Counted,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Aggregation {
    #[default]
    Sum,
    Min,
    Max,
    /// A sum in which every score is 1.
    Count,
}

impl Aggregation {
    fn parse(word: &[u8]) -> CmdResult<Self> {
        match &*keyword(word) {
            b"SUM" => Ok(Self::Sum),
            b"MIN" => Ok(Self::Min),
            b"MAX" => Ok(Self::Max),
            b"COUNT" => Ok(Self::Count),
            _ => Err(CmdError::Syntax),
        }
    }

    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count { weight } else { score * weight }
    }

    fn combine(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => zero_if_nan(total + score),
            Self::Min if score < total => score,
            Self::Max if score > total => score,
            Self::Min | Self::Max => total,
        }
    }
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

#[derive(Default)]
struct Request<'a> {
    /// Each with its weight.
    inputs: Vec<(Input<'a>, f64)>,
    aggregation: Aggregation,
    with_scores: bool,
    /// Zero is none.
    limit: usize,
}

impl<'a> Request<'a> {
    /// `words` start at the number of keys. A key of the wrong type wins over a bad option.
    fn parse(
        db: &'a mut Keyspace,
        words: Args,
        command: &str,
        operation: Operation,
        output: Output,
    ) -> CmdResult<Self> {
        let count = match parse_int(words.at(0))? {
            count @ 1.. if (count as usize) < words.len() => count as usize,
            1.. => return Err(CmdError::Syntax),
            _ => {
                let text = format!("ERR at least 1 input key is needed for '{command}' command");
                return Err(CmdError::formatted(text));
            }
        };
        let inputs = Input::read_all(db, words.slice(1..=count))?.into_iter();
        let mut request = Self { inputs: inputs.map(|it| (it, 1.0)).collect(), ..Self::default() };

        let has_weights = operation != Operation::Difference && output != Output::Counted;
        let mut options = words.slice(count + 1..);
        while let Some(word) = options.next() {
            let mut operand = || options.next().ok_or(CmdError::Syntax);
            match &*keyword(word) {
                b"AGGREGATE" if has_weights => {
                    request.aggregation = Aggregation::parse(operand()?)?
                }
                b"WITHSCORES" if output == Output::Listed => request.with_scores = true,
                b"LIMIT" if output == Output::Counted => {
                    request.limit = parse_at_least(operand()?, 0, "ERR LIMIT can't be negative")?;
                }
                b"WEIGHTS" if has_weights && options.len() >= count => {
                    for ((_, weight), word) in request.inputs.iter_mut().zip(&mut options) {
                        let invalid = CmdError::Text("ERR weight value is not a float");
                        *weight = double::parse(word).ok_or(invalid)?;
                    }
                }
                _ => return Err(CmdError::Syntax),
            }
        }
        let sizes = request.inputs.iter().map(|(input, _)| input.len());
        check_repeats(words.slice(1..=count).zip(sizes))?;
        // Smallest first, which is also the order in which Redis adds scores up and rounds them.
        if operation != Operation::Difference {
            request.inputs.sort_by_key(|(input, _)| input.len());
        }
        Ok(request)
    }

    /// In no particular order.
    fn result(&self, operation: Operation) -> Vec<Pair<'_>> {
        match operation {
            Operation::Union => self.union(),
            Operation::Intersection => self.intersection().collect(),
            Operation::Difference => self.difference(),
        }
    }

    fn union(&self) -> Vec<Pair<'_>> {
        let largest = self.inputs.last().map_or(0, |(input, _)| input.len());
        let mut totals = hash::Map::with_capacity_and_hasher(largest, hash::Seeded);
        for (input, weight) in &self.inputs {
            input.pairs().for_each(|(member, score)| {
                let score = zero_if_nan(self.aggregation.weigh(score, *weight));
                let combine = |total: &mut f64| *total = self.aggregation.combine(*total, score);
                totals.entry(member).and_modify(combine).or_insert(score);
            });
        }
        totals.into_iter().collect()
    }

    fn intersection(&self) -> impl Iterator<Item = Pair<'_>> {
        let ((first, weight), others) = (&self.inputs[0], &self.inputs[1..]);
        let by = self.aggregation;
        first.candidates().filter_map(move |(member, score)| {
            let start = zero_if_nan(by.weigh(score, *weight));
            let total = others.iter().try_fold(start, |total, (other, weight)| {
                Some(by.combine(total, by.weigh(other.score(member)?, *weight)))
            });
            Some((member, total?))
        })
    }

    fn difference(&self) -> Vec<Pair<'_>> {
        let (first, others) = (&self.inputs[0].0, &self.inputs[1..]);
        // Each of the others is probed or walked, whichever is less work.
        let (small, large): (Vec<_>, Vec<_>) =
            others.iter().map(|(other, _)| other).partition(|other| other.len() < first.len() / 2);
        let walked = small.into_iter().flat_map(Input::pairs);
        let excluded: hash::Map<_, _> = walked.map(|(member, _)| (member, ())).collect();
        let is_kept = |(member, _): &Pair| {
            !excluded.contains_key(member) && large.iter().all(|it| it.score(member).is_none())
        };
        first.pairs().filter(is_kept).collect()
    }
}

/// Each mention of a key costs a pass over its value, so repeating a large key could take hours.
fn check_repeats<'a>(inputs: impl Iterator<Item = (&'a [u8], usize)> + Clone) -> CmdResult {
    let total: usize = inputs.clone().map(|(_, len)| len).sum();
    if total <= REREAD_LIMIT {
        return Ok(());
    }
    let distinct: usize = inputs.collect::<hash::Map<_, _>>().values().sum();
    if total - distinct <= REREAD_LIMIT.max(distinct) {
        return Ok(());
    }
    Err(CmdError::formatted(format!(
        "ERR too many repeated keys, their repeats are limited to {REREAD_LIMIT} members in all"
    )))
}

fn list(ctx: &mut Ctx, args: Args, name: &str, operation: Operation) -> CmdResult<Outcome> {
    let request = Request::parse(ctx.db, args.slice(1..), name, operation, Output::Listed)?;
    let mut pairs = request.result(operation);
    sort(&mut pairs);
    reply_pairs(ctx.reply, pairs.into_iter(), request.with_scores);
    Ok(Outcome::Done)
}

fn keep(ctx: &mut Ctx, args: Args, name: &'static str, operation: Operation) -> CmdResult<Outcome> {
    let request = Request::parse(ctx.db, args.slice(2..), name, operation, Output::Stored)?;
    let entry = collect(args.at(1), request.result(operation), ctx.config);
    let is_new_option = request.aggregation == Aggregation::Count;
    let outcome = store(ctx, args.at(1), entry, Event::SortedSet(name))?;
    if is_new_option {
        journal_outcome(ctx, args.at(1))?;
    }
    Ok(outcome)
}

fn zintercard(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (words, operation) = (args.slice(1..), Operation::Intersection);
    let request = Request::parse(ctx.db, words, "zintercard", operation, Output::Counted)?;
    let limit = if request.limit == 0 { usize::MAX } else { request.limit };
    ctx.reply.count(request.intersection().take(limit).count());
    Ok(Outcome::Done)
}
