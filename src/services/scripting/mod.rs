//! Scripts and functions: where they are kept, which shards they need, and what they may call.

mod busy;
mod cache;
mod calls;
pub mod info;
pub mod interpreter;
mod loading;
mod reach;
mod routing;
mod running;
mod shared;
mod state;
pub use self::busy::{Busy, ScriptRun};
pub use self::cache::Reference;
pub use self::calls::announce_script;
pub use self::loading::{
    EvalVm, FunctionVm, Interpreters, NO_SCRIPT, STORED_LOADING_TIME, add_library, build_libraries,
    build_within, library_exists,
};
pub use self::running::{
    load_library, load_script, loading_time, publish_libraries, run_eval, run_function,
};
pub use self::state::{Scripts, flush_interpreters};
