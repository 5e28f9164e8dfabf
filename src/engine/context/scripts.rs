//! What the planner works out about a script before it runs.

use super::{Route, Row, ScriptKind, ServerState};
use crate::base::fault::{Fault, injected};
use crate::base::{ShardId, ShardMap, ShardSet};
use crate::control::{ScriptFacts, ScriptFlags};
use crate::engine::basis::Basis;
use crate::engine::keyspace::Caller;
use crate::engine::needs::Needs;
use crate::engine::session::Session;
use crate::protocol::resp::Args;
use crate::protocol::spec::KeySpec;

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

    /// The shards of a script's keys if it is confined to them, and otherwise all. A script that is
    /// not known yet takes all, and so runs after whatever may bring it.
    pub fn shards_of_script(
        &self,
        row: &Row,
        args: Args,
        session: &Session,
        basis: &Basis,
        map: ShardMap,
    ) -> ShardSet {
        // A library may be replaced before a queued call runs.
        let is_function = matches!(row.route, Route::Script(ScriptKind::Function));
        let (may_change, core) =
            (is_function && session.transaction.is_some(), session.caller.recipient.core);
        if map.count() > 1
            && !may_change
            && let Some(facts) = self.facts(row, args, core, basis)
            && (facts.is_confined || injected(Fault::ScriptTrustsKeys))
            && let Ok(keys) = KeySpec::counted(2, &[]).positions(args)
        {
            let own = (keys.len() == 0).then_some(core);
            return keys.map(|at| map.shard_of(args.at(at))).chain(own).collect();
        }
        map.all()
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
