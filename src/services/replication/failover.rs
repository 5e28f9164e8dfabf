//! `FAILOVER`: writes wait until a replica has them all, and the two servers then change places.

use super::role::parse_endpoint;
use crate::base::{Endpoint, Millis, MonoMillis};
use crate::commands::prelude::*;
use crate::engine::basis::{Basis, Holds};
use crate::engine::context::Job;
use crate::engine::journal::{History, Replica};

#[derive(Default)]
struct Terms {
    target: Option<Endpoint>,
    deadline: Option<MonoMillis>,
    is_forced: bool,
}

/// `FAILOVER [TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]`
pub fn failover(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    ctx.refuse_in_cluster(
        "ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.",
    )?;
    if args.len() == 2 && args[1].eq_ignore_ascii_case(b"abort") {
        Failover::of(ctx.basis).ok_or(CmdError::Text("ERR No failover in progress."))?;
        ctx.abort_failover("it was aborted by a client");
        ctx.reply.ok();
        return Ok(Outcome::Done);
    }
    let terms = parse(args.slice(1..), ctx.host.mono_millis())?;
    check(ctx, &terms).map_err(CmdError::Text)?;
    log::info!("FAILOVER requested");
    // A new generation tells this attempt's job from that of one which was aborted.
    ctx.change_mode(|mode| {
        mode.holds.insert(Holds::FAILOVER);
        mode.link_generation += 1;
    });
    let generation = ctx.basis.mode.link_generation;
    let drained = ctx.mark(|journal| {
        let history = &mut journal.tail().history;
        history.ask_for_acknowledgements(history.offset());
    });
    ctx.job().start("failover", async move |job| {
        drained.get().await;
        let target = job.await_successor(&terms, generation).await;
        job.ask(move |ctx| match target {
            _ if ctx.basis.mode.link_generation != generation => {}
            Some(target) => ctx.become_replica(target),
            None => ctx.abort_failover("no replica caught up in time"),
        });
    });
    ctx.reply.ok();
    Ok(Outcome::Done)
}

fn parse(mut words: Args, now: MonoMillis) -> Result<Terms, CmdError> {
    let mut terms = Terms::default();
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

fn check(ctx: &Ctx, terms: &Terms) -> Result<(), &'static str> {
    let replicas = &ctx.server.journal.tail().history.replicas;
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

impl Terms {
    /// It must have the requests for acknowledgements too. This server could not go on from a point
    /// past the end of its successor's history.
    fn successor(&self, history: &History) -> Option<Endpoint> {
        let is_ready = |one: &&Replica| {
            self.allow(one) && one.is_online() && one.acknowledged >= history.offset()
        };
        history.replicas.iter().find(is_ready).map(|ready| ready.introduction.endpoint.clone())
    }

    fn allow(&self, replica: &Replica) -> bool {
        let Endpoint { host, port } = &replica.introduction.endpoint;
        self.target.as_ref().is_none_or(|it| it.host.eq_ignore_ascii_case(host) && it.port == *port)
    }
}

impl Job<'_> {
    async fn await_successor(self, terms: &Terms, generation: u64) -> Option<Endpoint> {
        while self.basis().mode.link_generation == generation {
            if let Some(ready) = terms.successor(&self.server.journal.tail().history) {
                return Some(ready);
            } else if terms.deadline.is_some_and(|deadline| self.host.mono_millis() >= deadline) {
                return terms.target.clone().filter(|_| terms.is_forced);
            }
            self.rest(Millis(2)).await;
        }
        None
    }
}

impl Ctx<'_> {
    pub fn abort_failover(&mut self, why: &str) {
        log::warn!("FAILOVER has failed: {why}");
        if Failover::of(self.basis) == Some(Failover::HandsOver) {
            return self.become_primary();
        }
        self.change_mode(|mode| {
            mode.holds.remove(Holds::FAILOVER);
            mode.link_generation += 1;
        });
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failover {
    AwaitsSync,
    /// This server is already the replica, and is asking the other to take over.
    HandsOver,
}

impl Failover {
    pub fn of(basis: &Basis) -> Option<Self> {
        let stage =
            if basis.config.replicaof.is_some() { Self::HandsOver } else { Self::AwaitsSync };
        basis.mode.holds.contains(Holds::FAILOVER).then_some(stage)
    }
}
