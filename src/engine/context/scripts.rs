//! What the planner works out about a script before it runs.

use super::{Route, Row, ScriptKind, ServerState};
use crate::base::fault::{Fault, injected};
use crate::base::{ShardId, ShardMap, ShardSet};
use crate::control::{Confinement, ScriptFacts, ScriptFlags};
use crate::engine::basis::Basis;
use crate::engine::keyspace::Caller;
use crate::engine::needs::Needs;
use crate::engine::session::Session;
use crate::protocol::resp::Args;
use crate::protocol::spec::KeySpec;

/// The shards that a command is planned on.
#[derive(Debug, Clone, Copy)]
pub struct Demand {
    pub shards: ShardSet,
    /// It may turn out to need others, and is then undone.
    pub is_trial: bool,
    /// It may serve waiters, which need its shards together.
    pub is_whole: bool,
    /// Other connections are then kept out of its round, where they could not be answered `BUSY`.
    pub may_never_end: bool,
}

impl Demand {
    #[inline]
    pub fn sure(shards: ShardSet) -> Self {
        Self { shards, is_trial: false, is_whole: false, may_never_end: false }
    }
}

impl ServerState {
    /// The row's needs, unless it runs a script that declares its own. Its arity must be right.
    #[inline]
    pub fn needs_of(&self, row: &Row, args: Args, caller: &Caller, basis: &Basis) -> Needs {
        let facts = self.facts(row, args, caller.recipient.core, basis);
        let Some(flags) = facts.and_then(|facts| facts.flags) else { return row.needs };
        let writes = !flags.contains(ScriptFlags::NO_WRITES);
        let declared = (Needs::WRITING | Needs::JOURNAL).when(writes);
        row.needs.difference(Needs::DECLARED) | declared | Needs::MEMORY.when(flags.may_grow())
    }

    /// A script that is not known yet takes every shard, and so runs after whatever may bring it.
    pub fn demand_of_script(
        &self,
        row: &Row,
        args: Args,
        session: &Session,
        basis: &Basis,
        map: ShardMap,
    ) -> Demand {
        // A library may be replaced before a queued call runs.
        let is_function = matches!(row.route, Route::Script(ScriptKind::Function));
        let (may_change, core) =
            (is_function && session.transaction.is_some(), session.caller.recipient.core);
        let facts = self.facts(row, args, core, basis);
        let may_never_end = !(session.caller.is_trusted || facts.is_some_and(|it| it.ends_in_time));
        if map.count() > 1
            && let Some(facts) = facts
            && let Ok(keys) = KeySpec::counted(2, &[]).positions(args)
        {
            let is_trial = may_change || facts.confinement != Confinement::Proved;
            // The primary's commands are passed on as they are planned, so they are never retried.
            if !(is_trial && (facts.is_wide || session.caller.is_trusted)) {
                let own = (keys.len() == 0).then_some(core);
                let shards = keys.map(|at| map.shard_of(args.at(at))).chain(own).collect();
                let is_trial = is_trial && !injected(Fault::ScriptTrustsKeys);
                return Demand { is_trial, may_never_end, ..Demand::sure(shards) };
            }
        }
        Demand { may_never_end, ..Demand::sure(map.all()) }
    }

    #[inline]
    fn facts(&self, row: &Row, args: Args, core: ShardId, basis: &Basis) -> Option<ScriptFacts> {
        let Route::Script(kind) = row.route else { return None };
        if kind == ScriptKind::Function {
            return basis.libraries.function(args.at(1)).map(|(library, at)| library.facts(*at));
        }
        self.services.scripting.facts(args.at(1), kind == ScriptKind::Source, core, &self.names)
    }
}
