//! Starting and stopping the server, which involves every other service.

mod shutdown;
mod start_up;

pub use self::shutdown::{
    ShutdownCell, ShutdownRequest, abort_shutdown, begin_shutdown, request_shutdown, stop_at_once,
    time_to_shutdown,
};
pub use self::start_up::start_up;
