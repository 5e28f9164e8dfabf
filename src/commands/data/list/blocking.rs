//! Pops and moves that wait for a list. Each is journalled as its non-blocking form.

use std::ops::Range;

use super::ends::{MOVED, Popped, move_element, parse_end, pop_command, pop_from};
use crate::commands::data::multi_pop::MultiPop;
use crate::commands::prelude::*;
use crate::storage::table::Kind;
use crate::storage::types::End::{self, Head, Tail};

const POPPED: &[KeySpec] = &[KeySpec::range(1, -2, 1, &[Rw, Access, Delete])];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("blpop", AtLeast(3), &[Write, Blocking], |ctx, args| pop(ctx, args, Head)).keys(POPPED)
        .doc("2.0.0", "key [key ...] timeout", "Takes the head of the first list that has one, or waits for it."),
    Command::new("brpop", AtLeast(3), &[Write, Blocking], |ctx, args| pop(ctx, args, Tail)).keys(POPPED)
        .doc("2.0.0", "key [key ...] timeout", "Takes the tail of the first list that has one, or waits for it."),
    Command::new("blmpop", AtLeast(5), &[Write, Blocking], blmpop)
        .keys(&[KeySpec::counted(2, &[Rw, Access, Delete])])
        .doc("7.0.0", "timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]", "Does LMPOP, or waits until it can."),
    Command::new("blmove", Exactly(6), &[Write, DenyOom, Blocking], blmove).keys(MOVED).traits(Traits::NULL_IF_EMPTY)
        .doc("6.2.0", "source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout", "Does LMOVE, or waits until it can."),
    Command::new("brpoplpush", Exactly(4), &[Write, DenyOom, Blocking], |ctx, args| move_as(ctx, args, Tail, Head, "RPOPLPUSH"))
        .keys(MOVED).traits(Traits::NULL_IF_EMPTY)
        .doc("2.2.0", "source destination timeout", "Does RPOPLPUSH, or waits until it can."),
];

fn wait(keys: Range<usize>, timeout: Option<Millis>) -> CmdResult<Outcome> {
    Ok(Outcome::Blocked(Wait::new(Kind::List, keys, timeout)))
}

fn pop(ctx: &mut Ctx, args: Args, end: End) -> CmdResult<Outcome> {
    let last = args.len() - 1;
    let timeout = parse_timeout_seconds(args.at(last), ctx.db.now())?;
    for key in args.slice(1..last) {
        if pop_from(ctx, key, end, Popped::One, true)?.is_some() {
            ctx.db.journal_as(|record| record.word(pop_command(end)).word(key));
            return Ok(Outcome::Done);
        }
    }
    wait(1..last, timeout)
}

fn blmpop(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let pop = MultiPop::parse(args.slice(2..), parse_end)?;
    let timeout = parse_timeout_seconds(args.at(1), ctx.db.now())?;
    if pop.serve(ctx)? { Ok(Outcome::Done) } else { wait(3..3 + pop.keys.len(), timeout) }
}

fn blmove(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    move_as(ctx, args, parse_end(args.at(3))?, parse_end(args.at(4))?, "LMOVE")
}

fn move_as(ctx: &mut Ctx, args: Args, from: End, to: End, plain: &str) -> CmdResult<Outcome> {
    let last = args.len() - 1;
    let timeout = parse_timeout_seconds(args.at(last), ctx.db.now())?;
    if !move_element(ctx, args, from, to)? {
        return Ok(Outcome::Blocked(Wait::new(Kind::List, 1..2, timeout).moving_to(2)));
    }
    ctx.db.journal_as(|record| record.word(plain).words(args.slice(1..last)));
    Ok(Outcome::Done)
}
