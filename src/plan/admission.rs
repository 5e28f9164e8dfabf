//! The checks that a command passes before it is planned or queued, in Redis's order.

use crate::command::{CmdError, Row, Session};
use crate::control::Config;
use crate::resp::Args;
use crate::spec::Flag;

pub(super) fn admit(
    row: &Row,
    args: Args,
    session: &Session,
    config: &Config,
) -> Result<(), CmdError> {
    if !row.arity.allows(args.len()) {
        Err(CmdError::Arity)
    } else if !session.is_authenticated(config) && !row.flags.has(Flag::NoAuth) {
        Err(CmdError::Text("NOAUTH Authentication required."))
    } else if session.transaction.is_some() && row.flags.has(Flag::NoMulti) {
        Err(CmdError::Text("ERR Command not allowed inside a transaction"))
    } else if session.is_in_subscriber_mode() && !is_for_subscribers(row) {
        Err(CmdError::formatted(format!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
             are allowed in this context",
            row.full_name
        )))
    } else {
        Ok(())
    }
}

fn is_for_subscribers(row: &Row) -> bool {
    row.name.ends_with("subscribe") || matches!(row.name, "ping" | "quit" | "reset")
}
