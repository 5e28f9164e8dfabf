//! Gets figures from the shards, or from a sentinel, without ever waiting for them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::subject::Subject;
use crate::services::telemetry::metrics::{Page, Verdict};

/// A sample takes a moment of every shard's time, so no number of scrapers may take them faster.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Sampler<S: Subject> {
    /// When the last sample was asked for, and its text.
    last: Option<(Instant, String)>,
    pending: Option<(Instant, mpsc::Receiver<S::Sample>)>,
}

impl<S: Subject> Sampler<S> {
    pub(super) fn new() -> Self {
        Self { last: None, pending: None }
    }

    /// Whether the last sample shows all that had happened by `time`. If not, asks for a new one.
    pub(super) fn catch_up(&mut self, time: Instant, subject: &S) -> bool {
        if let Some((asked_at, receiver)) = &self.pending
            && let Ok(sample) = receiver.try_recv()
        {
            self.last = Some((*asked_at, S::text(sample)));
            self.pending = None;
        }
        let asked_at = self.last.as_ref().map(|last| last.0);
        if asked_at >= Some(time) {
            return true;
        }
        if self.pending.is_none() && asked_at.is_none_or(|at| at.elapsed() >= LEAST_INTERVAL) {
            let (sender, receiver) = mpsc::channel();
            self.pending = Some((Instant::now(), receiver));
            subject.request(sender);
        }
        false
    }

    pub(super) fn page(&self, subject: &S, verdict: Verdict) -> String {
        let age = self.last.as_ref().map(|(asked_at, _)| asked_at.elapsed());
        let mut page = Page::preamble(verdict.not_ready.is_none(), age);
        subject.write_state(&mut page);
        page.into_text() + self.last.as_ref().map_or("", |(_, text)| text)
    }
}
