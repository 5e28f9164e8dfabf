//! Whether a command belongs on this node.
//!
//! The planner decides all that follows from the topology. While a slot is moving, the rest depends
//! on which keys are here, and so is decided as the command runs.

use super::data::Outcome;
use super::row::Row;
use super::server::ServerCtx;
use crate::base::{KeySlots, Slot};
use crate::control::{Config, Member, Topology};
use crate::engine::error::{CmdError, CmdResult};
use crate::engine::keyspace::Caller;
use crate::engine::needs::Needs;
use crate::engine::session::Transaction;
use crate::protocol::resp::Args;
use crate::protocol::spec::{Flag, KeyFlag, Traits};

/// What a command, or a whole transaction, asks of this node.
pub struct SlotRequest {
    slots: KeySlots,
    is_write: bool,
    is_channel: bool,
    /// It may use a slot that is being imported.
    is_asking: bool,
    reads_replica: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misroute {
    CrossSlot,
    Unserved,
    Down,
    DownForWrites,
    Moved(Slot),
    Ask(Slot),
    TryAgain,
}

impl SlotRequest {
    pub fn new(row: &Row, slots: KeySlots, is_write: bool, caller: Caller) -> Self {
        Self {
            slots: if caller.is_trusted { KeySlots::Nowhere } else { slots },
            is_write,
            is_channel: row.flags.has(Flag::PubSub),
            is_asking: caller.is_asking
                || row.flags.has(Flag::Asking)
                || row.is(Traits::MOVES_KEYS),
            reads_replica: caller.reads_replica,
        }
    }

    pub fn of_transaction(exec: &Row, all: &Transaction, caller: Caller) -> Self {
        Self {
            is_channel: all.has_channel,
            ..Self::new(exec, all.slots, all.needs.contains(Needs::WRITING), caller)
        }
    }

    pub fn check(&self, topology: &Topology, config: &Config) -> Result<(), Misroute> {
        let (KeySlots::One(slot) | KeySlots::Several(slot)) = self.slots else { return Ok(()) };
        let serves_when_down = match self.is_channel {
            true => config.cluster_allow_pubsubshard_when_down,
            false => config.cluster_allow_reads_when_down,
        };
        let may_read = (self.reads_replica || self.is_channel) && !self.is_write;
        Err(if !topology.has(slot) && topology.owner(slot).is_none() {
            Misroute::Unserved
        } else if self.slots != KeySlots::One(slot) {
            Misroute::CrossSlot
        } else if !topology.is_up && !serves_when_down {
            Misroute::Down
        } else if !topology.is_up && self.is_write {
            Misroute::DownForWrites
        } else if topology.own.contains(slot)
            || self.is_asking && topology.importing.contains(slot)
            || may_read && topology.replicated.contains(slot)
        {
            return Ok(());
        } else {
            Misroute::Moved(slot)
        })
    }
}

impl Misroute {
    #[cold]
    pub fn error(self, topology: &Topology, caller: Caller) -> CmdError {
        let redirect = |code, slot, member: Option<&Member>| {
            let Member { host, port, tls_port } = member.cloned().unwrap_or_default();
            format!("{code} {slot} {host}:{}", if caller.uses_tls { tls_port } else { port }).into()
        };
        CmdError::Misrouted(match self {
            Self::CrossSlot => "CROSSSLOT Keys in request don't hash to the same slot".into(),
            Self::Unserved => "CLUSTERDOWN Hash slot not served".into(),
            Self::Down => "CLUSTERDOWN The cluster is down".into(),
            Self::DownForWrites => {
                "CLUSTERDOWN The cluster is down and only accepts read commands".into()
            }
            Self::Moved(slot) => redirect("MOVED", slot, topology.owner(slot)),
            Self::Ask(slot) => redirect("ASK", slot, topology.destination(slot)),
            Self::TryAgain => "TRYAGAIN Multiple keys request during rehashing of slot".into(),
        })
    }

    #[cold]
    fn error_in_script(self, command: &str) -> CmdError {
        CmdError::formatted(match self {
            Self::CrossSlot => format!("ERR Command '{command}' in script attempted to access keys that don't hash to the same slot"),
            Self::Unserved => "ERR Script attempted to access a slot not served".into(),
            Self::Down => "ERR Script attempted to execute a command while the cluster is down".into(),
            Self::DownForWrites => "ERR Script attempted to execute a write command while the cluster is down and readonly".into(),
            Self::Moved(_) | Self::Ask(_) => "ERR Script attempted to access a non local key in a cluster node".into(),
            Self::TryAgain => format!(
                "ERR Unable to execute command '{command}' in script because undeclared keys were accessed during rehashing of the slot"
            ),
        })
    }
}

/// Which of a command's keys are on this node.
#[derive(Default)]
struct Presence {
    first: Option<Vec<u8>>,
    has_several: bool,
    has_present: bool,
    has_missing: bool,
}

impl ServerCtx<'_> {
    /// The slot of a client's command that has been admitted.
    pub fn slot_of(&self, row: &Row, args: Args) -> Option<Slot> {
        match self
            .executed_by(row)
            .map_or_else(|| row.slots(args, KeySlots::Nowhere), |all| all.slots)
        {
            KeySlots::One(slot) if !self.caller.is_trusted => Some(slot),
            _ => None,
        }
    }

    /// As [`Self::call`], unless its slot is moving and its keys are not all on one side.
    pub fn call_if_present(
        &mut self,
        slot: Slot,
        row: &'static Row,
        args: Args,
    ) -> Result<Outcome, Box<[u8]>> {
        let Some((topology, Err(misroute))) =
            self.basis.topology.as_ref().map(|it| (it, self.check_presence(it, slot, row, args)))
        else {
            return self.call(row, args);
        };
        if let Some(session) = self.session.as_mut().filter(|_| row.is(Traits::RUNS_TRANSACTION)) {
            session.end_transaction();
        }
        Err(self.fail(self.reply.position(), row, misroute.error(topology, self.caller)))
    }

    fn executed_by(&self, row: &Row) -> Option<&Transaction> {
        self.session.as_ref()?.transaction.as_ref().filter(|_| row.is(Traits::RUNS_TRANSACTION))
    }

    fn check_presence(
        &self,
        topology: &Topology,
        slot: Slot,
        row: &Row,
        args: Args,
    ) -> Result<(), Misroute> {
        let is_migrating = topology.migrating.contains_key(&slot);
        if !(is_migrating || topology.importing.contains(slot))
            || row.is(Traits::MOVES_KEYS)
            || row.flags.has(Flag::PubSub)
        {
            return Ok(());
        }
        let mut presence = Presence::default();
        let mut look = |row: &Row, args: Args| {
            _ = row.find_keys(args, |at, flags| {
                let (key, is_present) = (
                    args.at(at),
                    self.db.peek_entry(args.at(at)).is_ok_and(|entry| entry.is_some()),
                );
                presence.has_several |= presence.first.get_or_insert_with(|| key.into()) != key;
                presence.has_present |= is_present;
                presence.has_missing |= !is_present && !flags.has(KeyFlag::NotKey);
            });
        };
        match self.executed_by(row).map(Transaction::lock) {
            Some(queue) => queue.commands().iter().for_each(|command| {
                look(self.server.commands.row(command.row.into()), queue.args(command));
            }),
            None => look(row, args),
        }
        match presence {
            Presence { has_missing: true, has_present: false, .. } if is_migrating => {
                Err(Misroute::Ask(slot))
            }
            Presence { has_missing: true, has_several: true, .. } => Err(Misroute::TryAgain),
            _ => Ok(()),
        }
    }

    pub fn slot_of_script(&self, keys: Args) -> Option<Slot> {
        keys.get(0).filter(|_| self.config.cluster_enabled).map(Slot::of)
    }

    /// The checks on a command that a script calls. `slot` is that of the script's keys so far.
    pub fn route_call(
        &self,
        row: &Row,
        args: Args,
        crosses_slots: bool,
        slot: &mut Option<Slot>,
    ) -> CmdResult {
        let Some(topology) = &self.basis.topology else { return Ok(()) };
        let slots = row.slots(args, KeySlots::Nowhere);
        let request = SlotRequest::new(row, slots, row.flags.has(Flag::Write), self.caller);
        let in_script = |misroute: Misroute| misroute.error_in_script(&row.full_name);
        request.check(topology, self.config).map_err(in_script)?;
        let KeySlots::One(own) = request.slots else { return Ok(()) };
        self.check_presence(topology, own, row, args).map_err(in_script)?;
        if !crosses_slots && *slot.get_or_insert(own) != own {
            return Err(CmdError::Text(
                "ERR Script attempted to access keys that do not hash to the same slot",
            ));
        }
        Ok(())
    }
}

impl ServerCtx<'_> {
    /// For a command whose reply begins at `start`. A message to a shard channel is counted only
    /// if it happens to run on that slot's shard, so it is left out.
    pub fn count_in_slot(&mut self, slot: Slot, row: &Row, args: Args, start: usize, nanos: u64) {
        let (enabled, id) =
            (self.config.cluster_slot_stats_enabled, self.db.shard_map().shard_of_slot(slot));
        let counts = (enabled.cpu || enabled.network) && !row.flags.has(Flag::PubSub);
        let Some(shard) = self.db.shards().iter_mut().find(|shard| counts && shard.id == id) else {
            return;
        };
        let usage = shard.command_tally.by_slot.entry(slot).or_default();
        usage.nanos += if enabled.cpu { nanos } else { 0 };
        if enabled.network {
            usage.bytes_in += args.wire_len() as u64;
            usage.bytes_out += self.reply.size_from(start) as u64;
        }
    }
}
