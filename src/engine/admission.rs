//! The one rule of admission: a command is refused, or waits, if it needs something that is lacking.
//!
//! Its [`Needs`] follow from its row. What is lacking follows from the round's conditions and from
//! its caller. Clients and scripts differ only in the order of the checks and in some texts.

use crate::base::KeySlots;
use crate::engine::basis::PauseScope;
use crate::engine::context::{Conditions, ServerState, SlotRequest, WriteRefusal, restrictions};
use crate::engine::incidents::Origin;
use crate::engine::keyspace::Caller;
use crate::engine::needs::Needs;
use crate::engine::prelude::*;
use crate::engine::session::{Role, Session, Transaction};
use crate::protocol::spec::{Flag, Traits};

/// In Redis's order, which decides the error when several things are lacking.
const FOR_CLIENTS: &[Needs] = &[
    Needs::LOGIN,
    Needs::NO_TRANSACTION,
    Needs::PERMISSION,
    Needs::SLOT,
    Needs::MEMORY,
    Needs::WRITING.union(Needs::DISK),
    Needs::NO_SUBSCRIPTIONS,
    Needs::FRESH_DATA,
    Needs::LOADED_DATA,
    Needs::NO_BUSY_SCRIPT,
    Needs::KEYSPACE,
];
const FOR_SCRIPTS: &[Needs] = &[
    Needs::NO_SCRIPT,
    Needs::FRESH_DATA,
    Needs::PERMISSION,
    Needs::JOURNAL,
    Needs::WRITING,
    Needs::MEMORY,
];

pub struct Admission<'a> {
    pub server: &'a ServerState,
    pub basis: &'a Basis,
    pub conditions: Conditions,
    pub caller: &'a Caller,
    pub transaction: Option<&'a Transaction>,
    pub lacking: Needs,
}

impl<'a> Admission<'a> {
    /// What the server lacks under these conditions, for any connection that is not exempt.
    #[inline]
    pub fn lacking_for_all(basis: &Basis, conditions: Conditions) -> Needs {
        Needs::SLOT.when(basis.topology.is_some())
            | Needs::MEMORY.when(conditions.is_out_of_memory)
            | Needs::WRITING.when(conditions.write_refusal.is_some())
            | Needs::DISK.when(conditions.write_refusal.is_some_and(WriteRefusal::is_of_disk))
            | Needs::FRESH_DATA.when(conditions.is_stale)
            | Needs::LOADED_DATA.when(conditions.is_loading)
            | Needs::NO_BUSY_SCRIPT.when(conditions.is_busy)
            | Needs::JOURNAL.when(conditions.pause.is_some())
            | Needs::NO_PAUSE.when(conditions.pause == Some(PauseScope::All))
            | Needs::KEYS_AT_REST.when(conditions.has_keys_in_transit)
    }

    /// What a connection lacks now, given [`Self::lacking_for_all`].
    #[inline]
    pub fn lacking(basis: &Basis, mut for_all: Needs, session: &Session) -> Needs {
        let (caller, is_replica) = (&session.caller, session.role == Role::Replica);
        if caller.is_trusted {
            for_all -= Needs::SLOT | Needs::DISK;
        }
        // A replica must be able to say that it has caught up.
        if is_replica {
            for_all -= Needs::JOURNAL | Needs::NO_PAUSE;
        }
        for_all
            | Needs::LOGIN.when(!session.is_authenticated(basis))
            | Needs::NO_TRANSACTION.when(session.transaction.is_some())
            | Needs::PERMISSION.when(restrictions(basis, caller).is_some())
            | Needs::NO_SUBSCRIPTIONS.when(session.is_in_subscriber_mode())
            | Needs::KEYSPACE.when(session.is_monitor || is_replica)
    }

    /// A script that `must_finish` is not refused for memory.
    #[inline]
    pub fn of_script(ctx: &'a ServerCtx, is_read_only: bool, must_finish: bool) -> Self {
        let &ServerCtx { server, basis, conditions, ref caller, .. } = ctx;
        let lacking = Needs::NO_SCRIPT
            | Needs::FRESH_DATA.when(conditions.is_stale)
            | Needs::PERMISSION.when(restrictions(basis, caller).is_some())
            | Needs::JOURNAL.when(is_read_only)
            | Needs::WRITING.when(conditions.write_refusal.is_some() && !caller.is_trusted)
            | Needs::MEMORY.when(conditions.is_out_of_memory && !must_finish);
        Self { server, basis, conditions, caller, transaction: None, lacking }
    }

    #[inline(always)]
    pub fn check(&self, row: &Row, args: Args) -> CmdResult {
        match (row.arity.allows(args.len()), self.is_script()) {
            (false, false) => Err(CmdError::Arity),
            (false, true) => {
                Err(CmdError::Text("ERR Wrong number of args calling Redis command from script"))
            }
            (true, _) => match self.unmet(row, args) {
                unmet if unmet.is_empty() => Ok(()),
                unmet => self.judge_all(unmet, row, args),
            },
        }
    }

    /// Whether a client's command that has passed [`Self::check`] must wait.
    #[inline]
    pub fn postpones(&self, row: &Row, args: Args) -> bool {
        self.lacking.intersects(Needs::JOURNAL | Needs::KEYS_AT_REST)
            && (self.unmet(row, args).intersects(Needs::JOURNAL | Needs::NO_PAUSE)
                || self.lacking.contains(Needs::KEYS_AT_REST) && self.meets_transit(row, args))
    }

    #[inline(always)]
    fn unmet(&self, row: &Row, args: Args) -> Needs {
        // Only then is a script's own declaration worth looking up.
        let is_declaration_needed = self.lacking.intersects(Needs::DECLARED) && !self.is_script();
        let own = if is_declaration_needed { self.own_needs(row, args) } else { row.needs };
        (own | self.executed_by(row).map_or(Needs::empty(), |all| all.needs)) & self.lacking
    }

    #[inline(never)]
    fn judge_all(&self, unmet: Needs, row: &Row, args: Args) -> CmdResult {
        let order = if self.is_script() { FOR_SCRIPTS } else { FOR_CLIENTS };
        let mut unmet = order.iter().filter(|need| unmet.intersects(**need));
        unmet.try_for_each(|need| self.judge(*need, row, args))
    }

    /// Gives the error for one need that is unmet, unless a closer look lets the command through.
    fn judge(&self, need: Needs, row: &Row, args: Args) -> CmdResult {
        let write_refusal = self.conditions.write_refusal;
        Err(CmdError::Text(match need {
            Needs::LOGIN => "NOAUTH Authentication required.",
            Needs::NO_TRANSACTION => "ERR Command not allowed inside a transaction",
            Needs::NO_SCRIPT => "ERR This Redis command is not allowed from script",
            Needs::JOURNAL => "ERR Write commands are not allowed from read-only scripts.",
            Needs::KEYSPACE => "ERR Replica can't interact with the keyspace",
            Needs::PERMISSION => {
                let user = self.basis.users.get(self.caller.user);
                return self.server.commands.check_access(row, args, user, self.origin());
            }
            Needs::SLOT => return self.check_slot(row, args),
            Needs::MEMORY => return Err(CmdError::OutOfMemory),
            Needs::NO_SUBSCRIPTIONS => return Err(CmdError::not_for_subscribers(&row.full_name)),
            Needs::FRESH_DATA if self.is_script() => {
                "ERR Can not execute the command on a stale replica"
            }
            // A primary that fails over gives up only once its `PSYNC` is refused, after a `PING`.
            Needs::FRESH_DATA
                if row.is(Traits::HEALTH_CHECK) && self.basis.config.replica_serve_stale_data =>
            {
                return Ok(());
            }
            Needs::FRESH_DATA => return Err(self.server.services.replication.stale_refusal()),
            Needs::LOADED_DATA => return Err(CmdError::LOADING),
            Needs::NO_BUSY_SCRIPT => return Err(self.server.services.scripting.busy_refusal()),
            _ => return write_refusal.map_or(Ok(()), |it| Err(it.error(self.server))),
        }))
    }

    /// All that does not depend on which keys exist.
    fn check_slot(&self, row: &Row, args: Args) -> CmdResult {
        let (Some(topology), caller) = (&self.basis.topology, *self.caller) else {
            return Ok(());
        };
        let is_write = || self.own_needs(row, args).contains(Needs::WRITING);
        let request = match self.executed_by(row) {
            Some(all) => SlotRequest::of_transaction(row, all, caller),
            None => SlotRequest::new(row, row.slots(args, KeySlots::Nowhere), is_write(), caller),
        };
        request.check(topology, &self.basis.config).map_err(|it| it.error(topology, caller))
    }

    fn meets_transit(&self, row: &Row, args: Args) -> bool {
        let Some(all) = self.executed_by(row) else {
            return self.transaction.is_none() && self.writes_in_transit(row, args);
        };
        let (queue, table) = (all.lock(), self.server.commands);
        let mut commands = queue.commands().iter();
        commands.any(|it| self.writes_in_transit(table.row(it.row.into()), queue.args(it)))
    }

    /// A write that names no key, such as a flush, may be to any.
    fn writes_in_transit(&self, row: &Row, args: Args) -> bool {
        let transits = self.basis.mode.in_transit.iter().filter(|it| it.db == self.caller.db);
        let mut collides = row.keys.is_empty() && row.flags.has(Flag::Write);
        if self.own_needs(row, args).contains(Needs::JOURNAL) {
            _ = row.find_keys(args, |at, _| {
                collides |= transits.clone().any(|it| it.keys.contains(args.at(at)))
            });
        }
        collides
    }

    #[inline]
    fn own_needs(&self, row: &Row, args: Args) -> Needs {
        self.server.needs_of(row, args, self.caller, self.basis)
    }

    #[inline]
    fn executed_by(&self, row: &Row) -> Option<&Transaction> {
        self.transaction.filter(|_| row.is(Traits::RUNS_TRANSACTION))
    }

    #[inline]
    fn is_script(&self) -> bool {
        self.lacking.contains(Needs::NO_SCRIPT)
    }

    fn origin(&self) -> Origin {
        match self.transaction {
            _ if self.is_script() => Origin::Script,
            Some(_) => Origin::Transaction,
            None => Origin::TopLevel,
        }
    }
}
