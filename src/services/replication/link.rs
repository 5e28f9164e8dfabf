//! The state of a replica's link to its primary.

use atomic_waker::AtomicWaker;

use crate::base::sync::{AtomicBool, Mutex, MutexGuard, Ordering};
use crate::engine::host::HangUp;
use crate::engine::prelude::*;
use crate::services::persistence::Loaded;

/// After a failure the job waits twice as long as the last time, between these two.
pub(super) const SHORTEST_RETRY: Millis = Millis(50);
pub(super) const LONGEST_RETRY: Millis = Millis(1000);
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
    /// A command has closed the connection, which its router may only get to much later.
    Killed,
}

/// Why a replica lacks its primary's data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortfall {
    /// It has no keys or no history, and has had no sync yet. As in Redis, it answers reads.
    Unsynced,
    /// A full sync has removed its data, and not yet put other data in its place.
    Emptied,
    Unloadable,
    Halted,
}

impl Shortfall {
    /// Whether it has lost data or given up on some, as opposed to waiting for the first.
    pub fn is_loss(self) -> bool {
        self != Self::Unsynced
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Unsynced => "it has not had its first sync",
            Self::Emptied => "a full sync has not finished",
            Self::Unloadable => "its primary's snapshot does not load",
            Self::Halted => "its primary sent a command that it cannot apply",
        }
    }

    #[cold]
    pub fn error(self, code: &str) -> CmdError {
        CmdError::formatted(format!("{code} This replica lacks data, since {}.", self.cause()))
    }
}

#[derive(Default)]
pub struct Link {
    state: Mutex<State>,
    /// For routers, which look in every round.
    is_up: AtomicBool,
    has_loss: AtomicBool,
    pub(super) news: AtomicWaker,
    /// While it is streaming.
    hang_up: Mutex<Option<HangUp>>,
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
    /// Why it will not connect again before the next `REPLICAOF`.
    pub halted_by: Option<String>,
    /// The link has halted, so the data may no longer be a point in the primary's history.
    has_diverged: bool,
    /// It outlasts a change of primary.
    pub shortfall: Option<Shortfall>,
    /// The one that a restart would find.
    pub noted: Option<Shortfall>,
    /// Full syncs that have begun since the link was last up.
    pub attempted_syncs: u32,
    /// How often it has tried to connect since it last lost the link, and to this primary at all.
    pub current_attempts: u64,
    pub total_attempts: u64,
    pub up_since: MonoMillis,
    /// How long it was down, over all the times that it has come up again.
    pub downtime: Millis,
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

    pub(super) fn loss(&self) -> Option<Shortfall> {
        self.state().loss()
    }

    /// Whether its shortfall is a loss, so that a missing key may well exist on the primary.
    #[inline]
    pub fn has_loss(&self) -> bool {
        self.has_loss.load(Ordering::Relaxed)
    }

    pub(super) fn set_shortfall(&self, shortfall: Option<Shortfall>) {
        self.set_shortfall_in(&mut self.state(), shortfall);
    }

    fn set_shortfall_in(&self, state: &mut State, shortfall: Option<Shortfall>) {
        state.shortfall = shortfall;
        self.has_loss.store(state.loss().is_some(), Ordering::Relaxed);
    }

    pub(super) fn has_diverged(&self) -> bool {
        std::mem::take(&mut self.state().has_diverged)
    }

    pub fn begin(&self, generation: u64) {
        let mut state = self.state();
        let State { has_diverged, shortfall, noted, .. } = *state;
        *state = State { generation, has_diverged, shortfall, noted, ..State::default() };
        self.is_up.store(false, Ordering::Relaxed);
        lock(&self.hang_up).take();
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
            state.down_since = Some(now);
            state.current_attempts = 0;
            lock(&self.hang_up).take();
        }
        (state.stage, state.heard_at) = (stage, now);
        state.current_attempts += u64::from(stage == Stage::Connecting);
        state.total_attempts += u64::from(stage == Stage::Connecting);
        if stage == Stage::Streaming {
            state.downtime.0 += state.down_since.map_or(0, |since| (now - since).0);
            state.up_since = now;
            state.attempted_syncs = 0;
            self.set_shortfall_in(state, None);
        }
        self.is_up.store(stage == Stage::Streaming, Ordering::Relaxed);
    }

    pub(super) fn start_streaming(
        &self,
        generation: u64,
        hang_up: Option<HangUp>,
        now: MonoMillis,
    ) {
        let mut state = self.state();
        if state.generation == generation {
            self.set_stage_in(&mut state, Stage::Streaming, now);
            *lock(&self.hang_up) = hang_up;
        }
    }

    /// Whether a connection that has been handed to a router is no longer the link.
    pub(super) fn has_ended(&self, generation: u64) -> bool {
        let state = self.state();
        state.generation != generation || state.stage == Stage::Idle
    }

    /// For a command that closes the connection. As in Redis, the primary sees that at once.
    pub fn on_killed(&self, now: MonoMillis) {
        let mut state = self.state();
        if state.stage == Stage::Streaming {
            lock(&self.hang_up).take().into_iter().for_each(|hang_up| hang_up());
            self.set_stage_in(&mut state, Stage::Killed, now);
        }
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

    pub(super) fn is_current(&self, generation: u64) -> bool {
        self.state().generation == generation
    }
}

impl State {
    pub(super) fn loss(&self) -> Option<Shortfall> {
        self.shortfall.filter(|shortfall| shortfall.is_loss())
    }

    /// The wait after a full sync that has failed. A snapshot that does not load would do so again.
    pub(super) fn sync_delay(&self) -> Millis {
        let is_unloadable = self.shortfall == Some(Shortfall::Unloadable);
        let first = if is_unloadable { LONGEST_RETRY } else { SHORTEST_RETRY };
        Millis(first.0 << self.attempted_syncs.saturating_sub(1).min(16)).min(LONGEST_SYNC_RETRY)
    }
}

/// As `ask`, unless the link has been replaced by then.
pub(super) async fn ask_as<T: Send + 'static>(
    job: Job<'_>,
    generation: u64,
    task: impl FnOnce(&mut AllShards) -> T + Send + 'static,
) -> Option<T> {
    job.ask(move |ctx| (ctx.basis.mode.link_generation == generation).then(|| task(ctx))).await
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
