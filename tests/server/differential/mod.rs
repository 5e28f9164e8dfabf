//! Sends the same seeded random commands to slotwise and to a real peer, and compares every reply
//! and the keys that result.
//!
//! A family of commands is a file here with one `Family`, and its name in `families!` below. See
//! `grammar` for how templates are written.
//!
//! These tests need the peers installed, so they run only with `cargo test -- --ignored`.
//! `SLOTWISE_TEST_SEED=n` picks other commands, and `SLOTWISE_TEST_BATCHES=n` more of them.

mod compare;
mod generator;
mod grammar;
mod key_sizes;
mod keyspace;
mod replicas;
mod session;
mod template;

use compare::Compare;
use template::{Family, Template, command};

use crate::support::Peer;

/// Declares each family's module and its tests.
macro_rules! families {
    ($($family:ident),* $(,)?) => {
        $(mod $family;)*

        mod with_redis {
            $(
                #[test]
                #[ignore = "needs Redis"]
                fn $family() {
                    super::session::run(&super::$family::FAMILY, super::Peer::Redis);
                }
            )*
        }

        mod on_replicas {
            $(
                #[test]
                #[ignore = "needs Redis, Redis 7 and Valkey"]
                fn $family() {
                    super::replicas::run(&super::$family::FAMILY);
                }
            )*
        }

        mod with_valkey {
            $(
                #[test]
                #[ignore = "needs Valkey"]
                fn $family() {
                    super::session::run(&super::$family::FAMILY, super::Peer::Valkey);
                }
            )*
        }
    };
}

families! {
    access,
    bitmaps,
    counters,
    geo,
    hashes,
    hyperloglogs,
    keys,
    lists,
    lua_libraries,
    scripts,
    sets,
    sorted_sets,
    sorting,
    streams,
    strings,
    transactions,
}
