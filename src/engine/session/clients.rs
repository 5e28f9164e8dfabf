//! What any core can learn about a connection that another one owns.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Session;
use crate::base::sync::{AtomicBool, AtomicU64, Gauge, Mutex, Ordering, lock};
use crate::base::{Inbox, MonoMillis, ShardId};
use crate::engine::keyspace::Recipient;

/// The two ends of a connection.
#[derive(Debug, Clone, Default)]
pub struct Peer {
    pub address: String,
    pub local_address: String,
    pub descriptor: i32,
    pub over_unix_socket: bool,
    pub uses_tls: bool,
    /// It comes from loopback or the Unix socket.
    pub is_local: bool,
}

impl Peer {
    /// The far end's address, without its port.
    pub fn host(&self) -> &str {
        let host = self.address.rsplit_once(':').map_or(&*self.address, |(host, _)| host);
        host.trim_start_matches('[').trim_end_matches(']')
    }
}

/// One connection, as `CLIENT LIST` shows it. Its router keeps this current at the end of a round.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct ClientInfo {
    // Used in every round, so kept on one cache line.
    pub active_at: Gauge,
    /// One more than the number of the last command's row, or zero.
    pub last_row: Gauge,
    pub commands: Gauge,
    pub bytes_in: Gauge,
    pub bytes_out: Gauge,
    pub input_len: Gauge,
    pub output_len: Gauge,
    /// Set by `CLIENT KILL`. None of its commands runs after that.
    pub killed: AtomicBool,
    /// Set by a synchronous flush, whose reply must wait until the keys are freed.
    pub has_flushed: AtomicBool,
    /// Set by whichever router finds it too large for `maxmemory-clients`.
    pub evicted: AtomicBool,
    // And these on the next.
    pub reads: Gauge,
    /// Its shares of rounds that had a whole command.
    pub pipelines: Gauge,
    /// What its input buffer could still take.
    pub input_room: Gauge,
    /// How much of that buffer `maxmemory` leaves out.
    pub exempt_input: Gauge,
    /// The most output that it has had since the last second began, and in the second before.
    pub output_peaks: [Gauge; 2],
    /// The bytes that it counts for against `maxmemory-clients`, while there is one.
    pub charge: Gauge,

    /// Of `output_len`, which has what is being sent too.
    pub output: Mutex<Output>,
    /// For a replica, how much of the stream waits for it in the backlog.
    pub lag: Gauge,
    /// What it takes without its buffers and its session.
    pub own_bytes: usize,
    /// For the trackers that redirect to it.
    pub has_gone: Arc<AtomicBool>,
    pub has_been_target: AtomicBool,
    /// See [`Clients::readdress`] for how long it holds.
    pub recipient: Recipient,
    pub connected_at: MonoMillis,
    pub peer: Peer,
    pub session: Mutex<Session>,
}

/// How replies that could not be sent at once are kept.
#[derive(Debug, Clone, Copy, Default)]
pub struct Output {
    /// Of the buffer that is being filled.
    pub buffered: usize,
    pub capacity: usize,
    /// How many pieces wait ahead of that.
    pub chunks: usize,
    /// The bytes of stored values, which are sent without a copy.
    pub shared: usize,
}

impl ClientInfo {
    pub fn memory_usage(&self, session: &Session) -> usize {
        let buffers = self.input_len.get() + self.input_room.get() + self.output_len.get();
        self.own_bytes + session.memory_usage() + buffers as usize
    }

    /// Whether a tracker has had its address. Invalidations may outlast the tracker.
    pub fn is_redirected_to(&self) -> bool {
        self.has_been_target.load(Ordering::Relaxed)
    }
}

/// What is known of each connection, by id.
pub struct Clients {
    register: Mutex<Register>,
    evictions: AtomicU64,
    /// For each core, the connections that another has given it. They are posted under the
    /// register's lock, so they are here before anything can be addressed to them.
    arrivals: Box<[Inbox<Arc<ClientInfo>>]>,
}

#[derive(Debug, Default)]
struct Register {
    infos: BTreeMap<u64, Arc<ClientInfo>>,
    last_id: u64,
}

impl Clients {
    pub fn new(cores: usize) -> Self {
        let (register, evictions) = Default::default();
        Self { register, evictions, arrivals: (0..cores).map(|_| Inbox::default()).collect() }
    }

    /// Gives a connection that `by` has accepted its id, unless there are `limit` already.
    pub fn admit(
        &self,
        by: ShardId,
        limit: usize,
        info_for: impl FnOnce(u64) -> ClientInfo,
    ) -> Option<Arc<ClientInfo>> {
        let mut register = lock(&self.register);
        if register.infos.len() >= limit {
            return None;
        }
        register.last_id += 1;
        let info = Arc::new(info_for(register.last_id));
        register.infos.insert(info.recipient.id, Arc::clone(&info));
        if info.recipient.core != by {
            self.arrivals[info.recipient.core.index()].post([Arc::clone(&info)]);
        }
        Some(info)
    }

    /// Gives a connection to another core. It fails if the connection has been killed, if a tracker
    /// redirects to it, or if anyone but its router holds `info`. So an address that a command finds
    /// in the register holds until the command lets go of the info.
    pub fn readdress(&self, info: &mut Arc<ClientInfo>, core: ShardId, token: u32) -> bool {
        let (id, mut register) = (info.recipient.id, lock(&self.register));
        if register.infos.remove(&id).is_none() {
            return false;
        }
        let own = Arc::get_mut(info).filter(|info| !info.is_redirected_to());
        let has_moved = own.is_some();
        if let Some(own) = own {
            own.recipient = Recipient { id, core, token };
            lock(&own.session).caller.recipient = own.recipient;
            own.charge.set(0);
            self.arrivals[core.index()].post([Arc::clone(info)]);
        }
        register.infos.insert(id, Arc::clone(info));
        has_moved
    }

    #[inline]
    pub fn arrivals(&self, core: ShardId) -> Vec<Arc<ClientInfo>> {
        self.arrivals[core.index()].take()
    }

    pub fn remove(&self, id: u64) {
        let info = lock(&self.register).infos.remove(&id);
        info.inspect(|info| info.has_gone.store(true, Ordering::Relaxed));
    }

    /// What `maxclients` limits.
    pub fn admitted(&self) -> usize {
        lock(&self.register).infos.len()
    }

    pub fn get(&self, id: u64) -> Option<Arc<ClientInfo>> {
        lock(&self.register).infos.get(&id).cloned()
    }

    /// Tells the routers that a connection has been marked as evicted.
    pub fn note_eviction(&self) {
        self.evictions.fetch_add(1, Ordering::Release);
    }

    #[inline]
    pub fn evictions(&self) -> u64 {
        self.evictions.load(Ordering::Acquire)
    }

    /// Oldest first, without those that are evicted and about to be closed.
    pub fn all(&self) -> Vec<Arc<ClientInfo>> {
        let register = lock(&self.register);
        register
            .infos
            .values()
            .filter(|info| !info.evicted.load(Ordering::Relaxed))
            .cloned()
            .collect()
    }
}
