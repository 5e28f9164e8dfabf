//! `CLUSTER` and the other commands of cluster mode. The protocol is in `services::cluster`.

mod admin;
pub mod moves;
mod queries;
mod slots;

use crate::base::Slot;
use crate::commands::prelude::*;
use crate::engine::context::AllShardsHandler;
use crate::engine::keyspace::Caller;
use crate::protocol::spec::Arity;
use crate::services::cluster;

const LOOKING: &[Flag] = &[Loading, Stale];
const INSPECTING: &[Flag] = &[Admin, Loading, Stale];

const fn change(name: &'static str, arity: Arity, handler: AllShardsHandler) -> Command {
    saving(Command::all_shards(name, arity, &[Admin, Stale, NoAsyncLoading], handler))
}

/// It may replace the basis, and its reply waits for the file.
const fn saving(command: Command) -> Command {
    command.alone().carries_session()
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::server("asking", Exactly(1), &[Fast], |ctx, _| set_flag(ctx, |caller| caller.is_asking = true))
        .categories(&[Category::Connection]).traits(Traits::KEEPS_ASKING)
        .doc("3.0.0", "", "Lets the next command use a slot that is being imported."),
    Command::server("readonly", Exactly(1), &[Loading, Stale, Fast], |ctx, _| set_flag(ctx, |caller| caller.reads_replica = true))
        .categories(&[Category::Connection])
        .doc("3.0.0", "", "Lets a replica serve this connection's reads."),
    Command::server("readwrite", Exactly(1), &[Loading, Stale, Fast], |ctx, _| set_flag(ctx, |caller| caller.reads_replica = false))
        .categories(&[Category::Connection])
        .doc("3.0.0", "", "Ends READONLY."),
    Command::container("cluster", SUBCOMMANDS).doc("3.0.0", "", "Looks at the cluster, and changes this node's part in it."),
];

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    change("addslots", AtLeast(3), |ctx, args| admin::change_slots(ctx, args, 1, true))
        .doc("3.0.0", "slot [slot ...]", "Takes slots that have no owner."),
    change("addslotsrange", AtLeast(4), |ctx, args| admin::change_slots(ctx, args, 2, true))
        .doc("7.0.0", "start-slot end-slot [start-slot end-slot ...]", "Takes ranges of slots that have no owner."),
    change("bumpepoch", Exactly(2), admin::bumpepoch).tips(VARIES)
        .doc("3.0.0", "", "Gives this node the highest epoch, without a vote."),
    Command::server("count-failure-reports", Exactly(3), INSPECTING, queries::count_failure_reports).tips(VARIES)
        .doc("3.0.0", "node-id", "Counts the primaries that suspect a node."),
    Command::server("countkeysinslot", Exactly(3), &[Stale], slots::countkeysinslot).route(Route::Chosen(slots::shard_of_slot))
        .doc("3.0.0", "slot", "Counts this node's keys in a slot."),
    change("delslots", AtLeast(3), |ctx, args| admin::change_slots(ctx, args, 1, false))
        .doc("3.0.0", "slot [slot ...]", "Forgets who owns slots."),
    change("delslotsrange", AtLeast(4), |ctx, args| admin::change_slots(ctx, args, 2, false))
        .doc("7.0.0", "start-slot end-slot [start-slot end-slot ...]", "Forgets who owns ranges of slots."),
    change("failover", AtLeast(2), admin::failover)
        .doc("3.0.0", "[FORCE | TAKEOVER]", "Makes this replica take its primary's place."),
    change("flushslots", Exactly(2), admin::flushslots)
        .doc("3.0.0", "", "Gives up all of an empty node's slots."),
    change("forget", Exactly(3), admin::forget)
        .doc("3.0.0", "node-id", "Removes a node, and bans it for a minute."),
    Command::server("getkeysinslot", Exactly(4), &[Stale], slots::getkeysinslot).route(Route::Chosen(slots::shard_of_slot)).tips(VARIES)
        .doc("3.0.0", "slot count", "Lists some of this node's keys in a slot."),
    Command::server("help", Exactly(2), LOOKING, |ctx, _| cluster::bus(ctx).and_then(|_| ctx.help()))
        .doc("5.0.0", "", "Lists these subcommands."),
    Command::server("info", Exactly(2), LOOKING, queries::info).tips(VARIES)
        .doc("3.0.0", "", "Gives the state of the cluster, and the bus's counters."),
    Command::server("keyslot", Exactly(3), LOOKING, slots::keyslot)
        .doc("3.0.0", "key", "Gives a key's slot."),
    Command::server("links", Exactly(2), LOOKING, queries::links).tips(VARIES)
        .doc("7.0.0", "", "Lists the bus's connections."),
    change("meet", AtLeast(4), admin::meet)
        .doc("3.0.0", "ip port [cluster-bus-port]", "Joins this node and another."),
    Command::server("myid", Exactly(2), LOOKING, |ctx, _| queries::own_id(ctx, |me| me.id))
        .doc("3.0.0", "", "Gives this node's ID."),
    Command::server("myshardid", Exactly(2), LOOKING, |ctx, _| queries::own_id(ctx, |me| me.shard)).tips(VARIES)
        .doc("7.2.0", "", "Gives the ID that this node shares with its primary or replicas."),
    Command::server("nodes", Exactly(2), LOOKING, queries::nodes).tips(VARIES)
        .doc("3.0.0", "", "Describes every node, a line each."),
    Command::server("replicas", Exactly(3), INSPECTING, queries::replicas).tips(VARIES)
        .doc("5.0.0", "node-id", "Describes a primary's replicas."),
    change("replicate", Exactly(3), admin::replicate)
        .doc("3.0.0", "node-id", "Makes this node a replica."),
    saving(Command::all_shards("reset", AtLeast(2), &[Admin, NoScript, Stale], admin::reset))
        .doc("3.0.0", "[HARD | SOFT]", "Leaves the cluster."),
    change("saveconfig", Exactly(2), admin::saveconfig)
        .doc("3.0.0", "", "Writes the node's file again."),
    change("set-config-epoch", Exactly(3), admin::set_config_epoch)
        .doc("3.0.0", "config-epoch", "Gives a new node its first epoch."),
    change("setslot", AtLeast(4), admin::setslot)
        .doc("3.0.0", "slot <IMPORTING node-id | MIGRATING node-id | NODE node-id | STABLE>", "Begins or ends the move of a slot."),
    Command::server("shards", Exactly(2), LOOKING, queries::shards).tips(VARIES)
        .doc("7.0.0", "", "Lists each primary with its slots and replicas."),
    Command::server("slaves", Exactly(3), INSPECTING, queries::replicas).tips(VARIES)
        .doc("3.0.0", "node-id", "The old name of REPLICAS."),
    Command::server("slot-stats", AtLeast(4), LOOKING, slots::slot_stats)
        .surveys(|_| Subjects::SLOTS | Subjects::COMMANDS)
        .tips(&["nondeterministic_output", "request_policy:all_shards"])
        .doc("8.2.0", "<SLOTSRANGE start-slot end-slot | ORDERBY metric [LIMIT limit] [ASC | DESC]>", "Gives the keys and the load of slots."),
    Command::server("slots", Exactly(2), LOOKING, queries::slots).tips(VARIES)
        .doc("3.0.0", "", "Lists each range of slots with its nodes."),
];

fn set_flag(ctx: &mut ServerCtx, set: fn(&mut Caller)) -> CmdResult<Outcome> {
    cluster::bus(ctx)?;
    set(&mut ctx.session()?.caller);
    ctx.ok()
}

fn parse_slot(word: &[u8]) -> CmdResult<Slot> {
    let slot = parse_int(word).ok().and_then(Slot::new);
    slot.ok_or(CmdError::Text("ERR Invalid or out of range slot"))
}

impl From<cluster::membership::Refusal> for CmdError {
    fn from(refusal: cluster::membership::Refusal) -> Self {
        Self::formatted(format!("ERR {refusal}"))
    }
}
