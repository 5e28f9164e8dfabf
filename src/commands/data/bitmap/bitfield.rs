//! `BITFIELD` and `BITFIELD_RO`.

use super::{padded, parse_offset};
use crate::commands::prelude::*;
use crate::protocol::spec::{FlagSet, KeyFlag};
use crate::storage::types::Str;
use crate::storage::types::bits::{Field, Overflow};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Get,
    Set(i64),
    Add(i64),
}

struct Operation {
    action: Action,
    field: Field,
    overflow: Overflow,
}

impl Operation {
    /// The operation's reply, and whether the field changed.
    fn run(&self, string: &mut Str) -> (Option<i64>, bool) {
        let old = self.field.get(string.bytes());
        let wanted = match self.action {
            Action::Get => return (Some(old), false),
            Action::Add(increment) => i128::from(old) + i128::from(increment),
            Action::Set(value) if self.takes_as_unsigned(value) => value.cast_unsigned().into(),
            Action::Set(value) => value.into(),
        };
        let Some(new) = self.field.fit(wanted, self.overflow) else { return (None, false) };
        let within = Field { offset: self.field.offset % 8, ..self.field };
        within.set(string.edit(self.field.bytes()), new);
        (Some(if let Action::Set(_) = self.action { old } else { new }), new != old)
    }

    /// Redis takes a negative value for a very large one if the field is unsigned, or if the
    /// value's distance from the field's maximum overflows.
    fn takes_as_unsigned(&self, value: i64) -> bool {
        let Field { width, signed, .. } = self.field;
        !signed || width < 64 && value < i64::MIN + (1 << (width - 1))
    }
}

fn parse_field(encoding: &[u8], offset: &[u8], limit: usize) -> CmdResult<Field> {
    const INVALID: &str = "ERR Invalid bitfield type. Use something like i16 u8. \
        Note that u64 is not supported but i64 is.";
    let (signed, width) = match encoding.split_first().map(|(s, n)| (s, integer::parse(n))) {
        Some((b'i', Some(width @ 1..=64))) => (true, width as usize),
        Some((b'u', Some(width @ 1..=63))) => (false, width as usize),
        _ => return Err(CmdError::Text(INVALID)),
    };
    let offset = match offset {
        [b'#', index @ ..] => parse_offset(index, width, limit)?,
        bit => parse_offset(bit, 1, limit)?,
    };
    Ok(Field { offset, width, signed })
}

fn parse_operations(mut words: Args, limit: usize) -> CmdResult<Vec<Operation>> {
    let (mut operations, mut overflow) = (Vec::new(), Overflow::Wrap);
    while let Some(word) = words.next() {
        let writing: Option<fn(i64) -> Action> = match (&*keyword(word), words.len()) {
            (b"GET", 2..) => None,
            (b"SET", 3..) => Some(Action::Set),
            (b"INCRBY", 3..) => Some(Action::Add),
            (b"OVERFLOW", 1..) => {
                overflow = match words.next().map(keyword).as_deref() {
                    Some(b"WRAP") => Overflow::Wrap,
                    Some(b"SAT") => Overflow::Saturate,
                    Some(b"FAIL") => Overflow::Fail,
                    _ => return Err(CmdError::Text("ERR Invalid OVERFLOW type specified")),
                };
                continue;
            }
            _ => return Err(CmdError::Syntax),
        };
        let field = parse_field(words.at(0), words.at(1), limit)?;
        let action = writing.map_or(Ok(Action::Get), |with| parse_int(words.at(2)).map(with))?;
        words = words.slice(2 + usize::from(writing.is_some())..);
        operations.push(Operation { action, field, overflow });
    }
    Ok(operations)
}

/// How long the string must be for the writes, if there are any.
fn written_len(operations: &[Operation]) -> Option<usize> {
    let writes = operations.iter().filter(|operation| operation.action != Action::Get);
    writes.map(|operation| operation.field.bytes().end).max()
}

pub(super) fn key_flags(args: Args) -> FlagSet<KeyFlag> {
    let mut words = args.slice(2..);
    while let Some(word) = words.next() {
        words = match (&*keyword(word), words.len()) {
            (b"GET", 2..) => words.slice(2..),
            (b"OVERFLOW", 1..) => words.slice(1..),
            _ => return FlagSet::<KeyFlag>::of(&[Rw, Access, Update]),
        };
    }
    FlagSet::<KeyFlag>::of(&[Ro, Access])
}

pub(super) fn bitfield(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let (key, operations) = (args.at(1), parse_operations(args.slice(2..), ctx.string_limit())?);
    let Some(len) = written_len(&operations) else { return read(ctx, key, &operations) };
    let (string, grew) = padded(ctx.db, key, len)?;
    ctx.reply.array(operations.len());
    let mut changes = 0;
    for operation in &operations {
        let (reply, wrote) = operation.run(string);
        changes += usize::from(wrote || grew && reply.is_some() && operation.action != Action::Get);
        match reply {
            Some(value) => ctx.reply.integer(value),
            None => ctx.reply.null(),
        }
    }
    if changes > 0 {
        ctx.db.changed_by(changes, key, Event::String("setbit"));
    } else if grew {
        // Every write failed, but a replica must have the padding too.
        ctx.db.changed_by(0, key, Event::Unannounced);
    }
    Ok(Outcome::Done)
}

pub(super) fn bitfield_ro(ctx: &mut Ctx, args: Args) -> CmdResult<Outcome> {
    let operations = parse_operations(args.slice(2..), ctx.string_limit())?;
    if written_len(&operations).is_some() {
        return Err(CmdError::Text("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    read(ctx, args.at(1), &operations)
}

fn read(ctx: &mut Ctx, key: &[u8], operations: &[Operation]) -> CmdResult<Outcome> {
    let bytes = ctx.db.read::<Str>(key)?.map_or(&[][..], Str::bytes);
    ctx.reply.array(operations.len());
    operations.iter().for_each(|operation| ctx.reply.integer(operation.field.get(bytes)));
    Ok(Outcome::Done)
}
