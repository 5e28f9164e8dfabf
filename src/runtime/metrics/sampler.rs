//! Gets figures from the shards without ever waiting for them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::engine::context::Job;
use crate::services::telemetry::metrics::{self, Sample};

/// A sample takes a moment of every shard's time, so no number of scrapers may take them faster.
const LEAST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Sampler {
    /// When the last sample was asked for, and its text.
    last: Option<(Instant, String)>,
    pending: Option<(Instant, mpsc::Receiver<Sample>)>,
}

impl Sampler {
    /// Whether the last sample shows all that had happened by `time`. If not, asks for a new one.
    pub(super) fn catch_up(&mut self, time: Instant, job: Job) -> bool {
        if let Some((asked_at, receiver)) = &self.pending
            && let Ok(sample) = receiver.try_recv()
        {
            self.last = Some((*asked_at, sample.text()));
            self.pending = None;
        }
        let asked_at = self.last.as_ref().map(|last| last.0);
        if asked_at >= Some(time) {
            return true;
        }
        if self.pending.is_none() && asked_at.is_none_or(|at| at.elapsed() >= LEAST_INTERVAL) {
            let (sender, receiver) = mpsc::channel();
            self.pending = Some((Instant::now(), receiver));
            Sample::request(job, move |sample| _ = sender.send(sample));
        }
        false
    }

    pub(super) fn page(&self, job: Job) -> String {
        let age = self.last.as_ref().map(|(asked_at, _)| asked_at.elapsed().as_secs_f64());
        metrics::live_text(job, age) + self.last.as_ref().map_or("", |(_, text)| text)
    }
}
