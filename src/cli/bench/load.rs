//! The kinds of request that a run can send. Each asks something else of a server with many shards.

use clap::ValueEnum;
use clap::builder::PossibleValue;

/// In the style of libraries: with a helper and a key that it builds, its source does not show
/// which keys it touches.
pub(super) const SCRIPT: &str = "\
local call = redis.call
local function count(key) return call('INCR', key .. ':count') end
call('SET', KEYS[1], ARGV[1])
return count(KEYS[1])";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    GetSet,
    Script,
    Transaction,
    TwoKeys,
}

impl Load {
    pub(super) fn has_two_keys(self) -> bool {
        matches!(self, Self::Transaction | Self::TwoKeys)
    }

    pub(super) fn description(self) -> &'static str {
        match self {
            Self::GetSet => "GET or SET",
            Self::Script => "EVALSHA of a script that builds a key",
            Self::Transaction => "MULTI, GET, SET of another key, EXEC",
            Self::TwoKeys => "COPY from one key to another",
        }
    }
}

impl ValueEnum for Load {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::GetSet, Self::Script, Self::Transaction, Self::TwoKeys]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let name = match self {
            Self::GetSet => "get-set",
            Self::Script => "script",
            Self::Transaction => "transaction",
            Self::TwoKeys => "two-keys",
        };
        Some(PossibleValue::new(name).help(self.description()))
    }
}
