//! What the planner works out about a script before it runs.

use super::row::{Route, Row, ScriptKind};
use super::state::ServerState;
use crate::base::fault::{Fault, injected};
use crate::base::{ShardMap, ShardSet};
use crate::control::ScriptFlags;
use crate::engine::basis::Basis;
use crate::engine::keyspace::Caller;
use crate::engine::needs::Needs;
use crate::engine::session::Session;
use crate::protocol::resp::Args;
use crate::protocol::spec::KeySpec;

impl ServerState {
    /// Those of the row, unless it runs a script that declares its own. Its arity must be right.
    #[inline]
    pub fn needs_of(&self, row: &Row, args: Args, caller: &Caller, basis: &Basis) -> Needs {
        let Route::Script(kind) = row.route else { return row.needs };
        let Some((Some(flags), _)) = self.script_facts(kind, args, caller, basis) else {
            return row.needs;
        };
        let writing =
            (Needs::WRITING | Needs::JOURNAL).when(!flags.contains(ScriptFlags::NO_WRITES));
        row.needs.difference(Needs::DECLARED) | writing | Needs::MEMORY.when(flags.may_grow())
    }

    /// Those of its keys if it is confined to them, and otherwise all. A script that is not known
    /// yet takes all, and so runs after whatever may bring it.
    pub fn shards_of_script(
        &self,
        kind: ScriptKind,
        args: Args,
        session: &Session,
        basis: &Basis,
        map: ShardMap,
    ) -> ShardSet {
        // A library may be replaced before a queued call runs.
        let may_change = kind == ScriptKind::Function && session.transaction.is_some();
        if map.count() > 1
            && !may_change
            && let Some((_, is_confined)) = self.script_facts(kind, args, &session.caller, basis)
            && (is_confined || injected(Fault::ScriptTrustsKeys))
            && let Ok(keys) = KeySpec::counted(2, &[]).positions(args)
        {
            let own = (keys.len() == 0).then_some(session.caller.recipient.core);
            return keys.map(|at| map.shard_of(args.at(at))).chain(own).collect();
        }
        map.all()
    }

    #[inline]
    fn script_facts(
        &self,
        kind: ScriptKind,
        args: Args,
        caller: &Caller,
        basis: &Basis,
    ) -> Option<(Option<ScriptFlags>, bool)> {
        self.services.scripting.facts(
            kind,
            args.at(1),
            (caller.recipient.core, &basis.libraries),
            &self.names,
        )
    }
}
