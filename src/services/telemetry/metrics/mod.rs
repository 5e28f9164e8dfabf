//! What `metrics-port` says of a server. Metric names are a public promise.

mod health;
mod page;
mod sample;
mod state;

pub use self::health::{Health, Verdict};
pub use self::page::{Page, label};
pub use self::sample::Sample;
pub use self::state::write_state;
