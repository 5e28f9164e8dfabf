//! Commands that only look at a list.

use std::ops::ControlFlow::{Break, Continue};

use super::{parse_directed, reply_element, resolve};
use crate::commands::data::index_range;
use crate::commands::prelude::*;
use crate::storage::types::{Element, End, List};

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("llen", Exactly(2), &[ReadOnly, Fast], llen).keys(INSPECTS).brief()
        .doc("1.0.0", "key", "Counts the elements of a list."),
    Command::new("lindex", Exactly(3), &[ReadOnly], lindex).keys(READS)
        .doc("1.0.0", "key index", "Gives the element at an index."),
    Command::new("lrange", Exactly(4), &[ReadOnly], lrange).keys(READS)
        .doc("1.0.0", "key start stop", "Gives the elements between two indexes."),
    Command::new("lpos", AtLeast(3), &[ReadOnly], lpos).keys(READS)
        .doc("6.0.6", "key element [RANK rank] [COUNT count] [MAXLEN length]",
            "Finds where an element occurs in a list."),
];

fn llen(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.db.read::<List>(args.at(1))?.map_or(0, List::len));
    Ok(Outcome::Done)
}

fn lindex(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, index] = args.fixed();
    let found = match ctx.db.read::<List>(key)? {
        Some(list) => resolve(parse_int(index)?, list.len()).map(|at| (list, at)),
        None => None,
    };
    match found {
        Some((list, at)) => list.walk(End::Head, at..at + 1, |it| reply_element(ctx.reply, it)),
        None => ctx.reply.null(),
    }
    Ok(Outcome::Done)
}

fn lrange(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let [key, start, stop] = args.fixed();
    let (start, stop) = (parse_int(start)?, parse_int(stop)?);
    let list = ctx.db.read::<List>(key)?;
    let range = index_range(start, stop, list.map_or(0, List::len));
    ctx.reply.array(range.len());
    if let Some(list) = list {
        list.walk(End::Head, range, |element| reply_element(ctx.reply, element));
    }
    Ok(Outcome::Done)
}

struct Search {
    from: End,
    skipped: usize,
    /// Zero asks for every match. Without `COUNT` the reply is not an array.
    count: Option<usize>,
    compared: usize,
}

impl Search {
    fn parse(mut options: Args) -> CmdResult<Self> {
        const ZERO_RANK: &str = "ERR RANK can't be zero: use 1 to start from the first match, 2 \
            from the second ... or use negative to start from the end of the list";
        let mut search = Self { from: End::Head, skipped: 0, count: None, compared: 0 };
        while let Some(option) = options.next() {
            let value = options.next().ok_or(CmdError::Syntax)?;
            match &*keyword(option) {
                b"RANK" => {
                    let (from, rank) = parse_directed(value)?;
                    search.from = from;
                    search.skipped = rank.checked_sub(1).ok_or(CmdError::Text(ZERO_RANK))?;
                }
                b"COUNT" => {
                    search.count = Some(parse_at_least(value, 0, "ERR COUNT can't be negative")?);
                }
                b"MAXLEN" => {
                    search.compared = parse_at_least(value, 0, "ERR MAXLEN can't be negative")?;
                }
                _ => return Err(CmdError::Syntax),
            }
        }
        Ok(search)
    }

    /// Replies with the index of each match, and says how many there were.
    fn run(&self, list: &List, wanted: Element, reply: &mut Replies) -> usize {
        let or_all = |count| if count == 0 { usize::MAX } else { count };
        let (most_compared, most_found) = (or_all(self.compared), self.count.map_or(1, or_all));
        let (mut compared, mut matches, mut found) = (0, 0, 0);
        _ = list.try_walk(self.from, 0, |element| {
            compared += 1;
            if element == wanted {
                matches += 1;
                if matches > self.skipped {
                    let is_forward = self.from == End::Head;
                    reply.count(if is_forward { compared - 1 } else { list.len() - compared });
                    found += 1;
                }
            }
            if compared == most_compared || found == most_found { Break(()) } else { Continue(()) }
        });
        found
    }
}

fn lpos(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (search, wanted) = (Search::parse(args.slice(3..))?, Element::of(args.at(2)));
    let start = ctx.reply.position();
    let list = ctx.db.read::<List>(args.at(1))?;
    let found = list.map_or(0, |list| search.run(list, wanted, ctx.reply));
    if search.count.is_some() {
        ctx.reply.enclose(start, Aggregate::Array, found);
    } else if found == 0 {
        ctx.reply.null();
    }
    Ok(Outcome::Done)
}
