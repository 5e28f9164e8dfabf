//! Links under loom: a write that is planned without a link never follows its waiter into the log.
//!
//! `links` is compiled again here, on a `base` that has loom's atomics.

#[expect(dead_code, reason = "only the planner reads some of it")]
#[path = "../src/engine/links.rs"]
mod links;

#[expect(dead_code, reason = "the simulator injects the other faults")]
#[path = "../src/base/fault.rs"]
mod fault;

mod base {
    pub use slotwise::base::{ShardId, ShardSet, hash};

    pub(crate) use crate::fault;

    pub mod sync {
        pub use loom::sync::RwLock;
        pub use loom::sync::atomic::*;
    }
}

use std::sync::Arc;

use base::sync::{AtomicUsize, Ordering};
use base::{ShardId, ShardSet};
use fault::{Fault, INJECTED};
use links::{Links, Terms};

const KEY: u64 = 7;

fn race_a_write_and_a_waiter() {
    loom::model(|| {
        let (links, log) = (Arc::new(Links::new(2, 1)), Arc::new(AtomicUsize::new(0)));
        let writer = loom::thread::spawn({
            let (links, log) = (Arc::clone(&links), Arc::clone(&log));
            move || {
                let is_linked =
                    links.begin_planning(ShardId(1)) && !links.shards_of(KEY).is_empty();
                let position = log.fetch_add(1, Ordering::AcqRel);
                links.end_planning(ShardId(1));
                (position, is_linked)
            }
        });
        let shards = ShardSet::from_iter(ShardId::all(2));
        links.begin_planning(ShardId(0));
        let mut link = links.add(
            Terms { keys: [KEY].into_iter().collect(), destination: None, shards },
            ShardId(0),
        );
        links.end_planning(ShardId(0));
        let waits_at = link.is_in_force().then(|| log.fetch_add(1, Ordering::AcqRel));
        let (writes_at, is_linked) = writer.join().unwrap();
        assert!(is_linked || waits_at.is_none_or(|it| writes_at < it), "a write missed the link");
        assert!(link.is_in_force(), "the link never comes into force");
        drop(link);
        assert!(!links.any() && links.shards_of(KEY).is_empty());
    });
}

#[test]
fn a_write_sees_the_link_or_comes_before_its_waiter() {
    race_a_write_and_a_waiter();
}

#[test]
fn a_waiter_that_ignores_other_planners_is_caught() {
    INJECTED.set(Some(Fault::LinkIgnoresPlanners));
    let complaint = fault::complaint_of(race_a_write_and_a_waiter);
    assert!(complaint.is_some_and(|it| it.contains("a write missed the link")));
}
