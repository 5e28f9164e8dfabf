//! The options of `SET`, of which `MSETEX` and `GETEX` each take a part.

use super::compare::Comparison;
use crate::commands::data::deadline::{Lifetime, Presence, TimeForm};
use crate::commands::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OptionsOf {
    Set,
    Msetex,
    Getex,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LifetimeOption {
    Persist,
    KeepTtl,
    Timed(TimeForm),
}

#[derive(Default)]
pub(super) struct Options<'a> {
    pub(super) presence: Option<Presence>,
    pub(super) test: Option<Comparison>,
    pub(super) operand: &'a [u8],
    pub(super) get: bool,
    lifetime: Option<LifetimeOption>,
    time: &'a [u8],
}

impl<'a> Options<'a> {
    /// An option may be repeated, and its last argument counts. Conflicting options are an error.
    pub(super) fn parse(mut words: Args<'a>, command: OptionsOf) -> CmdResult<Self> {
        use OptionsOf::{Getex, Msetex, Set};

        let mut options = Self::default();
        while let Some(word) = words.next() {
            match (&*keyword(word), command) {
                (b"NX", Set | Msetex) => choose(&mut options.presence, Presence::Absent)?,
                (b"XX", Set | Msetex) => choose(&mut options.presence, Presence::Present)?,
                (b"GET", Set) => options.get = true,
                (b"KEEPTTL", Set | Msetex) => {
                    choose(&mut options.lifetime, LifetimeOption::KeepTtl)?
                }
                (b"PERSIST", Getex) => choose(&mut options.lifetime, LifetimeOption::Persist)?,
                (option, _) if let Some(form) = TimeForm::of_option(option) => {
                    choose(&mut options.lifetime, LifetimeOption::Timed(form))?;
                    options.time = words.next().ok_or(CmdError::Syntax)?;
                }
                // Redis refuses `NX` or `XX` before a comparison, and accepts them after one.
                (option, Set) if options.presence.is_none() => {
                    let test = Comparison::of_option(option).ok_or(CmdError::Syntax)?;
                    choose(&mut options.test, test)?;
                    options.operand = words.next().ok_or(CmdError::Syntax)?;
                }
                _ => return Err(CmdError::Syntax),
            }
        }
        Ok(options)
    }

    /// The time is only checked here, as each command has its own place for that check.
    pub(super) fn lifetime(&self, now: UnixMillis) -> CmdResult<Option<Lifetime>> {
        let Some(option) = self.lifetime else { return Ok(None) };
        Ok(Some(match option {
            LifetimeOption::Persist => Lifetime::Unlimited,
            LifetimeOption::KeepTtl => Lifetime::Kept,
            LifetimeOption::Timed(form) => Lifetime::Until(form.parse(self.time, now)?),
        }))
    }
}

fn choose<T: PartialEq + Copy>(option: &mut Option<T>, choice: T) -> CmdResult {
    if *option.get_or_insert(choice) == choice { Ok(()) } else { Err(CmdError::Syntax) }
}
