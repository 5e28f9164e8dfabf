//! Holding commands and connections to their users' rules.
//!
//! The planner checks each request. What it cannot foresee is checked here as it runs: the commands
//! of a script, and those that were queued or blocked before the rules changed.

use std::sync::{Arc, LazyLock};

use super::row::{Row, row_by_number, rows};
use super::server::Ctx;
use super::state::ServerState;
use crate::base::sync::lock;
use crate::base::{MonoMillis, UnixMillis};
use crate::commands::admin::connection::directory::describe;
use crate::control::Control;
use crate::control::acl::{Catalog, Reason, Request, User};
use crate::engine::error::CmdError;
use crate::engine::incidents::{Incident, Setting};
use crate::engine::keyspace::{Caller, Topic, Waiter};
use crate::engine::session::Card;
use crate::protocol::resp::Args;

/// The command table as rules see it, by [`Row::number`].
pub fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        let all = rows().iter().flat_map(Row::with_subcommands);
        Catalog::new(all.map(|row| (&*row.full_name, row.flags, row.categories)))
    });
    &CATALOG
}

/// The caller's user, unless its commands need no checking.
#[inline]
pub fn restrictions<'a>(control: &'a Control, caller: &Caller) -> Option<&'a User> {
    Some(control.users.get(caller.user)).filter(|user| !user.is_unrestricted && !caller.is_trusted)
}

impl Row {
    /// `args` have passed the check of arity.
    #[inline]
    pub fn as_request<T>(&self, args: Args, then: impl FnOnce(Request) -> T) -> T {
        let command = &catalog().listings()[self.number];
        then(Request { command, args, find_keys: &|found| self.find_keys(args, found) })
    }

    #[inline]
    pub fn is_permitted(&self, args: Args, user: &User) -> bool {
        self.as_request(args, |request| user.check(request).is_ok())
    }

    pub fn check_access(&self, args: Args, user: &User, setting: Setting) -> Result<(), CmdError> {
        self.as_request(args, |request| {
            let Err(denial) = user.check(request) else { return Ok(()) };
            let lead: &[u8] = match setting {
                Setting::Script => b"ERR ACL failure in script: ",
                Setting::TopLevel | Setting::Transaction => b"NOPERM ",
            };
            let text = [lead, &user.refusal(denial, request)].concat();
            Err(CmdError::Denied(
                (text, Incident::of_denial(user, denial, request, setting)).into(),
            ))
        })
    }
}

/// An incident that is yet to be logged.
#[derive(Debug, Clone)]
pub struct Occurrence {
    pub incident: Incident,
    /// The command that the connection sent, which may have run the refused one.
    pub sent: &'static Row,
    pub time: UnixMillis,
}

impl ServerState {
    #[cold]
    pub fn log_incident(
        &self,
        occurrence: Occurrence,
        card: &Card,
        control: &Control,
        now: MonoMillis,
    ) {
        let Occurrence { incident, sent, time } = occurrence;
        card.last_row.set(sent.number as u64 + 1);
        self.record_incident(incident, card, control, (now, time));
    }

    pub fn record_incident(
        &self,
        incident: Incident,
        card: &Card,
        control: &Control,
        (now, time): (MonoMillis, UnixMillis),
    ) {
        let listeners = self.listeners.read();
        let client = describe(card, now, None, listeners.trackers.get(card.recipient.id), control);
        lock(&self.incidents).record(incident, &client, time, control.config.acllog_max_len);
    }
}

impl<'a> Ctx<'a> {
    #[inline]
    pub fn restrictions(&self) -> Option<&'a User> {
        restrictions(self.control, &self.caller)
    }

    /// What happens on a router may be undone, so it is logged when its round has come back.
    #[cold]
    pub fn log_incident(&mut self, sent: &'static Row, incident: Incident) {
        let occurrence = Occurrence { incident, sent, time: self.host.unix_millis() };
        if let (true, Some(session)) = (self.db.shards().is_empty(), &mut self.session) {
            session.incidents.push(occurrence);
        } else if let Some(card) = self.server.clients.get(self.caller.recipient.id) {
            self.server.log_incident(occurrence, &card, self.control, self.host.mono_millis());
        }
    }

    pub fn log_if_denied(&mut self, sent: &'static Row, error: &CmdError) {
        if let CmdError::Denied(denial) = error {
            self.log_incident(sent, denial.1.clone());
        }
    }

    /// Checks a blocked command again, and ends its wait if it is no longer allowed.
    #[inline(never)]
    pub fn refuses_waiter(&mut self, waiter: &Arc<Waiter>, user: &User) -> bool {
        let row = row_by_number(waiter.row);
        let Err(error) = row.check_access(waiter.command.args(), user, Setting::TopLevel) else {
            return false;
        };
        let text = error.text(&row.full_name);
        self.release(waiter, |reply| reply.error(&text));
        self.with_tally(|tally| {
            tally.usage(row.number).rejected += 1;
            tally.count_error(&text);
        });
        self.log_if_denied(row, &error);
        true
    }

    /// Checks a command of a transaction again, and answers it if it is no longer allowed.
    #[inline(never)]
    pub fn refuses_queued(&mut self, row: &Row, args: Args, user: &User) -> bool {
        let Some((reason, incident)) = row.as_request(args, |request| {
            let denial = user.check(request).err()?;
            Some((denial.reason, Incident::of_denial(user, denial, request, Setting::Transaction)))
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
        self.with_tally(|tally| tally.count_error(text.as_bytes()));
        self.log_incident(Row::named("exec"), incident);
        true
    }

    /// Whether a `SORT` may look up keys by pattern.
    pub fn may_read_every_key(&self, command: &str, args: Args) -> bool {
        self.restrictions().is_none_or(|user| {
            Row::named(command).as_request(args, |request| user.lets_read_every_key(request))
        })
    }

    /// Closes the connections whose user is gone, or may no longer hear what they subscribe to.
    pub fn close_barred_connections(&mut self) {
        let is_barred = |card: &Card| {
            let caller = lock(&card.session).caller;
            let subscriptions = &self.server.listeners.read().subscriptions;
            restrictions(self.control, &caller).is_some_and(|user| {
                let loses = |topic| {
                    let names = subscriptions.names_of(card.recipient, topic);
                    names.iter().any(|name| !user.may_subscribe(name, topic == Topic::Pattern))
                };
                !self.control.users.contains(caller.user) || Topic::ALL.into_iter().any(loses)
            })
        };
        let mut barred = self.server.clients.all();
        barred.retain(|card| is_barred(card));
        barred.iter().for_each(|card| self.disconnect(card));
    }
}
