//! What a replica says to its primary before the stream starts.

use std::io::{self, ErrorKind};

use super::error::{LinkError, PrimaryError};
use super::failover::Failover;
use super::link::{Link, Stage};
use crate::base::sync::Ordering;
use crate::base::{Endpoint, Millis, integer};
use crate::engine::context::Job;
use crate::engine::host::{Dialling, PeerSocket, Uplink};
use crate::engine::journal::Position;
use crate::protocol::resp::client::{without_echo, write_command};

const READ_LEN: usize = 256 * 1024;
const LINE_LIMIT: usize = 4096;
const ID_LEN: usize = 40;

pub(super) enum Agreement {
    Partial { new_id: Option<String> },
    Full { id: String, offset: u64 },
}

pub(super) struct Conversation<'a> {
    job: Job<'a>,
    pub generation: u64,
    primary: Endpoint,
    socket: Box<dyn PeerSocket>,
    /// What has arrived and has not been dealt with.
    pub unread: Vec<u8>,
}

impl<'a> Conversation<'a> {
    /// Connects, authenticates and says what this replica can do.
    pub async fn open(job: Job<'a>, generation: u64) -> Result<Self, LinkError> {
        let basis = job.basis();
        let (config, link) = (&basis.config, job.service::<Link>());
        let primary = config.replicaof.clone().unwrap_or_default();
        link.enter(generation, Stage::Connecting, job.host.mono_millis());
        let socket = job.host.dial(&primary, Dialling::Replication, config);
        let socket = socket.map_err(|error| LinkError::Unreachable(primary.clone(), error))?;
        link.enter(generation, Stage::Handshake, job.host.mono_millis());
        let mut this = Self { job, generation, primary, socket, unread: Vec::new() };

        let pong = this.call(&[b"PING"]).await?;
        let wants_password = ["-NOAUTH", "-NOPERM", "-ERR operation not permitted"];
        if !pong.starts_with('+') && !wants_password.iter().any(|code| pong.starts_with(code)) {
            return Err(this.failure(PrimaryError::Answered("PING", pong)));
        }
        if !config.masterauth.is_empty() {
            let user = Some(&config.masteruser[..]).filter(|user| !user.is_empty());
            let words = [Some(&b"AUTH"[..]), user, Some(&config.masterauth)].into_iter().flatten();
            let answer = this.call(&Vec::from_iter(words)).await?;
            if answer.starts_with('-') {
                return Err(
                    this.failure(PrimaryError::RefusedPassword(without_echo(&answer).into()))
                );
            }
        }
        // A primary may refuse any of these and still serve.
        let port = config.announced_port().to_string();
        this.call(&[b"REPLCONF", b"listening-port", port.as_bytes()]).await?;
        if !config.replica_announce_ip.is_empty() {
            this.call(&[b"REPLCONF", b"ip-address", &config.replica_announce_ip]).await?;
        }
        this.call(&[b"REPLCONF", b"capa", b"eof", b"capa", b"psync2"]).await?;
        // Valkey sends the deadlines of hash fields only to a replica of this version.
        this.call(&[b"REPLCONF", b"version", b"9.0.0"]).await?;
        Ok(this)
    }

    /// Asks to go on from `position`.
    pub(super) async fn synchronize(
        &mut self,
        position: Option<Position>,
    ) -> Result<Agreement, LinkError> {
        let (id, next) = match &position {
            Some(Position { id, offset, .. }) => (id.as_str(), (offset + 1).to_string()),
            None => ("?", "-1".into()),
        };
        let mut words = vec![b"PSYNC", id.as_bytes(), next.as_bytes()];
        let hands_over = Failover::of(&self.job.basis()) == Some(Failover::HandsOver);
        words.extend(hands_over.then_some(&b"FAILOVER"[..]));
        let answer = self.call(&words).await?;
        let is_id =
            |id: &&str| id.len() == ID_LEN && id.bytes().all(|it| it.is_ascii_alphanumeric());
        match Vec::from_iter(answer.split(' '))[..] {
            ["+CONTINUE"] if position.is_some() => Ok(Agreement::Partial { new_id: None }),
            ["+CONTINUE", id] if position.is_some() && is_id(&id) => {
                Ok(Agreement::Partial { new_id: Some(id.into()) })
            }
            ["+FULLRESYNC", id, offset]
                if is_id(&id)
                    && let Some(offset @ 0..) = integer::parse(offset.as_bytes()) =>
            {
                Ok(Agreement::Full { id: id.into(), offset: offset as u64 })
            }
            _ => Err(self.failure(PrimaryError::Answered("PSYNC", answer))),
        }
    }

    /// The next line that is not empty. A primary sends those to show that it is alive.
    pub async fn line(&mut self) -> Result<String, LinkError> {
        loop {
            match memchr::memchr(b'\n', &self.unread) {
                Some(end) => {
                    let line = Vec::from_iter(self.unread.drain(..=end));
                    if let text @ [_, ..] = line.trim_ascii_end() {
                        return Ok(String::from_utf8_lossy(text).into());
                    }
                }
                None if self.unread.len() > LINE_LIMIT => {
                    return Err(self
                        .failure(PrimaryError::Other("does not speak the replication protocol")));
                }
                None => self.receive().await?,
            }
        }
    }

    /// Adds at least one byte to `unread`.
    pub async fn receive(&mut self) -> Result<(), LinkError> {
        let (job, started) = (self.job, self.job.host.mono_millis());
        loop {
            let basis = job.basis();
            let patience = Millis::from_seconds(basis.config.repl_timeout.into());
            self.unread.reserve(READ_LEN);
            return match self.socket.receive(&mut self.unread) {
                _ if basis.mode.link_generation != self.generation => {
                    Err(self.failure(PrimaryError::Other("was replaced")))
                }
                Ok(0) => Err(self.failure(PrimaryError::Other("closed the connection"))),
                Ok(len) => {
                    job.server.synced_bytes.fetch_add(len, Ordering::Relaxed);
                    Ok(())
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => {
                    Err(self.failure(PrimaryError::Io(error)))
                }
                Err(_) if job.host.mono_millis() - started > patience => {
                    Err(self.failure(PrimaryError::Other(
                        "has sent nothing for repl-timeout (Timeout connecting to the MASTER)",
                    )))
                }
                Err(_) => {
                    job.rest(Millis(1)).await;
                    continue;
                }
            };
        }
    }

    /// Shows the primary that this replica is alive while it loads.
    pub fn keep_alive(&mut self) -> io::Result<()> {
        self.socket.send(b"\n")
    }

    /// `db` is what the stream has selected.
    pub fn hand_over(self, db: u32) {
        let Self { socket, generation, unread, .. } = self;
        socket.hand_over(Uplink { generation, db, unread, hang_up: None });
    }

    pub fn failure(&self, cause: PrimaryError) -> LinkError {
        LinkError::Primary(self.primary.clone(), cause)
    }

    async fn call(&mut self, words: &[&[u8]]) -> Result<String, LinkError> {
        let mut request = Vec::new();
        write_command(&mut request, words);
        self.socket.send(&request).map_err(|error| self.failure(PrimaryError::Io(error)))?;
        self.line().await
    }
}
