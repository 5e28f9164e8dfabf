//! The `CLUSTER` subcommands that change something.

use std::net::IpAddr;

use super::parse_slot;
use crate::base::Slot;
use crate::commands::prelude::*;
use crate::engine::session::{Awaited, JobResult};
use crate::services::cluster::membership::{Cluster, FailoverMode, SlotChange};
use crate::services::replication::Link;
use crate::services::{cluster, replication};

/// Runs `change` on the node, makes the server follow, and answers `OK` once the file has it.
fn apply(
    ctx: &mut AllShards,
    change: impl FnOnce(&mut Cluster) -> CmdResult,
) -> CmdResult<Outcome> {
    let result = JobResult::default();
    {
        let state = &mut *cluster::bus(ctx)?.lock();
        state.set_time(ctx.host.mono_millis(), ctx.host.unix_millis());
        change(state)?;
        state.savers.extend((!ctx.is_nested).then(|| result.clone()));
    }
    cluster::follow_cluster(ctx);
    match ctx.is_nested {
        true => ctx.reply.ok(),
        false => ctx.session()?.awaited = Some(Awaited::Job(result)),
    }
    Ok(Outcome::Done)
}

/// `words` is 1 for single slots and 2 for ranges.
pub(super) fn change_slots(
    ctx: &mut AllShards,
    args: Args,
    words: usize,
    adds: bool,
) -> CmdResult<Outcome> {
    apply(ctx, |cluster| {
        if !args.len().is_multiple_of(words) {
            return Err(CmdError::Arity);
        }
        let slots = args.slice(2..).map(parse_slot).collect::<Result<Vec<_>, _>>()?;
        let ranges = slots.chunks(words).map(|ends| (ends[0], ends[words - 1]));
        if let Some((first, last)) = ranges.clone().find(|(first, last)| first > last) {
            return Err(CmdError::formatted(format!(
                "ERR start slot number {first} is greater than end slot number {last}"
            )));
        }
        let slots = ranges.flat_map(|(first, last)| Slot::between(first, last));
        Ok(cluster.change_slots(slots, adds)?)
    })
}

pub(super) fn bumpepoch(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    let state = &mut *cluster::bus(ctx)?.lock();
    let outcome = if state.raise_epoch() { "BUMPED" } else { "STILL" };
    ctx.reply.status(format!("{outcome} {}", state.me().epoch));
    cluster::bus(ctx)?.wake();
    Ok(Outcome::Done)
}

pub(super) fn failover(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let fitness = replication::refuse_after_loss(ctx);
    apply(ctx, |cluster| {
        let mode = match args.get(2).map(keyword).as_deref() {
            _ if args.len() > 3 => return Err(CmdError::subcommand_syntax(args)),
            None => FailoverMode::Agreed,
            Some(b"FORCE") => FailoverMode::Forced,
            Some(b"TAKEOVER") => FailoverMode::Takeover,
            Some(_) => return Err(CmdError::Syntax),
        };
        // A takeover asks no one, and is left as the operator's last resort.
        if mode != FailoverMode::Takeover {
            fitness?;
        }
        Ok(cluster.fail_over(mode)?)
    })
}

pub(super) fn flushslots(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    let is_empty = ctx.key_count() == 0;
    apply(ctx, |cluster| {
        let refusal = CmdError::Text("ERR DB must be empty to perform CLUSTER FLUSHSLOTS.");
        is_empty.then(|| cluster.drop_own_slots()).ok_or(refusal)
    })
}

pub(super) fn forget(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    apply(ctx, |cluster| Ok(cluster.forget(args.at(2))?))
}

pub(super) fn meet(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    apply(ctx, |cluster| {
        if args.len() > 5 {
            return Err(CmdError::subcommand_syntax(args));
        }
        let number = |word, kind: &[u8]| {
            parse_int(word)
                .map_err(|_| CmdError::joined(&[b"ERR Invalid ", kind, b" port specified: ", word]))
        };
        let port = number(args.at(3), b"base")?;
        let bus_port = args.get(4).map(|word| number(word, b"bus")).transpose()?;
        let ip = str::from_utf8(args.at(2)).ok().and_then(|text| text.parse::<IpAddr>().ok());
        match (ip, u16::try_from(port), bus_port.map(u16::try_from).transpose()) {
            (Some(ip), Ok(port), Ok(bus_port)) if cluster.meet(ip, port, bus_port) => Ok(()),
            _ => {
                let lead = b"ERR Invalid node address specified: ";
                Err(CmdError::joined(&[lead, args.at(2), b":", args.at(3)]))
            }
        }
    })
}

pub(super) fn replicate(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let has_keys = ctx.key_count() > 0;
    let before = ctx.config.replicaof.clone();
    let outcome = apply(ctx, |cluster| Ok(cluster.replicate(args.at(2), has_keys)?))?;
    if let Some(primary) = before.filter(|it| ctx.config.replicaof.as_ref() == Some(it))
        && ctx.service::<Link>().has_given_up()
    {
        replication::become_replica(ctx, primary);
    }
    Ok(outcome)
}

pub(super) fn reset(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let (has_keys, was_replica) = (ctx.key_count() > 0, cluster::bus(ctx)?.lock().me().is_replica);
    let outcome = apply(ctx, |cluster| {
        let is_hard = match args.get(2).map(keyword).as_deref() {
            _ if args.len() > 3 => return Err(CmdError::subcommand_syntax(args)),
            None | Some(b"SOFT") => false,
            Some(b"HARD") => true,
            Some(_) => return Err(CmdError::Syntax),
        };
        if has_keys && !was_replica {
            return Err(CmdError::Text(
                "ERR CLUSTER RESET can't be called with master nodes containing keys",
            ));
        }
        cluster.reset(is_hard);
        Ok(())
    })?;
    if was_replica {
        ctx.db.shards().iter_mut().for_each(|shard| _ = shard.flush(0));
        ctx.db.announce_flush();
        ctx.db.journal_as(|record| record.word("FLUSHALL"));
    }
    Ok(outcome)
}

pub(super) fn saveconfig(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    apply(ctx, |cluster| {
        cluster.request_save();
        Ok(())
    })
}

pub(super) fn set_config_epoch(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    apply(ctx, |cluster| match parse_int(args.at(2))? {
        epoch @ ..0 => {
            Err(CmdError::formatted(format!("ERR Invalid config epoch specified: {epoch}")))
        }
        epoch => Ok(cluster.set_first_epoch(epoch as u64)?),
    })
}

pub(super) fn setslot(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let has_keys = parse_slot(args.at(2)).is_ok_and(|slot| cluster::count_keys_in(ctx, slot) > 0);
    apply(ctx, |cluster| {
        if cluster.me().is_replica {
            return Err(CmdError::Text("ERR Please use SETSLOT only with masters."));
        }
        let slot = parse_slot(args.at(2))?;
        Ok(cluster.set_slot(slot, parse_slot_change(args.slice(3..))?, has_keys)?)
    })
}

pub(super) fn parse_slot_change(words: Args) -> CmdResult<SlotChange> {
    match (&*keyword(words.at(0)), words.len()) {
        (b"MIGRATING", 2) => Ok(SlotChange::Migrating(words.at(1))),
        (b"IMPORTING", 2) => Ok(SlotChange::Importing(words.at(1))),
        (b"NODE", 2) => Ok(SlotChange::Owner(words.at(1))),
        (b"STABLE", 1) => Ok(SlotChange::Stable),
        _ => Err(CmdError::Text(
            "ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP",
        )),
    }
}
