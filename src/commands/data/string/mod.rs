//! String commands: arguments and replies. How a string is stored is up to `types::Str`.

mod compare;
mod counter;
mod edit;
mod get;
mod increx;
mod lcs;
mod options;
mod set;

use crate::commands::prelude::*;
use crate::storage::types::Str;

pub const FAMILY: &Family = &[
    counter::COMMANDS,
    increx::COMMANDS,
    edit::COMMANDS,
    get::COMMANDS,
    lcs::COMMANDS,
    set::COMMANDS,
];

#[inline(always)]
fn reply_string(reply: &mut Replies, string: Option<&Str>) {
    match string {
        Some(string) if string.is_shared() => reply_shared(reply, string),
        Some(string) => reply.bulk(string.bytes()),
        None => reply.null(),
    }
}

#[inline(never)]
fn reply_shared(reply: &mut Replies, string: &Str) {
    reply.shared(string.shared().unwrap_or_default());
}
