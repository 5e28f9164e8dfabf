//! From a script's or a function's name to its run, on the interpreter of the first shard held.

use std::sync::Arc;

use super::cache::{Reference, Script};
use super::calls::{ScriptCall, run_script};
use super::loading::{EvalVm, FunctionVm, Interpreters, NO_SCRIPT, STORED_LOADING_TIME};
use super::routing::examine;
use super::state::{Scripts, own_state};
use crate::base::fault::{Fault, injected};
use crate::control::{Confinement, Libraries, Library};
use crate::engine::prelude::*;
use crate::services::scripting::interpreter::{Digest, Handle, Invocation, Purpose, Vm, header};

/// How long a library's top level may run, as in Redis.
const LOADING_TIME: Millis = Millis(500);

/// `args` is the whole command.
pub fn run_eval(
    ctx: &mut ServerCtx,
    reference: Reference,
    args: Args,
    (keys, arguments): (Args, Args),
) -> CmdResult<Outcome> {
    let own = own_state(ctx);
    let Interpreters { eval, replies, .. } = &mut *lock(&own.interpreters);
    let EvalVm { vm, compiled } = eval.get_or_insert_with(|| EvalVm::new(ctx));
    let prepare = |vm: &mut Vm| {
        compile(vm, reference, ctx).inspect(|_| lock(&ctx.service::<Scripts>().cache).evict())
    };
    let found = compiled.find(reference, vm, prepare, Vm::release);
    // Its own transaction may have brought it, which shows only in a run that is not on trial.
    if found.is_err() && matches!(reference, Reference::Digest(_)) {
        ctx.reach_for(ctx.db.shard_map().all());
    }
    let (script, function) = found?;
    script.touch();
    if !script.is_published() {
        let script = Arc::clone(script);
        ctx.do_once(move |_| script.publish());
    }
    let (purpose, invocation) =
        (Purpose::Eval, Invocation { name: &script.digest, keys, arguments });
    let (facts, shard_use) = (script.facts(), &script.shard_use);
    let call = ScriptCall { args, purpose, function, invocation, facts, shard_use, own };
    run_script(ctx, vm, replies, &call)
}

/// `found` is a library, and the function's index there.
pub fn run_function(
    ctx: &mut ServerCtx,
    found @ (library, index): &(Arc<Library>, usize),
    args: Args,
    (keys, arguments): (Args, Args),
) -> CmdResult<Outcome> {
    let own = own_state(ctx);
    let Interpreters { functions, replies, .. } = &mut *lock(&own.interpreters);
    let loaded = functions.get_or_insert_with(|| FunctionVm::new(ctx));
    let (vm, function) = loaded.function(found, ctx.host)?;
    let invocation = Invocation { name: &library.functions[*index].name, keys, arguments };
    let (purpose, facts) = (Purpose::Functions, library.facts(*index));
    let shard_use = &library.functions[*index].shard_use;
    let call = ScriptCall { args, purpose, function, invocation, facts, shard_use, own };
    let outcome = run_script(ctx, vm, replies, &call)?;
    if facts.confinement == Confinement::Checked && vm.traces().has_changed_library {
        // One that has been killed stands without every shard, and counts as ended before the change.
        if ctx.db.holds_all(ctx.db.shard_map().all()) || injected(Fault::LibraryStatePerShard) {
            library.note_state();
        } else if !injected(Fault::TrialKeepsLibraryState) {
            // So far every copy was as its top level left it, so this one can be built again.
            loaded.forget(&library.name);
        }
    }
    Ok(outcome)
}

/// Caches a script until the next flush.
pub fn load_script(ctx: &mut ServerCtx, source: &[u8]) -> CmdResult<Digest> {
    let own = own_state(ctx);
    let Interpreters { eval, .. } = &mut *lock(&own.interpreters);
    let EvalVm { vm, .. } = eval.get_or_insert_with(|| EvalVm::new(ctx));
    let (script, function) = compile(vm, Reference::Source(source), ctx)?;
    vm.release(function);
    own.vm_bytes[Purpose::Eval as usize].set(vm.used_bytes() as u64);
    lock(&ctx.service::<Scripts>().cache).pin(&script)?;
    script.publish();
    Ok(script.digest)
}

/// Adds a library to `libraries`, which are not yet in force.
pub fn load_library(ctx: &mut ServerCtx, source: &[u8], libraries: &mut Libraries) -> CmdResult {
    let own = own_state(ctx);
    let functions = &mut lock(&own.interpreters).functions;
    let loaded = functions.get_or_insert_with(|| FunctionVm::new(ctx));
    let outcome = loaded.load(source, libraries, ctx, loading_time(ctx));
    own.vm_bytes[Purpose::Functions as usize].set(loaded.vm.used_bytes() as u64);
    outcome
}

/// A library from a primary or a file has loaded once, and a busy machine must not refuse it.
pub fn loading_time(ctx: &ServerCtx) -> Millis {
    if ctx.caller.is_trusted { STORED_LOADING_TIME } else { LOADING_TIME }
}

/// Puts `libraries` in force, and frees what was built from the `replaced`.
pub fn publish_libraries<'n>(
    ctx: &mut AllShards,
    libraries: Libraries,
    replaced: impl IntoIterator<Item = &'n [u8]>,
) {
    for name in replaced {
        for own in &ctx.service::<Scripts>().per_shard {
            let functions = &mut lock(&own.interpreters).functions;
            functions.iter_mut().for_each(|loaded| loaded.forget_unless_in(&libraries, name));
        }
    }
    ctx.change_control(|control| control.libraries = libraries);
    ctx.db.changed_many(1);
}

/// Compiles a script, and adds it to the cache if it is new.
fn compile(vm: &mut Vm, reference: Reference, ctx: &ServerCtx) -> CmdResult<(Arc<Script>, Handle)> {
    let (cache, digest) = (&ctx.service::<Scripts>().cache, reference.digest().ok_or(NO_SCRIPT)?);
    let mut compile = |source: &[u8]| vm.compile(header::body(source)).map_err(CmdError::Built);
    let cached = lock(cache).get(&digest, reference);
    match (&cached, reference) {
        (Some(script), _) => Ok((Arc::clone(script), compile(&script.source)?)),
        (None, Reference::Digest(_)) => Err(NO_SCRIPT),
        (None, Reference::Source(source)) => {
            let (facts, function) = (examine(source, &ctx.server.names)?, compile(source)?);
            Ok((lock(cache).add(digest, source, facts), function))
        }
    }
}
