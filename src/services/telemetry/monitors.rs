//! The line that `MONITOR` shows for a command.

use crate::base::words;
use crate::engine::prelude::*;

pub(super) fn tell_monitors(ctx: &mut ServerCtx, row: &Row, args: Args) {
    let Some(info) = ctx.server.clients.get(ctx.caller.recipient.id) else { return };
    let source = match (ctx.is_in_script, info.peer.address.strip_suffix(":0")) {
        (true, _) => "lua".into(),
        (_, Some(path)) if info.peer.over_unix_socket => format!("unix:{path}"),
        _ => info.peer.address.clone(),
    };
    let now = ctx.host.unix_micros();
    let (seconds, micros) = (now / 1_000_000, now % 1_000_000);
    let db = ctx.session.as_ref().map_or(ctx.caller, |session| session.caller).db;
    let mut line = format!("+{seconds}.{micros:06} [{db} {source}]").into_bytes();
    for word in row.without_secrets(args) {
        line.push(b' ');
        line.extend(words::quote(word).bytes());
    }
    line.extend(b"\r\n");
    let monitors = ctx.listeners().monitors.clone();
    ctx.db.effects.broadcast(monitors, line.into());
}
