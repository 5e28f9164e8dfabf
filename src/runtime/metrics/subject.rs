//! What the port reports on.

use std::sync::mpsc;

use crate::services::telemetry::metrics::{Page, Verdict};

/// A server or a sentinel, as seen from the port's thread. No method waits for it.
pub(super) trait Subject: Send + 'static {
    type Sample;

    /// It is called at least twice a second.
    fn examine(&mut self) -> Verdict;
    fn bind(&self) -> Vec<String>;
    /// The metrics that need no sample.
    fn write_state(&self, page: &mut Page);
    fn request(&self, reply: mpsc::Sender<Self::Sample>);
    fn text(sample: Self::Sample) -> String;
}
