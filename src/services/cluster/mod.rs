//! Cluster mode.

mod bus;
mod following;
pub mod membership;
pub mod migrate;
pub use self::bus::Bus;
pub use self::migrate::Couriers;
