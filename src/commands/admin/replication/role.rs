//! `REPLICAOF`, `FAILOVER` and `ROLE`.

use crate::base::Endpoint;
use crate::commands::prelude::*;
use crate::services::replication;
use crate::services::replication::{Failover, FailoverTerms, Link, Stage};

/// The longest name that DNS has.
const HOST_LIMIT: usize = 255;

/// `REPLICAOF <host port | NO ONE>`
pub(super) fn replicaof(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    refuse_in_cluster(ctx.config, "ERR REPLICAOF not allowed in cluster mode.")?;
    let [host, port] = args.fixed();
    if Failover::of(ctx.basis).is_some() {
        return Err(CmdError::Text("ERR REPLICAOF not allowed while failing over."));
    } else if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        if ctx.config.replicaof.is_some() {
            replication::check_promotion(ctx)?;
            replication::become_primary(ctx);
        }
        return ctx.ok();
    } else if ctx.session.as_ref().is_some_and(|session| session.role != Default::default()) {
        return Err(CmdError::Text("ERR Command is not valid when client is a replica."));
    }
    let primary = parse_endpoint(host, port)?;
    let is_same =
        |old: &Endpoint| old.host.eq_ignore_ascii_case(&primary.host) && old.port == primary.port;
    if ctx.config.replicaof.as_ref().is_some_and(is_same) && !ctx.service::<Link>().has_given_up() {
        ctx.reply.status("OK Already connected to specified master");
    } else {
        replication::become_replica(ctx, primary);
        ctx.reply.ok();
    }
    Ok(Outcome::Done)
}

fn parse_endpoint(host: &[u8], port: &[u8]) -> CmdResult<Endpoint> {
    let port = parse_int(port).ok().and_then(|port| u16::try_from(port).ok());
    let port = port.ok_or(CmdError::Text("ERR Invalid master port"))?;
    // It goes into the log, `INFO` and the configuration file.
    let is_plain = (1..=HOST_LIMIT).contains(&host.len()) && host.iter().all(u8::is_ascii_graphic);
    let host = str::from_utf8(host).ok().filter(|_| is_plain);
    Ok(Endpoint { host: host.ok_or(CmdError::Text("ERR Invalid master host"))?.into(), port })
}

/// `FAILOVER [TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]`
pub(super) fn failover(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    refuse_in_cluster(
        ctx.config,
        "ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.",
    )?;
    if args.len() == 2 && args[1].eq_ignore_ascii_case(b"abort") {
        Failover::of(ctx.basis).ok_or(CmdError::Text("ERR No failover in progress."))?;
        replication::abort_failover(ctx, "it was aborted by a client");
        return ctx.ok();
    }
    let terms = parse(args.slice(1..), ctx.host.mono_millis())?;
    check(ctx, &terms).map_err(CmdError::Text)?;
    replication::begin_failover(ctx, terms);
    ctx.ok()
}

fn parse(mut words: Args, now: MonoMillis) -> CmdResult<FailoverTerms> {
    let mut terms = FailoverTerms::default();
    while let Some(word) = words.next() {
        match (&*keyword(word), words.len()) {
            (b"TIMEOUT", 1..) if terms.deadline.is_none() => {
                let millis @ 1.. = parse_int(words.next().unwrap_or_default())? else {
                    return Err(CmdError::Text("ERR FAILOVER timeout must be greater than 0"));
                };
                terms.deadline = Some(now + Millis(millis as u64));
            }
            (b"TO", 2..) if terms.target.is_none() => {
                let [host, port] = [(); 2].map(|()| words.next().unwrap_or_default());
                parse_int(port)?;
                terms.target = Some(parse_endpoint(host, port).unwrap_or_default());
            }
            (b"FORCE", _) if !terms.is_forced => terms.is_forced = true,
            _ => return Err(CmdError::Syntax),
        }
    }
    Ok(terms)
}

fn check(ctx: &ServerCtx, terms: &FailoverTerms) -> Result<(), &'static str> {
    let replicas = &ctx.server.journal.lock().history.replicas;
    let target =
        terms.target.as_ref().map(|_| replicas.iter().find(|replica| terms.allow(replica)));
    Err(match target {
        _ if Failover::of(ctx.basis).is_some() => "ERR FAILOVER already in progress.",
        _ if ctx.config.replicaof.is_some() => {
            "ERR FAILOVER is not valid when server is a replica."
        }
        _ if replicas.is_empty() => "ERR FAILOVER requires connected replicas.",
        _ if terms.is_forced && (terms.deadline.is_none() || target.is_none()) => {
            "ERR FAILOVER with force option requires both a timeout and target HOST and IP."
        }
        Some(None) => "ERR FAILOVER target HOST and PORT is not a replica.",
        Some(Some(replica)) if !replica.is_online() => "ERR FAILOVER target replica is not online.",
        _ => return Ok(()),
    })
}

pub(super) fn role(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let (stage, reply) = (ctx.service::<Link>().state().stage, &mut *ctx.reply);
    let history = &ctx.server.journal.lock().history;
    let Some(Endpoint { host, port }) = &ctx.config.replicaof else {
        reply.array(3);
        reply.bulk("master");
        reply.count(history.offset() as usize);
        reply.array(history.count(|_| true));
        for replica in history.replicas.iter().filter(|replica| replica.is_online()) {
            reply.array(3);
            reply.bulk(&replica.introduction.endpoint.host);
            reply.bulk_integer(replica.introduction.endpoint.port);
            reply.bulk_integer(replica.acknowledged);
        }
        return Ok(Outcome::Done);
    };
    reply.array(5);
    reply.bulk("slave");
    reply.bulk(host);
    reply.count((*port).into());
    reply.bulk(match stage {
        Stage::Idle | Stage::Killed => "connect",
        Stage::Connecting => "connecting",
        Stage::Handshake => "handshake",
        Stage::Transfer { .. } => "sync",
        Stage::Streaming => "connected",
    });
    reply.integer(if stage == Stage::Streaming { history.offset() as i64 } else { -1 });
    Ok(Outcome::Done)
}
