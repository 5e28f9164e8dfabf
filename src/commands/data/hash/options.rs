//! The arguments of commands with a `FIELDS` clause. Redis words its errors in three ways.

use crate::commands::data::deadline::{Condition, Lifetime, Presence, TimeForm};
use crate::commands::prelude::*;

/// The latest deadline that Redis lets a field have.
const LATEST: UnixMillis = UnixMillis((1 << 46) - 1);
const FIELDS_TWICE: CmdError = CmdError::Text("ERR FIELDS keyword specified multiple times");
const FIELDS_MISSING: CmdError = CmdError::Text("ERR missing FIELDS argument");

/// What the meaning of a time depends on.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    now: UnixMillis,
    /// The command comes from a primary or a file. Valkey allows later deadlines, which are lowered.
    is_trusted: bool,
}

impl Timing {
    pub(super) fn of(ctx: &Ctx) -> Self {
        Self { now: ctx.db.now(), is_trusted: ctx.db.is_replaying() }
    }
}

pub(super) fn parse_deadline(
    word: &[u8],
    form: TimeForm,
    Timing { now, is_trusted }: Timing,
) -> CmdResult<UnixMillis> {
    let time @ 0.. = parse_int(word)? else {
        return Err(CmdError::Text("ERR invalid expire time, must be >= 0"));
    };
    match form.deadline(time, now)? {
        deadline if deadline <= LATEST || is_trusted => Ok(deadline.min(LATEST)),
        _ => Err(CmdError::InvalidExpireTime),
    }
}

/// The fields of `COMMAND key FIELDS numfields field...`.
pub(super) fn trailing_fields(args: Args) -> CmdResult<Args> {
    Err(CmdError::Text(match integer::parse(args.at(3)) {
        _ if !args.at(2).eq_ignore_ascii_case(b"FIELDS") => {
            "ERR Mandatory argument FIELDS is missing or not at the right position"
        }
        None | Some(..=0) => "ERR Number of fields must be a positive integer",
        Some(count) if count as usize == args.len() - 4 => return Ok(args.slice(4..)),
        Some(_) => "ERR The `numfields` parameter must match the number of arguments",
    }))
}

/// Takes a count from `words`, and then `width` words for each field.
fn take_counted<'a>(
    words: &mut Args<'a>,
    width: usize,
    bad_count: &'static str,
) -> CmdResult<Args<'a>> {
    let count = integer::parse(words.next().ok_or(CmdError::Arity)?);
    let count = count.filter(|count| (1..=i32::MAX.into()).contains(count));
    let len = count.ok_or(CmdError::Text(bad_count))? as usize * width;
    if len > words.len() {
        return Err(CmdError::Text("ERR wrong number of arguments"));
    }
    let fields = words.slice(..len);
    *words = words.slice(len..);
    Ok(fields)
}

fn unknown(word: &[u8]) -> CmdError {
    // Redis echoes the word as a C string.
    let word = &word[..memchr::memchr(0, word).unwrap_or(word.len())];
    CmdError::joined(&[b"ERR unknown argument: ", word])
}

/// Reads `[NX | XX | GT | LT] FIELDS numfields field...`, in either order.
pub(super) fn parse_condition_and_fields(mut words: Args) -> CmdResult<(Condition, Args)> {
    let (mut condition, mut fields) = (Condition::default(), None);
    while let Some(word) = words.next() {
        match &*keyword(word) {
            option if condition.accept(option) => {}
            b"FIELDS" if fields.is_some() => return Err(FIELDS_TWICE),
            b"FIELDS" if words.len() < 2 => {
                return Err(CmdError::Text(
                    "ERR FIELDS requires at least numfields and one field argument",
                ));
            }
            b"FIELDS" => {
                let bad_count = "ERR Parameter `numFields` should be greater than 0";
                fields = Some(take_counted(&mut words, 1, bad_count)?);
            }
            _ => return Err(unknown(word)),
        }
    }
    let fields = fields.ok_or(FIELDS_MISSING)?;
    if condition.count() > 1 {
        return Err(CmdError::Text("ERR Multiple condition flags specified"));
    }
    Ok((condition, fields))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FieldCommand {
    Get,
    Set,
}

/// What follows the key of `HGETEX` or `HSETEX`.
#[derive(Default)]
pub(super) struct FieldOptions<'a> {
    /// For `HSETEX`, each with its value.
    pub(super) fields: Args<'a>,
    pub(super) lifetime: Option<Lifetime>,
    pub(super) presence: Option<Presence>,
}

impl<'a> FieldOptions<'a> {
    pub(super) fn parse(
        mut words: Args<'a>,
        command: FieldCommand,
        timing: Timing,
    ) -> CmdResult<Self> {
        let (width, untimed, name) = match command {
            FieldCommand::Get => (1, Lifetime::Unlimited, "PERSIST"),
            FieldCommand::Set => (2, Lifetime::Kept, "KEEPTTL"),
        };
        let mut options = Self::default();
        while let Some(word) = words.next() {
            match &*keyword(word) {
                b"FIELDS" if !options.fields.is_empty() => return Err(FIELDS_TWICE),
                b"FIELDS" => {
                    options.fields =
                        take_counted(&mut words, width, "ERR invalid number of fields")?
                }
                option @ (b"FNX" | b"FXX") if command == FieldCommand::Set => {
                    let presence =
                        if option == b"FNX" { Presence::Absent } else { Presence::Present };
                    if options.presence.replace(presence).is_some() {
                        return Err(CmdError::Text(
                            "ERR Only one of FXX or FNX arguments can be specified",
                        ));
                    }
                }
                option => {
                    let form = TimeForm::of_option(option);
                    if form.is_none() && option != name.as_bytes() {
                        return Err(unknown(word));
                    }
                    if options.lifetime.replace(untimed).is_some() {
                        return Err(CmdError::formatted(format!(
                            "ERR Only one of EX, PX, EXAT, PXAT or {name} arguments can be specified"
                        )));
                    }
                    if let Some(form) = form {
                        let time = words.next().ok_or(CmdError::Text("ERR missing expire time"))?;
                        options.lifetime =
                            Some(Lifetime::Until(parse_deadline(time, form, timing)?));
                    }
                }
            }
        }
        if options.fields.is_empty() { Err(FIELDS_MISSING) } else { Ok(options) }
    }
}
