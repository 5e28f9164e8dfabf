//! The server's settings, and every way to read and change them.
//!
//! One table of directives drives the configuration file, the flags, `--help`, `CONFIG GET`,
//! `SET` and `REWRITE`, and the reference page. A value goes from words to canonical text by its
//! row's [`Syntax`], and from there into a typed field of [`Config`] if the row has one.

/// Declares a struct with each field's default beside the field.
macro_rules! with_defaults {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* pub $field:ident: $type:ty = $default:expr,)+
    }) => {
        $(#[$meta])*
        pub struct $name { $($(#[$doc])* pub $field: $type,)+ }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }
    };
}

mod aside;
mod checks;
mod choices;
mod cluster;
mod directive;
mod durability;
mod error;
mod field;
mod formats;
mod key_groups;
mod lines;
mod live;
mod load;
mod memory;
mod process;
mod rewrite;
mod settings;
mod sizes;
mod syntax;
mod table;
mod tls;

pub use aside::{Line, USER_DIRECTIVE, replace_lines};
pub use choices::{
    Access, AppendFsync, ChannelDefault, ClientCertificates, DisklessLoad, EndpointType, HugePages,
    IoBackend, LogLevel, MaxmemoryPolicy, OomScoreAdjustment, PinCores, PropagationErrors,
    Supervisor, SyslogFacility, UserField,
};
pub use cluster::{ANNOUNCED_NAME_LIMIT, SlotStatistics};
pub use directive::{Change, Directive, Notice, Status};
pub use durability::{SavePoint, ShutdownOptions};
pub(super) use error::NOT_TEXT;
pub use error::{ApplyError, Feature, LoadError, Located, ValueError};
pub use field::cpu_list;
pub use lines::lines as lines_of;
pub use live::SetError;
pub use load::{Loader, Source};
pub use memory::{ClientMemory, VictimOrder};
pub use process::{CpuLists, ProcessSettings};
pub use rewrite::{Defaults, rewrite};
pub use settings::{Config, OutputLimit, OutputLimits};
pub use syntax::Syntax;
pub use table::DIRECTIVES;
pub use tls::TlsSettings;
