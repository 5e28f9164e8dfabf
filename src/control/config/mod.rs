//! The server's settings.

#[expect(dead_code, reason = "the directive table reads the lists of choices")]
mod choices;
mod settings;

pub use choices::{Access, IoBackend, LogLevel, MaxmemoryPolicy};
pub use settings::{Config, OutputLimit, OutputLimits};
