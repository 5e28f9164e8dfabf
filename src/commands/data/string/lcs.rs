//! `LCS`: the longest common subsequence of two strings.

use crate::commands::prelude::*;
use crate::engine::keyspace::KeyError;
use crate::storage::types::Str;

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("lcs", AtLeast(3), &[ReadOnly], lcs).alone()
        .keys(&[KeySpec::range(1, 1, 1, &[Ro, Access])])
        .doc("7.0.0", "key1 key2 [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]",
            "Finds the most bytes that two strings have in the same order."),
];

/// Redis spends this much on each pair of positions, and refuses a table above
/// `proto-max-bulk-len`. The same limit bounds time and memory here.
const REDIS_CELL_BYTES: usize = 4;

fn lcs(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let keys: [_; 2] = args.fixed();
    for key in keys {
        ctx.db.locate(key, Intent::Read)?;
    }
    let [first, second] = keys.map(|key| match ctx.db.peek::<Str>(key) {
        Ok(string) => Ok(string.map_or(&[][..], Str::bytes)),
        Err(KeyError::WrongType) => {
            Err(CmdError::Text("ERR The specified keys must contain string values"))
        }
        Err(error) => Err(error.into()),
    });
    let (first, second) = (first?, second?);
    let options = Options::parse(args.slice(3..))?;
    let cells = (first.len() + 1).saturating_mul(second.len() + 1);
    if cells.saturating_mul(REDIS_CELL_BYTES) > ctx.config.proto_max_bulk_len {
        return Err(CmdError::Text(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len",
        ));
    }

    let runs = common_runs(first, second);
    if options.indexes {
        reply_indexes(ctx.reply, &runs, &options);
    } else if options.length {
        ctx.reply.count(total_len(&runs));
    } else {
        let pieces = runs.iter().rev().map(|run| &first[run.starts[0]..][..run.len]);
        ctx.reply.bulk(pieces.collect::<Vec<_>>().concat());
    }
    Ok(Outcome::Done)
}

#[derive(Default)]
struct Options {
    length: bool,
    indexes: bool,
    with_run_lengths: bool,
    shortest_run: i64,
}

impl Options {
    fn parse(mut words: Args) -> CmdResult<Self> {
        let mut options = Self::default();
        while let Some(word) = words.next() {
            match &*keyword(word) {
                b"LEN" => options.length = true,
                b"IDX" => options.indexes = true,
                b"WITHMATCHLEN" => options.with_run_lengths = true,
                b"MINMATCHLEN" => {
                    options.shortest_run = parse_int(words.next().ok_or(CmdError::Syntax)?)?;
                }
                _ => return Err(CmdError::Syntax),
            }
        }
        if options.length && options.indexes {
            return Err(CmdError::Text(
                "ERR If you want both the length and indexes, please just use IDX.",
            ));
        }
        Ok(options)
    }
}

fn reply_indexes(reply: &mut Replies, runs: &[Run], options: &Options) {
    let shown = runs.iter().filter(|run| run.len as i64 >= options.shortest_run);
    reply.map(2);
    reply.field("matches").array(shown.clone().count());
    for run in shown {
        reply.array(2 + usize::from(options.with_run_lengths));
        for start in run.starts {
            reply.array(2);
            reply.count(start);
            reply.count(start + run.len - 1);
        }
        if options.with_run_lengths {
            reply.count(run.len);
        }
    }
    reply.field("len").count(total_len(runs));
}

/// A stretch of the subsequence that is unbroken in both strings.
struct Run {
    starts: [usize; 2],
    len: usize,
}

fn total_len(runs: &[Run]) -> usize {
    runs.iter().map(|run| run.len).sum()
}

/// The runs from last to first. Of several longest subsequences, this picks the one Redis does.
fn common_runs(first: &[u8], second: &[u8]) -> Vec<Run> {
    let width = second.len().div_ceil(64);
    let dispensable = dispensable_bits(first, second, width);
    let mut runs: Vec<Run> = Vec::new();
    let mut ends = [first.len(), second.len()];
    while let [Some(row), Some(column)] = ends.map(|end| end.checked_sub(1)) {
        if first[row] == second[column] {
            let len = runs.pop_if(|run| run.starts == ends).map_or(0, |run| run.len);
            ends = [row, column];
            runs.push(Run { starts: ends, len: len + 1 });
        } else if dispensable[row * width + column / 64] >> (column % 64) & 1 == 1 {
            ends[1] = column;
        } else {
            ends[0] = row;
        }
    }
    runs
}

/// A row of `width` words for each byte of `first`. A bit is set if `first[..=row]` has as much in
/// common with `second[..column]` as with `second[..=column]`.
///
/// This is the bit-vector recurrence of Crochemore, Iliopoulos, Pinzon and Reid, which fills 64
/// cells with one addition.
fn dispensable_bits(first: &[u8], second: &[u8], width: usize) -> Vec<u64> {
    let mut occurrences: [Option<Vec<u64>>; 256] = [const { None }; 256];
    let mut rows = Vec::with_capacity(first.len() * width);
    let mut row = vec![u64::MAX; width];
    for &byte in first {
        let matches = occurrences[usize::from(byte)].get_or_insert_with(|| {
            let mut bits = vec![0; width];
            memchr::memchr_iter(byte, second).for_each(|at| bits[at / 64] |= 1 << (at % 64));
            bits
        });
        let mut carry = false;
        for (word, &matches) in row.iter_mut().zip(&*matches) {
            let sum;
            (sum, carry) = word.carrying_add(*word & matches, carry);
            *word = sum | (*word & !matches);
        }
        rows.extend_from_slice(&row);
    }
    rows
}
