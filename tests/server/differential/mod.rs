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
mod keyspace;
mod session;

use compare::Compare;

use crate::support::Peer;

/// Declares each family's module and its two tests.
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

/// Commands that are worth mixing with one another.
struct Family {
    /// What `<name>` stands for in the templates, besides `grammar::COMMON_RULES`.
    rules: &'static [(&'static str, &'static str)],
    templates: &'static [Template],
}

/// The forms of one command, and how to judge its replies.
struct Template {
    text: &'static str,
    compare: Compare,
    weight: usize,
    redis_only: bool,
    may_be_mangled: bool,
}

const fn command(text: &'static str) -> Template {
    Template { text, compare: Compare::Exact, weight: 10, redis_only: false, may_be_mangled: true }
}

impl Template {
    const fn compare(self, compare: Compare) -> Self {
        Self { compare, ..self }
    }

    /// How often it is chosen, against a default of 10.
    const fn weight(self, weight: usize) -> Self {
        Self { weight, ..self }
    }

    /// Valkey lacks this form, or answers it differently.
    const fn redis_only(self) -> Self {
        Self { redis_only: true, ..self }
    }

    /// For a command that a stray argument could make block, or do something random.
    const fn never_mangled(self) -> Self {
        Self { may_be_mangled: false, ..self }
    }
}
