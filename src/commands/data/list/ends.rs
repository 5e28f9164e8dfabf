//! Pushing, popping and moving at the ends of lists.

use std::iter::once;

use super::{limit, pack_if_small, reply_element};
use crate::commands::data::multi_pop::MultiPop;
use crate::commands::data::note_removal;
use crate::commands::prelude::*;
use crate::storage::types::End::{self, Head, Tail};
use crate::storage::types::List;

pub(super) const MOVED: &[KeySpec] = &[READS_AND_DELETES[0], KeySpec::at(2, &[Rw, Insert])];

#[rustfmt::skip]
pub(in crate::commands) const COMMANDS: &[Command] = &[
    Command::new("lpush", AtLeast(3), &[Write, DenyOom, Fast], |ctx, args| push(ctx, args, Head)).keys(INSERTS).brief()
        .doc("1.0.0", "key element [element ...]", "Adds elements at the head of a list."),
    Command::new("rpush", AtLeast(3), &[Write, DenyOom, Fast], |ctx, args| push(ctx, args, Tail)).keys(INSERTS).brief()
        .doc("1.0.0", "key element [element ...]", "Adds elements at the tail of a list."),
    Command::new("lpushx", AtLeast(3), &[Write, DenyOom, Fast], |ctx, args| pushx(ctx, args, Head)).keys(INSERTS)
        .doc("2.2.0", "key element [element ...]", "Adds elements at the head of a list, if there is one."),
    Command::new("rpushx", AtLeast(3), &[Write, DenyOom, Fast], |ctx, args| pushx(ctx, args, Tail)).keys(INSERTS)
        .doc("2.2.0", "key element [element ...]", "Adds elements at the tail of a list, if there is one."),
    Command::new("lpop", AtLeast(2), &[Write, Fast], |ctx, args| pop(ctx, args, Head)).keys(READS_AND_DELETES).brief()
        .doc("1.0.0", "key [count]", "Takes elements from the head of a list."),
    Command::new("rpop", AtLeast(2), &[Write, Fast], |ctx, args| pop(ctx, args, Tail)).keys(READS_AND_DELETES).brief()
        .doc("1.0.0", "key [count]", "Takes elements from the tail of a list."),
    Command::new("lmpop", AtLeast(4), &[Write], lmpop).keys(&[KeySpec::counted(1, &[Rw, Access, Delete])])
        .doc("7.0.0", "numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
            "Takes elements from the first of several lists that has any."),
    Command::new("lmove", Exactly(5), &[Write, DenyOom], lmove).keys(MOVED)
        .doc("6.2.0", "source destination <LEFT | RIGHT> <LEFT | RIGHT>",
            "Moves an element from an end of one list to an end of another."),
    Command::new("rpoplpush", Exactly(3), &[Write, DenyOom], |ctx, args| move_or_null(ctx, args, Tail, Head))
        .keys(MOVED)
        .doc("1.2.0", "source destination", "Moves an element from the tail of one list to the head of another."),
];

pub(super) fn parse_end(word: &[u8]) -> CmdResult<End> {
    match &*keyword(word) {
        b"LEFT" => Ok(Head),
        b"RIGHT" => Ok(Tail),
        _ => Err(CmdError::Syntax),
    }
}

#[inline]
fn push_event(end: End) -> Event {
    Event::List(if end == Head { "lpush" } else { "rpush" })
}

#[inline]
fn pop_event(end: End) -> &'static str {
    if end == Head { "lpop" } else { "rpop" }
}

pub(super) fn pop_command(end: End) -> &'static str {
    if end == Head { "LPOP" } else { "RPOP" }
}

#[inline]
fn push(ctx: &mut Ctx, args: Args, end: End) -> CmdResult<Outcome> {
    let (key, limit) = (args.at(1), limit(ctx));
    let list = ctx.db.write_or_create::<List>(key)?;
    list.push(end, args.slice(2..), limit);
    ctx.reply.count(list.len());
    ctx.db.changed_by(args.len() - 2, key, push_event(end));
    Ok(Outcome::Done)
}

fn pushx(ctx: &mut Ctx, args: Args, end: End) -> CmdResult<Outcome> {
    if ctx.db.locate(args.at(1), Intent::Internal)?.exists() {
        return push(ctx, args, end);
    }
    ctx.reply.count(0);
    Ok(Outcome::Done)
}

/// The reply of a command that pops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Popped {
    /// The element alone.
    One,
    /// An array of up to this many.
    Many(usize),
}

/// Pops into the reply, after the key if it is `named`. Says how many, if there is a list.
#[inline(always)]
pub(super) fn pop_from(
    ctx: &mut Ctx,
    key: &[u8],
    end: End,
    popped: Popped,
    named: bool,
) -> CmdResult<Option<usize>> {
    let limit = limit(ctx);
    let Some(list) = ctx.db.write::<List>(key)? else { return Ok(None) };
    if named {
        ctx.reply.array(2);
        ctx.reply.bulk(key);
    }
    let mut count = 1;
    if let Popped::Many(most) = popped {
        count = most.min(list.len());
        ctx.reply.array(count);
    }
    list.walk(end, 0..count, |element| reply_element(ctx.reply, element));
    if count > 0 {
        // A queue whose workers keep up loses its only element each time, and is then deleted.
        let emptied = list.len() == 1 || {
            list.cut(end, count);
            pack_if_small(list, limit)
        };
        note_removal(ctx, key, Event::List(pop_event(end)), count, emptied)?;
    }
    Ok(Some(count))
}

#[inline]
fn pop(ctx: &mut Ctx, args: Args, end: End) -> CmdResult<Outcome> {
    let popped = match args.len() {
        2 => Popped::One,
        3 => Popped::Many(parse_count(args.at(2))?),
        _ => return Err(CmdError::Arity),
    };
    match pop_from(ctx, args.at(1), end, popped, false)? {
        None if popped == Popped::One => ctx.reply.null(),
        None => ctx.reply.null_array(),
        Some(_) => {}
    }
    Ok(Outcome::Done)
}

impl MultiPop<'_, End> {
    /// Whether any key had a list.
    pub(super) fn serve(&self, ctx: &mut Ctx) -> CmdResult<bool> {
        for key in self.keys {
            if let Some(count) = pop_from(ctx, key, self.end, Popped::Many(self.count), true)? {
                ctx.db.journal_as(|record| {
                    record.word(pop_command(self.end)).word(key).integer(count)
                });
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn lmpop(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    if !MultiPop::parse(args.slice(1..), parse_end)?.serve(ctx)? {
        ctx.reply.null_array();
    }
    Ok(Outcome::Done)
}

fn lmove(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    move_or_null(ctx, args, parse_end(args.at(3))?, parse_end(args.at(4))?)
}

fn move_or_null(ctx: &mut Ctx, args: Args, from: End, to: End) -> CmdResult<Outcome> {
    if !move_element(ctx, args, from, to)? {
        ctx.reply.null();
    }
    Ok(Outcome::Done)
}

/// Moves between the command's first two keys and replies, unless there is no source.
pub(super) fn move_element(ctx: &mut Ctx, args: Args, from: End, to: End) -> CmdResult<bool> {
    let ([source, destination], limit) = (args.fixed(), limit(ctx));
    let outermost = ctx.db.write::<List>(source)?.and_then(|list| list.get(from, 0));
    let Some(text) = outermost else { return Ok(false) };

    // A rotation pops first, so that a full list keeps its encoding.
    let rotates = source == destination;
    let list = ctx.db.write_or_create::<List>(destination)?;
    list.cut(from, rotates.into());
    list.push(to, once(&text[..]), limit);
    ctx.db.also_changed(destination, push_event(to));

    let list = ctx.db.locate(source, Intent::Internal)?.into_value::<List>()?;
    let list = list.expect("the source has just been read");
    list.cut(from, (!rotates).into());
    let emptied = pack_if_small(list, limit);
    note_removal(ctx, source, Event::List(pop_event(from)), 1, emptied)?;
    ctx.reply.bulk(text);
    Ok(true)
}
