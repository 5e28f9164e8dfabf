//! String commands: arguments and replies. How a string is stored is up to `types::Str`.

mod compare;
pub(in crate::commands) mod counter;
pub(in crate::commands) mod edit;
pub(in crate::commands) mod get;
mod increx;
pub(in crate::commands) mod lcs;
mod options;
pub(in crate::commands) mod set;

use crate::protocol::resp::Replies;
use crate::storage::types::Str;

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
