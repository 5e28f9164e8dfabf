//! The checks that a command passes before it is planned or queued, in Redis's order.

use crate::control::{Control, PauseScope, Topology};
use crate::engine::context::{Claim, Conditions, Row, ServerState, Spread, restrictions};
use crate::engine::error::CmdError;
use crate::engine::incidents::Setting;
use crate::engine::session::{Role, Session};
use crate::protocol::resp::Args;
use crate::protocol::spec::Flag;
use crate::services::scripting::Demands;

pub(super) struct Admission<'a> {
    pub control: &'a Control,
    pub conditions: Conditions,
    pub server: &'a ServerState,
    pub session: &'a Session,
}

impl Admission<'_> {
    pub(super) fn check(&self, row: &Row, args: Args) -> Result<(), CmdError> {
        let Self { session, conditions, .. } = self;
        let executed = session.transaction.as_ref().filter(|_| row.name == "exec");
        let may_grow =
            || self.demands(row, args).may_grow || executed.is_some_and(|all| all.may_grow);
        Err(if !row.arity.allows(args.len()) {
            CmdError::Arity
        } else if !session.is_authenticated(self.control) && !row.flags.has(Flag::NoAuth) {
            CmdError::Text("NOAUTH Authentication required.")
        } else if session.transaction.is_some() && row.flags.has(Flag::NoMulti) {
            CmdError::Text("ERR Command not allowed inside a transaction")
        } else if let Some(user) = restrictions(self.control, &session.caller)
            && let Err(denial) = row.check_access(args, user, self.setting())
        {
            denial
        } else if let Some(topology) = &self.control.topology
            && let Err(refusal) = self.route(topology, row, args)
        {
            refusal
        } else if conditions.is_out_of_memory && may_grow() {
            CmdError::OutOfMemory
        } else if let Some(refusal) = conditions.write_refusal
            && (self.demands(row, args).is_write
                || executed.is_some_and(|all| all.has_write)
                || refusal.is_of_disk() && row.name == "ping" && !session.caller.is_trusted)
        {
            refusal.error(self.server)
        } else if session.is_in_subscriber_mode() && !is_for_subscribers(row) {
            CmdError::formatted(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / \
                 RESET are allowed in this context",
                row.full_name
            ))
        } else if conditions.is_stale
            && (!row.flags.has(Flag::Stale) || executed.is_some_and(|all| all.needs_fresh_data))
            // A primary that fails over gives up only once its `PSYNC` is refused, after a `PING`.
            && !(row.name == "ping" && self.control.config.replica_serve_stale_data)
        {
            self.server.link.refusal()
        } else if conditions.is_loading
            && (!row.flags.has(Flag::Loading) || executed.is_some_and(|all| all.needs_data))
        {
            CmdError::LOADING
        } else if conditions.is_busy && !row.flags.has(Flag::AllowBusy) {
            self.server.busy.refusal()
        } else if (session.is_monitor || session.role == Role::Replica)
            && (row.may_write() || row.flags.has(Flag::ReadOnly))
        {
            CmdError::Text("ERR Replica can't interact with the keyspace")
        } else {
            return Ok(());
        })
    }

    /// All that does not depend on which keys exist.
    #[inline(never)]
    fn route(&self, topology: &Topology, row: &Row, args: Args) -> Result<(), CmdError> {
        let Self { control, session, .. } = self;
        let claim = match session.transaction.as_ref().filter(|_| row.name == "exec") {
            Some(all) => Claim::of_transaction(row, all, session.caller),
            None => Claim::new(
                row,
                Spread::of(row, args),
                self.demands(row, args).is_write,
                session.caller,
            ),
        };
        claim
            .check(topology, &control.config)
            .map_err(|misroute| misroute.error(topology, session.caller))
    }

    fn setting(&self) -> Setting {
        if self.session.transaction.is_some() { Setting::Transaction } else { Setting::TopLevel }
    }

    fn demands(&self, row: &Row, args: Args) -> Demands {
        self.server.demands(row, args, self.session, self.control)
    }

    /// Whether a command that has passed must wait for the end of `CLIENT PAUSE`.
    pub(super) fn postpones(&self, row: &Row, args: Args) -> bool {
        let executed = self.session.transaction.as_ref().filter(|_| row.name == "exec");
        // A replica must be able to say that it has caught up.
        self.conditions.pause.filter(|_| self.session.role != Role::Replica).is_some_and(|scope| {
            scope == PauseScope::All
                || self.demands(row, args).may_write
                || executed.is_some_and(|all| all.may_write)
        }) || self.conditions.has_keys_in_transit && {
            let mut collides =
                self.session.transaction.is_none() && self.writes_in_transit(row, args);
            executed.inspect(|all| {
                all.for_each_command(|row, args| collides |= self.writes_in_transit(row, args))
            });
            collides
        }
    }

    /// A write that names no key, such as a flush, may be to any.
    fn writes_in_transit(&self, row: &Row, args: Args) -> bool {
        let transits = self.control.in_transit.iter().filter(|it| it.db == self.session.caller.db);
        let mut collides = row.keys.is_empty() && row.flags.has(Flag::Write);
        if self.demands(row, args).may_write {
            _ = row.find_keys(args, |at, _| {
                collides |= transits.clone().any(|it| it.keys.contains(args.at(at)))
            });
        }
        collides
    }
}

fn is_for_subscribers(row: &Row) -> bool {
    row.command_name.ends_with("subscribe") || matches!(row.command_name, "ping" | "quit" | "reset")
}
