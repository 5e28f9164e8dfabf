//! Commands that only look at a list.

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
    let element = match ctx.db.read::<List>(key)? {
        Some(list) => {
            resolve(parse_int(index)?, list.len()).and_then(|at| list.iter_from(at).next())
        }
        None => None,
    };
    match element {
        Some(element) => reply_element(ctx.reply, element),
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
        let elements = list.iter_from(range.start).take(range.len());
        elements.for_each(|element| reply_element(ctx.reply, element));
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
    fn run<'a>(
        &self,
        wanted: Element,
        indexed: impl Iterator<Item = (usize, Element<'a>)>,
        reply: &mut Replies,
    ) -> usize {
        let or_all = |count| if count == 0 { usize::MAX } else { count };
        let matches = indexed.take(or_all(self.compared)).filter(|(_, it)| *it == wanted);
        let matches = matches.skip(self.skipped).take(self.count.map_or(1, or_all));
        matches.map(|(index, _)| reply.count(index)).count()
    }
}

fn lpos(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (search, wanted) = (Search::parse(args.slice(3..))?, Element::of(args.at(2)));
    let start = ctx.reply.position();
    let found = ctx.db.read::<List>(args.at(1))?.map_or(0, |list| match search.from {
        End::Head => search.run(wanted, list.iter().enumerate(), ctx.reply),
        End::Tail => search.run(wanted, (0..list.len()).rev().zip(list.iter().rev()), ctx.reply),
    });
    if search.count.is_some() {
        ctx.reply.enclose(start, Aggregate::Array, found);
    } else if found == 0 {
        ctx.reply.null();
    }
    Ok(Outcome::Done)
}
