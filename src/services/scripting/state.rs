//! Scripts and functions as commands: where they are kept, which shards they need, and what they
//! may call. The language itself is in `script`.

use super::busy::ScriptRun;
use super::cache::{Cache, Memo};
use super::loading::Engine;
use crate::base::sync::{Gauge, Mutex, lock};
use crate::commands::prelude::*;
use crate::services::scripting::interpreter::{Purpose, Vm};

/// What the server keeps for scripts, apart from the libraries in control.
pub struct Scripts {
    pub cache: Mutex<Cache>,
    /// One for each core, and so for each shard.
    pub seats: Box<[Seat]>,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Seat {
    /// Only whoever holds the shard takes it.
    pub engine: Mutex<Engine>,
    /// The size of its interpreters, by [`Purpose`], for an `INFO` that a script calls.
    pub vm_bytes: [Gauge; 2],
    /// Only the core's router takes it.
    pub routes: Mutex<Memo<()>>,
}

/// What `INFO` reports.
pub struct Figures {
    pub cached: usize,
    pub cached_bytes: usize,
    pub evicted: u64,
    pub eval_vm_bytes: usize,
    pub function_vm_bytes: usize,
}

impl Scripts {
    pub fn new(cores: usize) -> Self {
        Self { cache: Mutex::default(), seats: (0..cores).map(|_| Seat::default()).collect() }
    }

    /// Frees what the interpreters have built from libraries. The caller must hold every shard.
    pub fn forget_libraries(&self) {
        self.take_interpreters(Purpose::Functions);
    }

    fn take_interpreters(&self, purpose: Purpose) -> Vec<Vm> {
        self.seats.iter().for_each(|seat| seat.vm_bytes[purpose as usize].set(0));
        self.seats.iter().filter_map(|seat| lock(&seat.engine).take(purpose)).collect()
    }

    pub fn figures(&self) -> Figures {
        let cache = lock(&self.cache);
        let vm_bytes = |purpose: Purpose| {
            self.seats.iter().map(|seat| seat.vm_bytes[purpose as usize].get() as usize).sum()
        };
        Figures {
            cached: cache.len(),
            cached_bytes: cache.source_bytes,
            evicted: cache.evicted,
            eval_vm_bytes: vm_bytes(Purpose::Eval),
            function_vm_bytes: vm_bytes(Purpose::Functions),
        }
    }

    pub fn reset_statistics(&self) {
        lock(&self.cache).evicted = 0;
    }
}

impl<'a> Ctx<'a> {
    /// `mode` is a flush's `SYNC` or `ASYNC`. Under the second they are freed in later steps, and
    /// count there as `count` values.
    pub fn flush_interpreters(&mut self, purpose: Purpose, mode: Option<&[u8]>, count: usize) {
        let interpreters = self.server.scripts.take_interpreters(purpose);
        if mode.map_or(self.config.lazyfree_lazy_user_flush, |mode| mode == b"ASYNC") {
            let mut left: Vec<_> = interpreters.into_iter().map(Vm::dismantle).collect();
            let free_slice = move || {
                left.pop_if(|free_slice| free_slice());
                left.is_empty()
            };
            self.db.shards()[0].discard_remains(count, Box::new(free_slice));
        }
    }

    /// That of the first shard held, so all scripts that hold every shard share one.
    pub fn script_seat(&mut self) -> &'a Seat {
        &self.server.scripts.seats[self.db.shards()[0].id.index()]
    }
}

/// The keys and the other arguments of `EVAL`, `FCALL` and their like.
pub fn split_arguments(args: Args, count: i64) -> Result<(Args, Args), CmdError> {
    match usize::try_from(count) {
        Err(_) => Err(CmdError::Text("ERR Number of keys can't be negative")),
        Ok(count) if count > args.len() - 3 => {
            Err(CmdError::Text("ERR Number of keys can't be greater than number of args"))
        }
        Ok(count) => Ok((args.slice(3..3 + count), args.slice(3 + count..))),
    }
}

/// `SCRIPT KILL` and `FUNCTION KILL`. Of several busy scripts, it ends all that it can.
pub fn kill(ctx: &mut Ctx, purpose: Purpose) -> Result<Outcome, CmdError> {
    let runs = ctx.server.busy.runs();
    let is_meant = |run: &&std::sync::Arc<ScriptRun>| run.purpose == purpose;
    if runs.is_empty() {
        return Err(CmdError::Text("NOTBUSY No scripts in execution right now."));
    } else if runs.iter().filter(is_meant).filter(|run| run.kill()).count() > 0 {
        ctx.reply.ok();
        return Ok(Outcome::Done);
    }
    Err(match runs.iter().any(|run| run.has_written()) {
        true => CmdError::Text(
            "UNKILLABLE Sorry the script already executed write commands against the dataset. You \
             can either wait the script termination or kill the server in a hard way using the \
             SHUTDOWN NOSAVE command.",
        ),
        false => ctx.server.busy.refusal(),
    })
}
