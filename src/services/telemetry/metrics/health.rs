//! Whether clients are being served with whole data, and whether a restart would help.
//!
//! Nothing here needs a shard, so it can be asked whatever the cores are doing.

use crate::base::Millis;
use crate::engine::basis::{Holds, PauseScope};
use crate::engine::context::Conditions;
use crate::engine::prelude::*;
use crate::services::replication::Link;

/// Clients that have waited for longer are not being served.
const LONGEST_STALL: Millis = Millis(5000);
/// A restart loses what is not saved, so this is far above the slowest command in ordinary use.
const HOPELESS_STALL: Millis = Millis(60_000);

/// Each field has its cause.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Verdict {
    pub not_ready: Option<&'static str>,
    pub not_alive: Option<&'static str>,
}

impl Verdict {
    /// For a thread that has been stuck this long, with nothing else amiss.
    pub fn of_stall(stall: Millis) -> Self {
        let after = |limit| (stall > limit).then_some("stalled");
        Self { not_ready: after(LONGEST_STALL), not_alive: after(HOPELESS_STALL) }
    }
}

/// What only shows over time. It must [examine](Self::examine) the server at least once a second.
#[derive(Default)]
pub struct Health {
    file: Standstill,
    snapshot: Standstill,
    /// It has been a primary, or in step with one, since it started.
    has_been_current: bool,
}

impl Health {
    pub fn examine(&mut self, job: Job) -> Verdict {
        let (basis, server, now) = (job.basis(), job.server, job.host.mono_millis());
        let (conditions, link) = (Conditions::now(&basis, server, job.host), job.service::<Link>());
        let journal = &server.journal;
        self.file.observe(journal.unreleased_end().map(|_| journal.release.offset()), now);
        self.snapshot
            .observe(server.feed.is_overfull().then(|| server.feed.held_bytes() as u64), now);
        self.has_been_current |= !conditions.is_loading
            && (basis.config.replicaof.is_none() || link.silence(now).is_some());

        let is_stopping = basis.mode.stopping || basis.mode.holds.intersects(Holds::ON_DATA);
        let waits_for_disk = self.file.length.max(self.snapshot.length) > LONGEST_STALL;
        let stall = Verdict::of_stall(server.stalled_since(now).map_or(Millis(0), |it| now - it));
        let causes = [
            (is_stopping, "shutting down"),
            (conditions.is_loading, "loading"),
            (conditions.is_busy, "busy with a script"),
            (waits_for_disk, "waiting for the disk"),
            (stall.not_ready.is_some(), "stalled"),
            (link.shortfall().is_some(), "a replica that lacks data"),
            (!self.has_been_current, "a replica that has not synced since it started"),
            (conditions.is_stale, "cut off from its primary"),
            (basis.topology.as_ref().is_some_and(|it| !it.is_up), "the cluster is down"),
            (
                conditions.write_refusal.is_some_and(|it| it.is_of_disk()),
                "cannot write to the disk",
            ),
            (conditions.pause == Some(PauseScope::All), "paused"),
            (server.clients.admitted() >= basis.config.maxclients as usize, "at maxclients"),
        ];
        // A restart would begin a load again, cut a save or a script short, or meet the same disk.
        let must_go_on =
            is_stopping || conditions.is_loading || conditions.is_busy || waits_for_disk;
        Verdict {
            not_ready: causes.into_iter().find(|cause| cause.0).map(|cause| cause.1),
            not_alive: stall.not_alive.filter(|_| !must_go_on),
        }
    }

    /// For how long replies have waited for one write of the append-only file.
    pub(super) fn file_stall(&self) -> Millis {
        self.file.length
    }
}

/// For how long work that someone waits for has stood at one place.
#[derive(Default)]
struct Standstill {
    place: Option<u64>,
    since: MonoMillis,
    length: Millis,
}

impl Standstill {
    /// `place` is `None` while nobody waits.
    fn observe(&mut self, place: Option<u64>, now: MonoMillis) {
        if place.is_none() || place != self.place {
            (self.place, self.since) = (place, now);
        }
        self.length = now - self.since;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_ends_readiness_long_before_liveness() {
        let verdicts = [5000, 5001, 60_000, 60_001].map(|it| Verdict::of_stall(Millis(it)));
        assert_eq!(verdicts.map(|it| it.not_ready.is_some()), [false, true, true, true]);
        assert_eq!(verdicts.map(|it| it.not_alive.is_some()), [false, false, false, true]);
    }

    #[test]
    fn a_disk_that_is_busy_but_moves_is_at_no_standstill() {
        let (mut standstill, mut now) = (Standstill::default(), MonoMillis(0));
        let lengths =
            [None, None, Some(1), Some(2), Some(2), Some(2), None, Some(2)].map(|place| {
                now = now + Millis(10);
                standstill.observe(place, now);
                standstill.length.0
            });
        assert_eq!(lengths, [0, 0, 0, 0, 10, 20, 0, 0]);
    }
}
