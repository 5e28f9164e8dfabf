//! String commands: arguments and replies. How a string is stored is up to `types::Str`.

mod compare;
pub(super) mod counter;
pub(super) mod edit;
pub(super) mod get;
mod increx;
pub(super) mod lcs;
mod options;
pub(super) mod set;

use crate::resp::Replies;
use crate::types::Str;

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
