//! `ACL`. A change is saved to the file at once.

use std::sync::LazyLock;

use super::{Call, Done, HARMLESS, PLAIN, RESTRICTED, Row, client, introspection, rows, text};
use crate::base::UnixMillis;
use crate::commands::admin::acl::replies;
use crate::control::acl::{Catalog, Dialect, Request};
use crate::control::config::UserField;
use crate::engine::error::CmdError;
use crate::engine::incidents::{Incident, Origin};
use crate::protocol::resp::Args;
use crate::protocol::spec::Arity::{AtLeast, Exactly};
use crate::sentinel::clients::Client;
use crate::sentinel::{ConnectionId, Sentinel};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    Row::container("acl", &[]).doc("", "Inspects and manages users."),
    Row::new("acl|cat", AtLeast(2), PLAIN, cat).doc("[category]", "Names the categories, or the commands in one."),
    Row::new("acl|deluser", AtLeast(3), RESTRICTED, deluser).doc("username ...", "Removes users, and closes their connections."),
    Row::new("acl|dryrun", AtLeast(4), RESTRICTED, dryrun).doc("username command [argument ...]", "Says whether a user may run a command."),
    Row::new("acl|genpass", AtLeast(2), PLAIN, genpass).doc("[bits]", "Makes a random password."),
    Row::new("acl|getuser", Exactly(3), RESTRICTED, getuser).doc("username", "Gives a user's rules."),
    Row::new("acl|list", Exactly(2), RESTRICTED, list).doc("", "Gives every user as a line of the file."),
    Row::new("acl|load", Exactly(2), RESTRICTED, without_file).doc("", "Fails, since a sentinel has no ACL file."),
    Row::new("acl|log", AtLeast(2), RESTRICTED, log).doc("[count | RESET]", "Gives the latest refusals, or forgets them."),
    Row::new("acl|save", Exactly(2), RESTRICTED, without_file).doc("", "Fails, since a sentinel has no ACL file."),
    Row::new("acl|setuser", AtLeast(3), RESTRICTED, setuser).doc("username [rule ...]", "Makes or changes a user."),
    Row::new("acl|users", Exactly(2), RESTRICTED, users).doc("", "Names the users."),
    Row::new("acl|whoami", Exactly(2), PLAIN, whoami).doc("", "Names the connection's user."),
    Row::new("acl|help", Exactly(2), HARMLESS, introspection::help).doc("", "Lists the subcommands."),
];

pub(in crate::sentinel) fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> =
        LazyLock::new(|| Catalog::new(rows().map(|row| (row.name, row.flags, row.categories()))));
    &CATALOG
}

impl Row {
    fn as_request<'a>(&self, args: Args<'a>) -> Request<'a> {
        let command = catalog().find(self.name.as_bytes()).expect("the catalog has every row");
        Request { command, args, find_keys: &|_| Ok(()) }
    }
}

impl Sentinel {
    /// A handshake has proved the common name of a peer, which may be a client.
    pub fn on_certified(&mut self, connection: ConnectionId, name: &[u8]) {
        let is_wanted = self.local.config.tls.auth_clients_user == UserField::CommonName;
        let Some(client) = self.clients.all.get_mut(&connection).filter(|_| is_wanted) else {
            return;
        };
        if let Some(user) = self.users.log_in_certified(name) {
            client.user = Some(user);
        } else {
            let client = client::describe(&self.clients.all[&connection], self);
            let (now, max_len) = (
                UnixMillis(self.environment.unix_micros() / 1000),
                self.local.config.acllog_max_len,
            );
            self.incidents.record(Incident::of_certificate(name), &client, now, max_len);
        }
    }
}

impl Call<'_> {
    pub(super) fn check_access(&mut self, row: &Row) -> Done {
        let id = self.client.user.ok_or("NOAUTH Authentication required.")?;
        let (user, request) = (self.sentinel.users.get(id), row.as_request(self.request));
        let Err(denial) = user.check(request) else { return Ok(()) };
        let refusal = format!("NOPERM {}", text(&user.refusal(denial, request)));
        self.log(Incident::of_denial(user, denial, request, Origin::TopLevel));
        Err(refusal)
    }

    pub(super) fn log(&mut self, incident: Incident) {
        let client = client::describe(self.client, self.sentinel);
        let (now, max_len) = (self.unix_millis(), self.sentinel.local.config.acllog_max_len);
        self.sentinel.incidents.record(incident, &client, now, max_len);
    }

    fn unix_millis(&self) -> UnixMillis {
        UnixMillis(self.sentinel.environment.unix_micros() / 1000)
    }
}

impl From<CmdError> for String {
    fn from(error: CmdError) -> Self {
        text(&error.text("acl")).into()
    }
}

fn cat(call: &mut Call, _: &[&[u8]]) -> Done {
    Ok(replies::cat(&mut call.reply, catalog(), call.request)?)
}

fn genpass(call: &mut Call, _: &[&[u8]]) -> Done {
    Ok(replies::genpass(&mut call.reply, call.request)?)
}

fn users(call: &mut Call, _: &[&[u8]]) -> Done {
    Ok(replies::users(&mut call.reply, &call.sentinel.users)?)
}

fn list(call: &mut Call, _: &[&[u8]]) -> Done {
    Ok(replies::list(&mut call.reply, &call.sentinel.users)?)
}

fn getuser(call: &mut Call, _: &[&[u8]]) -> Done {
    Ok(replies::getuser(&mut call.reply, &call.sentinel.users, call.request)?)
}

fn log(call: &mut Call, _: &[&[u8]]) -> Done {
    let now = call.unix_millis();
    Ok(replies::log(&mut call.reply, &mut call.sentinel.incidents, call.request, now)?)
}

fn without_file(_: &mut Call, _: &[&[u8]]) -> Done {
    Err(replies::NO_FILE.into())
}

fn whoami(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.bulk(&call.sentinel.users.get(call.client.user.unwrap_or_default()).name);
    Ok(())
}

fn dryrun(call: &mut Call, args: &[&[u8]]) -> Done {
    let user = replies::user_named(&call.sentinel.users, args[0])?;
    let (row, _) = call.sentinel.clients.names.find(&args[1..])?;
    replies::dryrun(&mut call.reply, user, row.as_request(call.request.slice(3..)));
    Ok(())
}

fn setuser(call: &mut Call, args: &[&[u8]]) -> Done {
    let Sentinel { users, local, .. } = call.sentinel;
    let dialect = Dialect::new(catalog(), &local.config);
    users.change(args[0], call.request.slice(3..), dialect).map_err(CmdError::from)?;
    enforce(call);
    call.ok_once_saved()
}

fn deluser(call: &mut Call, _: &[&[u8]]) -> Done {
    replies::deluser(&mut call.reply, &mut call.sentinel.users, call.request)?;
    call.sentinel.local.must_save = true;
    enforce(call);
    Ok(())
}

/// Closes the connections whose user is gone, or may no longer hear what they subscribe to.
fn enforce(call: &mut Call) {
    let Sentinel { users, clients, local, .. } = call.sentinel;
    let is_barred = |client: &Client| {
        client.user.is_some_and(|id| {
            let user = users.get(id);
            !users.contains(id)
                || client.channels.iter().any(|channel| !user.may_subscribe(channel, false))
                || client.patterns.keys().any(|pattern| !user.may_subscribe(pattern, true))
        })
    };
    call.client.is_closing = is_barred(call.client);
    clients.close_if(local, |client, _| is_barred(client));
}
