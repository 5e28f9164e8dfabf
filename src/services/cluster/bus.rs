//! What commands share with the thread that drives the cluster bus.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use super::following::follow_cluster;
use crate::base::Inbox;
use crate::base::sync::{AtomicBool, Gauge, Mutex, MutexGuard, Ordering};
use crate::engine::keyspace::{Subjects, Topic};
use crate::engine::prelude::*;
use crate::engine::session::JobResult;
use crate::services::cluster::membership::{Action, Cluster, Message, ServerStatus};
use crate::services::replication::Link;

/// How many bytes of other nodes' messages may wait for the shards, as behind a long script.
const INBOX_LIMIT: usize = 1 << 30;

pub struct Bus {
    state: Mutex<State>,
    outbox: Inbox<Message>,
    received: Mutex<Received>,
    /// The data has been loaded, so the server can take the role that the cluster gives it.
    pub is_attached: AtomicBool,
    connections: Gauge,
    wake: Box<dyn Fn() + Send + Sync>,
}

pub struct State {
    cluster: Cluster,
    /// The versions that the basis shows, and that an exclusive task was last asked for.
    followed: Option<u64>,
    announced: Option<u64>,
    /// Commands whose replies wait for the file.
    pub savers: Vec<JobResult>,
    /// See [`ServerStatus::final_offset`].
    pub final_offset: Option<u64>,
}

#[derive(Default)]
struct Received {
    messages: Vec<Message>,
    bytes: usize,
}

/// What the bus's thread has to do.
pub struct BusWork {
    pub actions: Vec<Action>,
    pub deadline: MonoMillis,
    savers: Vec<JobResult>,
}

impl Deref for State {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Bus {
    /// `wake` ends the sleep of its thread.
    pub fn new(cluster: Cluster, wake: impl Fn() + Send + Sync + 'static) -> Self {
        let (followed, announced, savers, final_offset) = Default::default();
        let state = State { cluster, followed, announced, savers, final_offset };
        Self {
            state: Mutex::new(state),
            outbox: Inbox::default(),
            received: Mutex::default(),
            is_attached: AtomicBool::new(false),
            connections: Gauge::default(),
            wake: Box::new(wake),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn wake(&self) {
        (self.wake)();
    }

    pub fn connection_count(&self) -> u64 {
        self.connections.get()
    }

    pub fn publish(&self, topic: Topic, channel: &[u8], text: &[u8]) {
        let is_sharded = topic == Topic::ShardChannel;
        if self.outbox.post_first(Message {
            is_sharded,
            channel: channel.into(),
            text: text.into(),
        }) {
            self.wake();
        }
    }

    /// Brings the node and the server up to date with each other. Report the outcome of the turn's
    /// saving to the result.
    pub fn turn(self: &Arc<Self>, job: Job) -> BusWork {
        let (server, now) = (job.server, job.host.mono_millis());
        // First, or the offset could be from before a full sync.
        let is_linked = server.service::<Link>().is_up();
        let offset = server.journal.lock().history.offset();
        let (shortfall, data_age) =
            (server.service::<Link>().shortfall(), server.service::<Link>().silence(now));

        let state = &mut *self.lock();
        state.set_time(now, job.host.unix_millis());
        self.outbox.take().into_iter().for_each(|message| state.publish(message));
        state.cluster.advance(ServerStatus {
            offset,
            is_linked,
            data_age,
            lacks_data: shortfall.is_some() || job.basis().mode.is_loading,
            has_loss: shortfall.is_some_and(|shortfall| shortfall.is_loss()),
            final_offset: state.final_offset,
        });
        self.connections.set(2 * (state.nodes().count() as u64 - 1));
        let version = Some(state.version());
        if state.announced == state.followed
            && state.followed != version
            && self.is_attached.load(Ordering::Acquire)
        {
            state.announced = version;
            job.ask(follow_cluster);
        }
        let soon = now + crate::base::Millis(1);
        BusWork {
            actions: std::iter::from_fn(|| state.poll()).collect(),
            deadline: if state.is_failing_over() {
                state.deadline().min(soon)
            } else {
                state.deadline()
            },
            savers: std::mem::take(&mut state.savers),
        }
    }

    /// The basis now shows the node as it is.
    pub(super) fn note_followed(state: &mut State) {
        (state.followed, state.announced) = (Some(state.version()), Some(state.version()));
    }

    /// Passes another node's message to this one's subscribers.
    pub fn deliver(self: &Arc<Self>, message: Message, job: Job) {
        if job.server.listeners.read().subscriptions.client_count() == 0 {
            return;
        }
        let received = &mut *lock(&self.received);
        if received.bytes > INBOX_LIMIT {
            return;
        } else if received.messages.is_empty() {
            let bus = Arc::clone(self);
            // They need only a place in the order, which this gives without a meeting.
            job.survey(Subjects::empty(), Box::new(move |ctx, _| bus.publish_received(ctx)));
        }
        received.bytes += size_of::<Message>() + message.channel.len() + message.text.len();
        received.messages.push(message);
        if received.bytes > INBOX_LIMIT {
            log::warn!(
                "Dropping other nodes' messages, since {INBOX_LIMIT} bytes of them are waiting"
            );
        }
    }

    fn publish_received(&self, ctx: &mut ServerCtx) {
        let Received { messages, .. } = std::mem::take(&mut *lock(&self.received));
        for Message { is_sharded, channel, text } in messages {
            let topic = if is_sharded { Topic::ShardChannel } else { Topic::Channel };
            ctx.publish(topic, &channel, &text);
        }
    }
}

impl BusWork {
    pub fn end(self, saved: &Result<(), impl std::error::Error>, job: Job) {
        let failure = |cause| {
            CmdError::formatted(format!("ERR error saving the cluster node config: {cause}"))
        };
        self.savers
            .iter()
            .for_each(|result| job.conclude(result, saved.as_ref().copied().map_err(failure)));
    }
}

/// The bus, which `runtime` sets in cluster mode.
pub type BusCell = OnceLock<Arc<Bus>>;

pub fn bus<'a>(ctx: &ServerCtx<'a>) -> CmdResult<&'a Arc<Bus>> {
    let bus = ctx.service::<BusCell>().get();
    bus.ok_or(CmdError::Text("ERR This instance has cluster support disabled"))
}
