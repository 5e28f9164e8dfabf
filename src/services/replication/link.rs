//! A replica's link to its primary.
//!
//! A job connects, agrees where to start and takes any snapshot. It then hands the socket to a
//! router, which plans the stream into rounds like any client's pipeline, and waits for it to close.

use atomic_waker::AtomicWaker;

use super::failover::{Failover, abort_failover};
use super::handshake::{Agreement, Conversation};
use super::resync::full_sync;
use super::shortfall::Shortfall;
use crate::base::sync::{AtomicBool, Mutex, MutexGuard, Ordering, lock};
use crate::base::{Millis, MonoMillis};
use crate::engine::basis::Holds;
use crate::engine::context::{AllShards, Answer, Job};
use crate::engine::journal::{self, Position};
use crate::services::persistence::Loaded;

/// After a failure the job waits twice as long as the last time, between these two.
const SHORTEST_RETRY: Millis = Millis(50);
const LONGEST_RETRY: Millis = Millis(1000);
/// Each full sync costs the primary a snapshot, so the wait after those that fail goes on growing.
const LONGEST_SYNC_RETRY: Millis = Millis(300_000);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Idle,
    Connecting,
    Handshake,
    Transfer {
        /// Unknown if the snapshot ends in a mark.
        total: Option<u64>,
        read: u64,
    },
    Streaming,
}

#[derive(Default)]
pub struct Link {
    state: Mutex<State>,
    /// For routers, which look in every round.
    is_up: AtomicBool,
    has_loss: AtomicBool,
    pub(super) news: AtomicWaker,
    /// Is shown each snapshot from the primary, before that replaces the data.
    pub on_snapshot: Option<fn(&mut AllShards, &mut Loaded)>,
}

#[derive(Debug, Clone, Default)]
pub struct State {
    /// Which `REPLICAOF` this is about. Jobs and connections of earlier ones change nothing.
    generation: u64,
    pub stage: Stage,
    /// `None` if it has never been up.
    pub down_since: Option<MonoMillis>,
    pub heard_at: MonoMillis,
    /// When a command closed the connection, which its router may only get to much later.
    pub killed_at: Option<MonoMillis>,
    /// Why it will not connect again before the next `REPLICAOF`.
    pub halted_by: Option<String>,
    /// The link has halted, so the data may no longer be a point in the primary's history.
    has_diverged: bool,
    /// It outlasts a change of primary.
    pub shortfall: Option<Shortfall>,
    /// The one that a restart would find.
    pub noted: Option<Shortfall>,
    /// Full syncs that have begun since the link was last up.
    attempted_syncs: u32,
}

impl Link {
    pub fn new(on_snapshot: fn(&mut AllShards, &mut Loaded)) -> Self {
        Self { on_snapshot: Some(on_snapshot), ..Self::default() }
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// How long ago the primary was last heard, if it ever was.
    pub fn silence(&self, now: MonoMillis) -> Option<Millis> {
        let state = self.state();
        let heard_at =
            if state.stage == Stage::Streaming { Some(state.heard_at) } else { state.down_since };
        heard_at.map(|time| now - time)
    }

    pub fn has_halted(&self) -> bool {
        self.state().halted_by.is_some()
    }

    /// Whether asking for the same primary again would change something.
    pub fn has_given_up(&self) -> bool {
        matches!(self.shortfall(), Some(Shortfall::Halted | Shortfall::Unloadable))
    }

    pub fn shortfall(&self) -> Option<Shortfall> {
        self.state().shortfall
    }

    pub fn loss(&self) -> Option<Shortfall> {
        self.state().loss()
    }

    /// Whether its shortfall is a loss, so that a missing key may well exist on the primary.
    #[inline]
    pub fn has_loss(&self) -> bool {
        self.has_loss.load(Ordering::Relaxed)
    }

    pub fn set_shortfall(&self, shortfall: Option<Shortfall>) {
        self.set_shortfall_in(&mut self.state(), shortfall);
    }

    fn set_shortfall_in(&self, state: &mut State, shortfall: Option<Shortfall>) {
        state.shortfall = shortfall;
        self.has_loss.store(state.loss().is_some(), Ordering::Relaxed);
    }

    pub fn has_diverged(&self) -> bool {
        std::mem::take(&mut self.state().has_diverged)
    }

    pub fn begin(&self, generation: u64) {
        let mut state = self.state();
        let State { has_diverged, shortfall, noted, .. } = *state;
        *state = State { generation, has_diverged, shortfall, noted, ..State::default() };
        self.is_up.store(false, Ordering::Relaxed);
        self.news.wake();
    }

    pub fn enter(&self, generation: u64, stage: Stage, now: MonoMillis) {
        let mut state = self.state();
        if state.generation == generation {
            self.set_stage_in(&mut state, stage, now);
        }
    }

    fn set_stage_in(&self, state: &mut State, stage: Stage, now: MonoMillis) {
        if state.stage == Stage::Streaming {
            state.down_since = Some(state.killed_at.take().unwrap_or(now));
        }
        (state.stage, state.heard_at) = (stage, now);
        if stage == Stage::Streaming {
            state.attempted_syncs = 0;
            self.set_shortfall_in(state, None);
        }
        self.is_up.store(stage == Stage::Streaming, Ordering::Relaxed);
    }

    pub fn halt(&self, generation: u64, cause: String, now: MonoMillis) {
        let mut state = self.state();
        state.has_diverged = true;
        if state.generation == generation && state.halted_by.is_none() {
            self.set_stage_in(&mut state, Stage::Idle, now);
            log::error!("Replication has stopped until the next REPLICAOF: {cause}");
            state.halted_by = Some(cause);
            self.set_shortfall_in(&mut state, Some(Shortfall::Halted));
        }
    }

    fn is_current(&self, generation: u64) -> bool {
        self.state().generation == generation
    }
}

impl State {
    pub fn loss(&self) -> Option<Shortfall> {
        self.shortfall.filter(|shortfall| shortfall.is_loss())
    }

    /// The wait after a full sync that has failed. A snapshot that does not load would do so again.
    fn sync_delay(&self) -> Millis {
        let is_unloadable = self.shortfall == Some(Shortfall::Unloadable);
        let first = if is_unloadable { LONGEST_RETRY } else { SHORTEST_RETRY };
        Millis(first.0 << self.attempted_syncs.saturating_sub(1).min(16)).min(LONGEST_SYNC_RETRY)
    }
}

pub async fn follow(job: Job<'_>, generation: u64) {
    let (link, mut delay) = (job.service::<Link>(), SHORTEST_RETRY);
    while link.is_current(generation) && !link.has_halted() {
        let (started, syncs) = (job.host.mono_millis(), link.state().attempted_syncs);
        if let Err(failure) = link_up(job, generation).await {
            link.enter(generation, Stage::Idle, job.host.mono_millis());
            if link.is_current(generation) {
                log::warn!("Cannot replicate: {failure}");
                ask_as(job, generation, move |ctx| on_link_failed(ctx, &failure)).await;
            }
            if link.state().attempted_syncs > syncs {
                back_off(job, generation).await;
                continue;
            }
        } else {
            let is_down = || (!link.is_current(generation) || !link.is_up()).then_some(());
            // The job of a later generation takes the waker over, so this one also looks itself.
            while job.until(&link.news, LONGEST_RETRY, is_down).await.is_none() {}
            log::warn!("Connection with master lost.");
            if job.host.mono_millis() - started > LONGEST_RETRY {
                delay = SHORTEST_RETRY;
                continue;
            }
        }
        job.rest(delay).await;
        delay = Millis(2 * delay.0).min(LONGEST_RETRY);
    }
    // Neither its own replicas nor a restart from its snapshot may go on from here.
    if link.has_halted() {
        ask_as(job, generation, |ctx| forget_if_diverged(ctx)).await;
    }
}

async fn back_off(job: Job<'_>, generation: u64) {
    let link = job.service::<Link>();
    let end = job.host.mono_millis() + link.state().sync_delay();
    while link.is_current(generation) && job.host.mono_millis() < end {
        job.rest((end - job.host.mono_millis()).min(LONGEST_RETRY)).await;
    }
}

/// As `ask`, unless the link has been replaced by then.
pub async fn ask_as<T: Send + 'static>(
    job: Job<'_>,
    generation: u64,
    task: impl FnOnce(&mut AllShards) -> T + Send + 'static,
) -> Option<T> {
    job.ask(move |ctx| (ctx.basis.mode.link_generation == generation).then(|| task(ctx)))
        .get()
        .await
}

async fn link_up(job: Job<'_>, generation: u64) -> Result<(), String> {
    const REPLACED: &str = "the server has another primary now";
    let mut conversation = Conversation::open(job, generation).await?;
    let position = ask_as(job, generation, |ctx| position_to_claim(ctx)).await.ok_or(REPLACED)?;
    let agreement = conversation.synchronize(position.get().await).await?;
    ask_as(job, generation, |ctx| end_failover(ctx)).await;
    let new_id = match agreement {
        Agreement::Partial { new_id } => {
            log::info!("MASTER <-> REPLICA sync: Master accepted a Partial Resynchronization.");
            new_id
        }
        Agreement::Full { id, offset } => {
            log::info!("Full resync from master: {id}:{offset}");
            job.service::<Link>().state().attempted_syncs += 1;
            let outcome = full_sync(job, &mut conversation, Position { id, offset, db: 0 }).await;
            if outcome.is_err() && job.service::<Link>().shortfall() == Some(Shortfall::Unloadable)
            {
                // Sentinels learn of a replica only while its primary lists it, and they must
                // know this one to give it another primary.
                job.service::<Link>().enter(generation, Stage::Idle, job.host.mono_millis());
                job.rest(LONGEST_RETRY).await;
            }
            outcome?;
            log::info!("MASTER <-> REPLICA sync: Finished with success");
            None
        }
    };
    let resumed = ask_as(job, generation, |ctx| {
        ctx.mark(|journal| {
            let history = &mut journal.lock().history;
            new_id.into_iter().for_each(|id| history.rename(id));
            history.position().map_or(0, |position| position.db)
        })
    });
    let db = resumed.await.ok_or(REPLACED)?.get().await;
    job.service::<Link>().enter(generation, Stage::Streaming, job.host.mono_millis());
    conversation.hand_over(db);
    job.wake_all_cores();
    Ok(())
}

fn forget_if_diverged(ctx: &mut AllShards) {
    if ctx.service::<Link>().has_diverged() {
        let id = journal::random_id(&mut ctx.db.rng());
        ctx.mark(|journal| journal.lock().history.forget(id));
    }
}

fn position_to_claim(ctx: &mut AllShards) -> Answer<Option<Position>> {
    forget_if_diverged(ctx);
    ctx.mark(|journal| {
        let history = &mut journal.lock().history;
        history.follow();
        history.position()
    })
}

fn end_failover(ctx: &mut AllShards) {
    if Failover::of(ctx.basis).is_some() {
        log::info!("FAILOVER has succeeded");
        ctx.change_mode(|mode| mode.holds.remove(Holds::FAILOVER));
    }
}

fn on_link_failed(ctx: &mut AllShards, failure: &str) {
    if Failover::of(ctx.basis) == Some(Failover::HandsOver) {
        abort_failover(ctx, failure);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_with_each_failed_sync_up_to_five_minutes() {
        let waits = |shortfall| {
            [1, 2, 5, 1000].map(|attempted_syncs| {
                State { attempted_syncs, shortfall, ..State::default() }.sync_delay().0
            })
        };
        assert_eq!(waits(None), [50, 100, 800, 300_000]);
        assert_eq!(waits(Some(Shortfall::Unloadable)), [1000, 2000, 16_000, 300_000]);
    }
}
