//! What `MIGRATE` says to its target. All of it blocks.

use std::io::ErrorKind;
use std::sync::Arc;

use crate::base::Endpoint;
use crate::engine::host::{Dialling, PeerSocket};
use crate::engine::keyspace::Watch;
use crate::engine::prelude::*;
use crate::formats::rdb;
use crate::protocol::resp::client::write_command;
use crate::storage::table::Entry;

const LINE_LIMIT: usize = 64 * 1024;
/// How much is encoded before it is sent.
const BATCH_LEN: usize = 256 * 1024;

const CANNOT_CONNECT: CmdError = CmdError::Text("IOERR error or timeout connecting to the client");
const CANNOT_WRITE: CmdError = CmdError::Text("IOERR error or timeout writing to target instance");
const CANNOT_READ: CmdError = CmdError::Text("IOERR error or timeout reading to target instance");

#[derive(Default)]
pub struct MigrateOptions {
    pub target: Endpoint,
    pub db: i64,
    pub timeout: Millis,
    pub copies: bool,
    pub replaces: bool,
    /// The arguments of `AUTH`, if it is needed.
    pub credentials: Vec<Vec<u8>>,
    /// The target is a node that is importing the slot.
    pub is_asking: bool,
}

pub struct Item {
    pub key: Box<[u8]>,
    /// `None` takes back a key that has gone from here since it was sent.
    pub value: Option<Entry>,
    pub watch: Arc<Watch>,
    pub has_arrived: bool,
}

#[derive(Default)]
pub struct Connection {
    socket: Option<Box<dyn PeerSocket>>,
    unread: Vec<u8>,
    /// What the target has selected.
    db: Option<i64>,
}

impl Connection {
    /// Notes in each item whether it has arrived. The error is the first that there was.
    pub fn exchange(
        &mut self,
        job: Job,
        options: &MigrateOptions,
        items: &mut [Item],
    ) -> CmdResult {
        let (was_open, started) = (self.socket.is_some(), job.host.mono_millis());
        let mut outcome = self.attempt(job, options, items);
        // The target may have closed it while it was idle.
        if was_open
            && self.socket.is_none()
            && job.host.mono_millis() - started < options.timeout
            && !items.iter().any(|it| it.has_arrived)
        {
            outcome = self.attempt(job, options, items);
        }
        outcome
    }

    fn attempt(&mut self, job: Job, options: &MigrateOptions, items: &mut [Item]) -> CmdResult {
        let basis = job.basis();
        if self.socket.is_none() {
            let socket =
                job.host.dial(&options.target, Dialling::Migration(options.timeout), &basis.config);
            let socket = socket.map_err(|error| match error.kind() {
                ErrorKind::ConnectionRefused => CANNOT_WRITE,
                _ => CANNOT_CONNECT,
            })?;
            *self = Self { socket: Some(socket), ..Self::default() };
        }
        // Each is answered first, or keys could land in the wrong database.
        let mut request = Vec::new();
        if !options.credentials.is_empty() {
            let credentials = options.credentials.iter().map(Vec::as_slice);
            write_command(
                &mut request,
                &Vec::from_iter([&b"AUTH"[..]].into_iter().chain(credentials)),
            );
            self.send(&mut request).and_then(|()| self.answer(job, options)?)?;
        }
        if self.db != Some(options.db) {
            write_command(&mut request, &[b"SELECT", options.db.to_string().as_bytes()]);
            self.send(&mut request).and_then(|()| self.answer(job, options)?)?;
            self.db = Some(options.db);
        }
        let now = job.host.unix_millis();
        for Item { key, value, .. } in &*items {
            if let Some(entry) = value {
                let ttl = entry.deadline().map_or(0, |end| end.0.saturating_sub(now.0).max(1));
                let (ttl, payload) =
                    (ttl.to_string(), rdb::dump(entry, &basis.config.rdb_options()));
                let name = if options.is_asking { "RESTORE-ASKING" } else { "RESTORE" };
                let words = [name.as_bytes(), key, ttl.as_bytes(), &payload, b"REPLACE"];
                write_command(&mut request, &words[..4 + usize::from(options.replaces)]);
            } else {
                let first = if options.is_asking { "ASKING" } else { "PING" };
                write_command(&mut request, &[first.as_bytes()]);
                write_command(&mut request, &[b"DEL", key]);
            }
            if request.len() >= BATCH_LEN {
                self.send(&mut request)?;
            }
        }
        self.send(&mut request)?;
        let mut outcome = Ok(());
        for item in items {
            if item.value.is_none() {
                _ = self.answer(job, options)?;
            }
            let answer = self.answer(job, options)?;
            item.has_arrived = answer.is_ok();
            outcome = outcome.and(answer);
        }
        outcome
    }

    fn send(&mut self, request: &mut Vec<u8>) -> CmdResult {
        self.socket.take_if(|socket| socket.send(request).is_err());
        request.clear();
        self.socket.as_ref().map(drop).ok_or(CANNOT_WRITE)
    }

    /// The outer error is of the connection, which is then closed, and the inner one the target's.
    fn answer(&mut self, job: Job, options: &MigrateOptions) -> CmdResult<CmdResult> {
        let deadline = job.host.mono_millis() + options.timeout;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let line = Vec::from_iter(self.unread.drain(..=end));
                let refusal = line.trim_ascii_end().strip_prefix(b"-");
                return Ok(refusal.map_or(Ok(()), |text| {
                    Err(CmdError::joined(&[b"ERR Target instance replied with error: ", text]))
                }));
            }
            match self.socket.as_mut().ok_or(CANNOT_READ)?.receive(&mut self.unread) {
                Ok(1..) if self.unread.len() < LINE_LIMIT || self.unread.contains(&b'\n') => {}
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock
                        && job.host.mono_millis() < deadline => {}
                _ => self.socket = None,
            }
        }
    }
}
