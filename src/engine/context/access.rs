//! Holding commands and connections to their users' rules.
//!
//! The planner checks each request. What it cannot foresee is checked here as it runs: the commands
//! of a script, and those that were queued or blocked before the rules changed.

use std::sync::Arc;

use super::description::describe;
use super::row::Row;
use super::server::ServerCtx;
use super::state::ServerState;
use crate::base::MonoMillis;
use crate::base::sync::lock;
use crate::control::acl::{Reason, User};
use crate::engine::basis::Basis;
use crate::engine::error::CmdError;
use crate::engine::incidents::{Incident, Occurrence, Origin};
use crate::engine::keyspace::{Caller, Count, Waiter};
use crate::engine::session::ClientInfo;
use crate::protocol::resp::Args;

/// The caller's user, unless its commands need no checking.
#[inline]
pub fn restrictions<'a>(basis: &'a Basis, caller: &Caller) -> Option<&'a User> {
    Some(basis.users.get(caller.user)).filter(|user| !user.is_unrestricted && !caller.is_trusted)
}

impl ServerState {
    #[cold]
    pub fn log_incident(
        &self,
        what: Occurrence,
        info: &ClientInfo,
        basis: &Basis,
        now: MonoMillis,
    ) {
        let Occurrence { incident, sent, time } = what;
        sent.inspect(|sent| info.last_row.set(*sent as u64 + 1));
        let client = describe(info, now, None, (self, &self.listeners.read().trackers), basis);
        lock(&self.incidents).record(incident, &client, time, basis.config.acllog_max_len);
    }
}

impl<'a> ServerCtx<'a> {
    #[inline]
    pub fn restrictions(&self) -> Option<&'a User> {
        restrictions(self.basis, &self.caller)
    }

    /// What happens on a router may be undone, so it is logged when its round has come back.
    #[cold]
    pub fn log_incident(&mut self, sent: &Row, incident: Incident) {
        let (sent, time) = (Some(sent.number), self.host.unix_millis());
        let occurrence = Occurrence { incident, sent, time };
        if let (true, Some(session)) = (self.db.shards().is_empty(), &mut self.session) {
            session.incidents.push(occurrence);
        } else if let Some(info) = self.server.clients.get(self.caller.recipient.id) {
            self.do_once(move |ctx| {
                ctx.server.log_incident(occurrence, &info, ctx.basis, ctx.host.mono_millis());
            });
        }
    }

    pub fn log_if_denied(&mut self, sent: &Row, error: &CmdError) {
        if let CmdError::Denied(denial) = error {
            self.log_incident(sent, denial.1.clone());
        }
    }

    /// Checks a blocked command again, and ends its wait if it is no longer allowed.
    #[inline(never)]
    pub(super) fn refuses_waiter(&mut self, waiter: &Arc<Waiter>, user: &User) -> bool {
        let (row, args) = (self.server.commands.row(waiter.row), waiter.command.args());
        let Err(error) = self.server.commands.check_access(row, args, user, Origin::TopLevel)
        else {
            return false;
        };
        let text = error.text(&row.full_name);
        self.dismiss(waiter, |reply| reply.error(&text));
        self.with_tally(|tally| {
            tally.usage(row.number).rejected += 1;
            tally.count_error(&text);
        });
        self.log_if_denied(row, &error);
        true
    }

    /// Checks a command of a transaction again, and answers it if it is no longer allowed.
    #[inline(never)]
    pub fn refuses_queued(&mut self, exec: &Row, row: &Row, args: Args, user: &User) -> bool {
        let Some((reason, incident)) = self.server.commands.as_request(row, args, |request| {
            let denial = user.check(request).err()?;
            Some((denial.reason, Incident::of_denial(user, denial, request, Origin::Transaction)))
        }) else {
            return false;
        };
        let action = match reason {
            Reason::Command => "execute the command or subcommand",
            Reason::Key => "touch the specified keys",
            Reason::Channel => "access one of the channels used as arguments",
        };
        let text = format!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
             EXEC call. This command is no longer allowed for the following reason: no permission \
             to {action}"
        );
        self.reply.error(&text);
        self.count(Count::Error(text.as_bytes().into()));
        self.log_incident(exec, incident);
        true
    }

    /// Whether the running command may look up keys by pattern.
    pub fn may_read_every_key(&self, args: Args) -> bool {
        let Some(user) = self.restrictions() else { return true };
        self.server.commands.as_request(self.row(), args, |it| user.lets_read_every_key(it))
    }
}
