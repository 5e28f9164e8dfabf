//! How a family of commands is written down.

use super::Compare;

/// Commands that are worth mixing with one another.
pub struct Family {
    /// What `<name>` stands for in the templates, besides `grammar::COMMON_RULES`.
    pub rules: &'static [(&'static str, &'static str)],
    pub templates: &'static [Template],
}

/// The forms of one command, and how to judge its replies.
pub struct Template {
    pub text: &'static str,
    pub compare: Compare,
    pub weight: usize,
    pub redis_only: bool,
    pub may_be_mangled: bool,
}

pub const fn command(text: &'static str) -> Template {
    Template { text, compare: Compare::Exact, weight: 10, redis_only: false, may_be_mangled: true }
}

impl Template {
    pub const fn compare(self, compare: Compare) -> Self {
        Self { compare, ..self }
    }

    /// How often it is chosen, against a default of 10.
    pub const fn weight(self, weight: usize) -> Self {
        Self { weight, ..self }
    }

    /// Valkey lacks this form, or answers it differently.
    pub const fn redis_only(self) -> Self {
        Self { redis_only: true, ..self }
    }

    /// For a command that a stray argument could make block, or do something random.
    pub const fn never_mangled(self) -> Self {
        Self { may_be_mangled: false, ..self }
    }
}
