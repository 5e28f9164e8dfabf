//! `WAIT` and `WAITAOF`. They run on the router, once the connection's earlier writes are committed.

use crate::commands::prelude::*;
use crate::engine::session::{Awaited, Copies};

/// `WAIT numreplicas timeout`
pub(super) fn wait(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    if ctx.config.replicaof.is_some() {
        return Err(CmdError::Text(
            "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 \
             if a replica is configured to be writable (which is not the default) writes to \
             replicas are just local and are not propagated.",
        ));
    }
    let replicas = parse_int(args.at(1))?;
    let timeout = parse_timeout_millis(args.at(2), ctx.host.unix_millis())?;
    await_copies(ctx, None, replicas, timeout)
}

/// `WAITAOF numlocal numreplicas timeout`
pub(super) fn waitaof(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let locally = parse_int_in(args.at(1), 0..=1)? == 1;
    let replicas = Some(parse_int(args.at(2))?).filter(|count| *count >= 0);
    let replicas = replicas.ok_or(CmdError::NotPositive)?;
    let timeout = parse_timeout_millis(args.at(3), ctx.host.unix_millis())?;
    if ctx.config.replicaof.is_some() {
        return Err(CmdError::Text(
            "ERR WAITAOF cannot be used with replica instances. Please also note that writes to \
             replicas are just local and are not propagated.",
        ));
    } else if locally && !ctx.config.appendonly {
        return Err(Copies::NO_LOCAL_FILE);
    }
    await_copies(ctx, Some(locally), replicas, timeout)
}

fn await_copies(
    ctx: &mut ServerCtx,
    locally: Option<bool>,
    replicas: i64,
    timeout: Option<Millis>,
) -> CmdResult<Outcome> {
    let journal = &ctx.server.journal;
    // A script has no connection, and is told about all that has been committed.
    let of =
        ctx.session.as_ref().map_or_else(|| journal.lock().offsets(), |session| session.written);
    // The clock is rounded down, and a timeout must never be early.
    let deadline = timeout.map(|timeout| ctx.host.mono_millis() + timeout + Millis(1));
    let copies = Copies { of, replicas, locally, deadline };
    if !copies.try_reply(journal, ctx.is_nested, ctx.reply) {
        ctx.session()?.awaited = Some(Awaited::Copies(copies));
        let history = &mut journal.lock().history;
        history.ask_for_acknowledgements(of.stream);
        ctx.job().wake_cores(history.cores());
    }
    Ok(Outcome::Done)
}
