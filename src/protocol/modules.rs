//! The modules of Redis whose commands are built in. Clients look for a module before they use it.

use super::Report;
use super::resp::Replies;
use super::spec::Group;

#[derive(Debug)]
pub struct BuiltInModule {
    pub name: &'static str,
    /// Of the release that it follows. 8.8.0 is 80800.
    version: usize,
    /// The family of its commands.
    pub group: Group,
    /// What the file of such a module has in its name.
    files: &'static [&'static str],
    /// The arguments that `loadmodule` can give it, each with the directive that it stands for.
    pub arguments: &'static [(&'static str, &'static str)],
}

impl BuiltInModule {
    pub const ALL: &[Self] = &[
        Self {
            name: "bf",
            version: 80800,
            group: Group::Bloom,
            files: &["redisbloom", "rebloom", "valkey_bloom"],
            arguments: &[
                ("INITIAL_SIZE", "bf-initial-size"),
                ("ERROR_RATE", "bf-error-rate"),
                ("CF_MAX_EXPANSIONS", "cf-max-expansions"),
            ],
        },
        Self {
            name: "redis-cell",
            version: 1,
            group: Group::Throttle,
            files: &["redis_cell"],
            arguments: &[],
        },
    ];

    pub fn named(name: &[u8]) -> Option<&'static Self> {
        Self::ALL.iter().find(|module| module.name.as_bytes() == name)
    }

    pub fn of_group(group: Group) -> Option<&'static Self> {
        Self::ALL.iter().find(|module| module.group == group)
    }

    /// Only the file's name counts, so it need not exist.
    pub fn in_file(path: &[u8]) -> Option<&'static Self> {
        let file = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let file = String::from_utf8_lossy(file).to_ascii_lowercase().replace('-', "_");
        Self::ALL.iter().find(|module| module.files.iter().any(|name| file.contains(name)))
    }

    /// As in `MODULE LIST` and `HELLO`. Like the module that Redis itself has built in, none has a path.
    pub fn write_list(modules: &[Self], reply: &mut Replies) {
        reply.array(modules.len());
        for module in modules {
            reply.map(4);
            reply.field("name").bulk(module.name);
            reply.field("ver").count(module.version);
            reply.field("path").bulk("");
            reply.field("args").array(0);
        }
    }

    /// The section of `INFO`.
    pub fn report_all(out: &mut Report) {
        for Self { name, version, .. } in Self::ALL {
            let rest = "api=1,filters=0,usedby=[],using=[],options=[]";
            out.field("module", format_args!("name={name},ver={version},{rest}"));
        }
    }
}
