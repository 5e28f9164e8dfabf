//! A sentinel, as the port sees it. The port keeps its own thread, to tell when the sentinel's is stuck.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::subject::Subject;
use crate::base::Millis;
use crate::base::sync::{Mutex, lock};
use crate::control::Config;
use crate::sentinel::Sentinel;
use crate::services::telemetry::metrics::{Page, Verdict};

/// How the sentinel's last turn ended. It has ten or more a second.
struct Turn {
    ended: Instant,
    trouble: Option<&'static str>,
    /// Where to send the next sample, if one is wanted.
    request: Option<mpsc::Sender<String>>,
}

/// The sentinel's end.
pub(in crate::runtime) struct Publisher(Arc<Mutex<Turn>>);

pub(super) struct SentinelSubject {
    turn: Arc<Mutex<Turn>>,
    bind: Vec<String>,
}

pub(super) fn pair(config: &Config) -> (Publisher, SentinelSubject) {
    let turn = Arc::new(Mutex::new(Turn { ended: Instant::now(), trouble: None, request: None }));
    (Publisher(Arc::clone(&turn)), SentinelSubject { turn, bind: config.bind.clone() })
}

impl Publisher {
    pub(in crate::runtime) fn end_turn(&self, sentinel: &Sentinel) {
        let next = Turn { ended: Instant::now(), trouble: sentinel.trouble(), request: None };
        let last = std::mem::replace(&mut *lock(&self.0), next);
        if let Some(reply) = last.request {
            _ = reply.send(sentinel.metrics());
        }
    }
}

impl Subject for SentinelSubject {
    type Sample = String;

    fn examine(&mut self) -> Verdict {
        let turn = lock(&self.turn);
        let stall = Verdict::of_stall(Millis(turn.ended.elapsed().as_millis() as u64));
        Verdict { not_ready: stall.not_ready.or(turn.trouble), ..stall }
    }

    fn bind(&self) -> Vec<String> {
        self.bind.clone()
    }

    fn write_state(&self, _: &mut Page) {}

    fn request(&self, reply: mpsc::Sender<String>) {
        lock(&self.turn).request = Some(reply);
    }

    fn text(sample: String) -> String {
        sample
    }
}
