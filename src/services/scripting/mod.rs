//! Scripts and functions.

mod busy;
mod cache;
mod calls;
pub mod interpreter;
mod loading;
mod routing;
mod state;
pub use self::busy::Busy;
pub use self::cache::Reference;
pub use self::calls::ScriptCall;
pub use self::loading::{
    Engine, EvalEngine, FunctionEngine, NO_SCRIPT, STORED_LOADING_TIME, add_library,
    build_libraries, build_within, compile, library_exists,
};
pub use self::state::{Scripts, kill, split_arguments};
