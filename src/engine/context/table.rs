//! The command table that the engine is handed.

use super::row::{Command, Row};
use crate::control::acl::{Catalog, Request, User};
use crate::engine::error::{CmdError, CmdResult};
use crate::engine::incidents::{Incident, Origin};
use crate::protocol::resp::Args;
use crate::protocol::spec::Group;

/// Commands as they are declared: the rows of each file of a family.
pub type Family = [&'static [Command]];

/// Each family with the group that `COMMAND DOCS` shows.
pub type Families = [(Group, &'static Family)];

#[derive(Debug)]
pub struct CommandTable {
    /// Every command that clients can see, whatever `rename-command` has done to its name.
    pub rows: &'static [Row],
    /// Only a primary or an append-only file may send these.
    peer_rows: &'static [Row],
    by_number: Vec<&'static Row>,
    /// The commands as ACL rules see them, by [`Row::number`].
    pub catalog: Catalog,
}

impl CommandTable {
    /// The rows are never freed, so a process makes one table.
    pub fn new(families: &Families, peer_families: &Families) -> Self {
        let mut count = 0;
        let [rows, peer_rows] = [families, peer_families].map(|families| {
            let all = families
                .iter()
                .flat_map(|(group, family)| family.concat().into_iter().map(|one| (*group, one)));
            &*Vec::from_iter(all.map(|(group, one)| Row::new(one, group, None, &mut count))).leak()
        });
        let catalog = Catalog::new(rows.iter().flat_map(Row::with_subcommands).map(Row::declared));
        let by_number = rows.iter().chain(peer_rows).flat_map(Row::with_subcommands).collect();
        Self { rows, peer_rows, by_number, catalog }
    }

    #[inline]
    pub fn row(&self, number: usize) -> &'static Row {
        self.by_number[number]
    }

    /// Every command and subcommand that clients can see.
    pub fn all(&self) -> impl Iterator<Item = &'static Row> + use<> {
        self.rows.iter().flat_map(Row::with_subcommands)
    }

    pub fn peer_row(&self, args: Args) -> Option<&'static Row> {
        let is_named = |row: &&Row| args[0].eq_ignore_ascii_case(row.name.as_bytes());
        let row = self.peer_rows.iter().find(is_named)?;
        if row.subcommands.is_empty() { Some(row) } else { row.subcommand(args.get(1)?) }
    }

    /// `args` have passed the check of arity.
    #[inline]
    pub fn as_request<T>(&self, row: &Row, args: Args, then: impl FnOnce(Request) -> T) -> T {
        let command = &self.catalog.listings()[row.number];
        then(Request { command, args, find_keys: &|found| row.find_keys(args, found) })
    }

    #[inline]
    pub fn permits(&self, row: &Row, args: Args, user: &User) -> bool {
        self.as_request(row, args, |request| user.check(request).is_ok())
    }

    pub fn check_access(&self, row: &Row, args: Args, user: &User, origin: Origin) -> CmdResult {
        self.as_request(row, args, |request| {
            let Err(denial) = user.check(request) else { return Ok(()) };
            let lead: &[u8] = match origin {
                Origin::Script => b"ERR ACL failure in script: ",
                Origin::TopLevel | Origin::Transaction => b"NOPERM ",
            };
            let text = [lead, &user.refusal(denial, request)].concat();
            Err(CmdError::Denied((text, Incident::of_denial(user, denial, request, origin)).into()))
        })
    }
}
