//! Starting and stopping.

pub mod shutdown;

pub use self::shutdown::{Shutdown, ShutdownRequest};
