//! `ACL`. A change is saved to the sentinel's own file at once, but to an ACL file by `ACL SAVE`.

use std::sync::LazyLock;

use super::{Call, Commands, Done, ROWS, Row, client, text};
use crate::base::UnixMillis;
use crate::commands::admin::acl::replies;
use crate::commands::prelude::*;
use crate::control::acl::{Catalog, Dialect, Request};
use crate::control::config::UserField;
use crate::engine::incidents::{Incident, Origin};
use crate::sentinel::clients::Client;
use crate::sentinel::{ConnectionId, Sentinel};

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel_container("acl", &[]).usage("", "Inspects and manages users."),
    Command::sentinel("acl|cat", AtLeast(2), PLAIN, |call, _| replies::cat(&mut call.reply, catalog(), call.request))
        .usage("[category]", "Names the categories, or the commands in one."),
    Command::sentinel("acl|deluser", AtLeast(3), ADMIN, deluser).usage("username ...", "Removes users, and closes their connections."),
    Command::sentinel("acl|dryrun", AtLeast(4), ADMIN, dryrun).usage("username command [argument ...]", "Says whether a user may run a command."),
    Command::sentinel("acl|genpass", AtLeast(2), PLAIN, |call, _| replies::genpass(&mut call.reply, call.request))
        .usage("[bits]", "Makes a random password."),
    Command::sentinel("acl|getuser", Exactly(3), ADMIN, |call, _| replies::getuser(&mut call.reply, &call.sentinel.users, call.request))
        .usage("username", "Gives a user's rules."),
    Command::sentinel("acl|list", Exactly(2), ADMIN, |call, _| replies::list(&mut call.reply, &call.sentinel.users))
        .usage("", "Gives every user as a line of the file."),
    Command::sentinel("acl|load", Exactly(2), ADMIN, load).usage("", "Replaces all users by those of the ACL file."),
    Command::sentinel("acl|log", AtLeast(2), ADMIN, log).usage("[count | RESET]", "Gives the latest refusals, or forgets them."),
    Command::sentinel("acl|save", Exactly(2), ADMIN, save).usage("", "Writes all users to the ACL file."),
    Command::sentinel("acl|setuser", AtLeast(3), ADMIN, setuser).usage("username [rule ...]", "Makes or changes a user."),
    Command::sentinel("acl|users", Exactly(2), ADMIN, |call, _| replies::users(&mut call.reply, &call.sentinel.users))
        .usage("", "Names the users."),
    Command::sentinel("acl|whoami", Exactly(2), PLAIN, whoami).usage("", "Names the connection's user."),
    Command::sentinel_help("acl|help"),
];

pub(in crate::sentinel) fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> =
        LazyLock::new(|| Catalog::new(ROWS.iter().map(Row::declared)));
    &CATALOG
}

fn as_request<'a>(row: &Row, args: Args<'a>) -> Request<'a> {
    Request { command: &catalog().listings()[row.number], args, find_keys: &|_| Ok(()) }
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
            self.record(Incident::of_certificate(name), &client);
        }
    }

    fn record(&mut self, incident: Incident, client: &str) {
        let (now, max_len) = (self.unix_millis(), self.local.config.acllog_max_len);
        self.incidents.record(incident, client, now, max_len);
    }

    fn unix_millis(&self) -> UnixMillis {
        UnixMillis(self.environment.unix_micros() / 1000)
    }
}

impl Call<'_> {
    pub(super) fn check_access(&mut self, row: &Row) -> Done {
        let id = self.client.user.ok_or(CmdError::Text("NOAUTH Authentication required."))?;
        let (user, request) = (self.sentinel.users.get(id), as_request(row, self.request));
        let Err(denial) = user.check(request) else { return Ok(()) };
        let refusal = refusal!("NOPERM {}", text(&user.refusal(denial, request)));
        self.log(Incident::of_denial(user, denial, request, Origin::TopLevel));
        Err(refusal)
    }

    pub(super) fn log(&mut self, incident: Incident) {
        let client = client::describe(self.client, self.sentinel);
        self.sentinel.record(incident, &client);
    }
}

fn log(call: &mut Call, _: &[&[u8]]) -> Done {
    let now = call.sentinel.unix_millis();
    replies::log(&mut call.reply, &mut call.sentinel.incidents, call.request, now)
}

fn whoami(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.bulk(&call.sentinel.users.get(call.client.user.unwrap_or_default()).name);
    Ok(())
}

fn dryrun(call: &mut Call, args: &[&[u8]]) -> Done {
    let user = replies::user_named(&call.sentinel.users, args[0])?;
    let (row, _) = call.sentinel.clients.names.find(&args[1..])?;
    replies::dryrun(&mut call.reply, user, as_request(row, call.request.slice(3..)));
    Ok(())
}

fn setuser(call: &mut Call, args: &[&[u8]]) -> Done {
    let Sentinel { users, local, .. } = call.sentinel;
    let dialect = Dialect::new(catalog(), &local.config);
    users.change(args[0], call.request.slice(3..), dialect)?;
    enforce(call);
    call.ok_once_saved()
}

fn deluser(call: &mut Call, _: &[&[u8]]) -> Done {
    replies::deluser(&mut call.reply, &mut call.sentinel.users, call.request)?;
    call.sentinel.local.must_save = true;
    enforce(call);
    Ok(())
}

fn load(call: &mut Call, _: &[&[u8]]) -> Done {
    let Sentinel { users, local, environment, .. } = call.sentinel;
    *users = replies::load(users, catalog(), &local.config, |path| environment.read_file(path))?;
    enforce(call);
    call.ok()
}

fn save(call: &mut Call, _: &[&[u8]]) -> Done {
    let Sentinel { users, local, environment, .. } = call.sentinel;
    replies::save(users, &local.config, |path, text| environment.replace_file(path, text))?;
    call.ok()
}

/// Closes the connections whose user is gone, or may no longer hear what they subscribe to.
fn enforce(call: &mut Call) {
    let Sentinel { users, clients, local, .. } = call.sentinel;
    let is_barred = |client: &Client| {
        client.user.is_some_and(|id| {
            let user = users.get(id);
            !users.contains(id)
                || client.channels.keys().any(|channel| !user.may_subscribe(channel, false))
                || client.patterns.keys().any(|pattern| !user.may_subscribe(pattern, true))
        })
    };
    call.client.is_closing = is_barred(call.client);
    clients.close_if(local, |client, _| is_barred(client));
}
