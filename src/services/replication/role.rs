//! Becoming a replica, and a primary again.

use std::sync::Arc;

use super::failover::Failover;
use super::shortfall::Shortfall;
use crate::base::Endpoint;
use crate::commands::prelude::*;
use crate::engine::basis::Holds;
use crate::engine::journal;
use crate::engine::keyspace::Notice;

/// The longest name that DNS has.
const HOST_LIMIT: usize = 255;

/// `REPLICAOF <host port | NO ONE>`
pub fn replicaof(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    ctx.refuse_in_cluster("ERR REPLICAOF not allowed in cluster mode.")?;
    let [host, port] = args.fixed();
    if Failover::of(ctx.basis).is_some() {
        return Err(CmdError::Text("ERR REPLICAOF not allowed while failing over."));
    } else if host.eq_ignore_ascii_case(b"no") && port.eq_ignore_ascii_case(b"one") {
        if ctx.config.replicaof.is_some() {
            ctx.check_promotion()?;
            ctx.become_primary();
        }
        ctx.reply.ok();
        return Ok(Outcome::Done);
    } else if ctx.session.as_ref().is_some_and(|session| session.role != Default::default()) {
        return Err(CmdError::Text("ERR Command is not valid when client is a replica."));
    }
    let primary = parse_endpoint(host, port)?;
    let is_same =
        |old: &Endpoint| old.host.eq_ignore_ascii_case(&primary.host) && old.port == primary.port;
    if ctx.config.replicaof.as_ref().is_some_and(is_same) && !ctx.server.link.has_given_up() {
        ctx.reply.status("OK Already connected to specified master");
    } else {
        ctx.become_replica(primary);
        ctx.reply.ok();
    }
    Ok(Outcome::Done)
}

pub fn parse_endpoint(host: &[u8], port: &[u8]) -> Result<Endpoint, CmdError> {
    let port = parse_int(port).ok().and_then(|port| u16::try_from(port).ok());
    let port = port.ok_or(CmdError::Text("ERR Invalid master port"))?;
    // It goes into the log, `INFO` and the configuration file.
    let is_plain = (1..=HOST_LIMIT).contains(&host.len()) && host.iter().all(u8::is_ascii_graphic);
    let host = str::from_utf8(host).ok().filter(|_| is_plain);
    Ok(Endpoint { host: host.ok_or(CmdError::Text("ERR Invalid master host"))?.into(), port })
}

impl Ctx<'_> {
    pub fn become_replica(&mut self, primary: Endpoint) {
        log::info!("Replicating {primary}");
        if self.config.replicaof.is_none() {
            self.unblock_all();
            // With keys and a history, it may be the former primary of its new one.
            if !self.basis.mode.keeps_backlog || self.key_count() == 0 {
                self.server.link.set_shortfall(Some(Shortfall::Unsynced));
            }
        }
        self.change_basis(|basis| {
            Arc::make_mut(&mut basis.control).config.replicaof = Some(primary);
            basis.mode.link_generation += 1;
        });
        self.start_following();
        self.job().announce_progress();
    }

    /// Starts the job that keeps a link to the primary, if there is one.
    pub fn start_following(&mut self) {
        if self.config.replicaof.is_some() {
            let generation = self.basis.mode.link_generation;
            self.server.link.begin(generation);
            if !self.basis.mode.keeps_backlog
                && !self.server.link.has_loss()
                && self.key_count() == 0
            {
                self.server.link.set_shortfall(Some(Shortfall::Unsynced));
            }
            self.mark(|journal| journal.tail().history.follow());
            self.job().start("link", async move |job| job.follow(generation).await);
        }
    }

    pub fn become_primary(&mut self) {
        log::info!("MASTER MODE enabled");
        if let Some(loss) = self.server.link.loss() {
            log::warn!("This primary lacks data, since {}", loss.cause());
        }
        self.change_basis(|basis| {
            Arc::make_mut(&mut basis.control).config.replicaof = None;
            basis.mode.holds.remove(Holds::FAILOVER);
            basis.mode.link_generation += 1;
        });
        let has_diverged = self.server.link.has_diverged();
        self.server.link.begin(self.basis.mode.link_generation);
        self.server.link.set_shortfall(None);
        self.server.persistence.status().is_data_void = false;
        let (id, keeps_backlog) =
            (journal::random_id(&mut self.db.rng()), self.basis.mode.keeps_backlog);
        self.mark(move |journal| {
            let history = &mut journal.tail().history;
            if has_diverged || !keeps_backlog {
                history.forget(id.clone());
            }
            history.lead(id);
            if keeps_backlog {
                history.keep();
            }
        });
        self.job().wake_all_cores();
    }

    /// A blocked command would write when it is served, which a replica must not.
    fn unblock_all(&mut self) {
        let shards = self.db.shards().iter();
        let waiters =
            shards.flat_map(|shard| shard.observers.waiters.by_client.values().map(Arc::clone));
        for waiter in Vec::from_iter(waiters) {
            self.release_with(&waiter, &CmdError::ROLE_CHANGED);
            self.db.effects.notify(waiter.caller.recipient, Notice::CloseAfterReply);
        }
    }
}
