//! The `sentinel` and `user` lines of the file, which are both settings and saved state.

use std::collections::BTreeMap;

use super::Sentinel;
use super::address::Address;
use super::gossip::is_id;
use super::group::{Group, MAX_GROUPS, MAX_PEERS, MAX_REPLICAS, parse_name};
use super::local::Epoch;
use super::settings::{GroupSettings, Options, Refused, Timings, number};
use super::users::Users;
use crate::base::words;
use crate::control::config::{self, Line};

/// The directives that the configuration loader must set aside for [`Saved::read`].
pub const DIRECTIVES: &[&str] = &["sentinel", "user"];
/// Where a sentinel's defaults differ from a server's.
pub const PRESETS: [[&str; 2]; 2] = [["port", "26379"], ["protected-mode", "no"]];

/// Each option, with what follows it.
const FORMS: &[(&str, &str)] = &[
    ("monitor", "NAME HOST PORT QUORUM"),
    ("down-after-milliseconds", "NAME MILLISECONDS"),
    ("failover-timeout", "NAME MILLISECONDS"),
    ("parallel-syncs", "NAME NUMBER"),
    ("master-reboot-down-after-period", "NAME MILLISECONDS"),
    ("primary-reboot-down-after-period", "NAME MILLISECONDS"),
    ("auth-user", "NAME USER"),
    ("auth-pass", "NAME PASSWORD"),
    ("notification-script", "NAME PATH"),
    ("client-reconfig-script", "NAME PATH"),
    ("rename-command", "NAME OLD NEW"),
    ("config-epoch", "NAME EPOCH"),
    ("leader-epoch", "NAME EPOCH"),
    ("known-replica", "NAME HOST PORT"),
    ("known-slave", "NAME HOST PORT"),
    ("known-sentinel", "NAME HOST PORT ID"),
    ("myid", "ID"),
    ("current-epoch", "EPOCH"),
    ("resolve-hostnames", "yes|no"),
    ("announce-hostnames", "yes|no"),
    ("announce-ip", "HOST"),
    ("announce-port", "PORT"),
    ("sentinel-user", "USER"),
    ("sentinel-pass", "PASSWORD"),
    (Options::DENY_SCRIPTS_RECONFIG, "yes|no"),
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Saved {
    pub(super) id: Option<String>,
    pub(super) epoch: Epoch,
    pub(super) options: Options,
    pub(super) groups: BTreeMap<String, SavedGroup>,
    pub(super) users: Users,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SavedGroup {
    pub settings: GroupSettings,
    pub primary: Address,
    pub config_epoch: Epoch,
    pub vote_epoch: Epoch,
    pub replicas: Vec<Address>,
    pub peers: Vec<(String, Address)>,
}

impl SavedGroup {
    pub fn new(primary: Address, settings: GroupSettings) -> Self {
        Self { settings, primary, config_epoch: 0, vote_epoch: 0, replicas: vec![], peers: vec![] }
    }
}

fn form_of(option: &[u8]) -> Option<(&'static str, &'static str)> {
    FORMS.iter().copied().find(|(name, _)| option.eq_ignore_ascii_case(name.as_bytes()))
}

fn is_about_a_group(option: &[u8]) -> bool {
    form_of(option).is_some_and(|(_, form)| form.starts_with("NAME"))
}

impl Saved {
    /// The error names the line, and never quotes a value, which may be a password.
    pub fn read(lines: &[Line]) -> Result<Self, String> {
        let mut lines: Vec<_> = lines.iter().collect();
        // Redis writes them in any order.
        lines.sort_by_key(|line| match line.words.get(1) {
            Some(option) if option.eq_ignore_ascii_case(b"monitor") => 1,
            Some(option) if is_about_a_group(option) => 2,
            _ => 0,
        });
        let (mut saved, mut sources) = (Self::default(), BTreeMap::new());
        for line in lines {
            let words: Vec<_> = line.words.iter().map(Vec::as_slice).collect();
            let outcome = match words[..] {
                [directive, ref rest @ ..] if directive.eq_ignore_ascii_case(b"user") => {
                    saved.users.declare(rest)
                }
                [_, option, ref values @ ..] => saved.take(option, values),
                _ => Ok(()),
            };
            outcome.map_err(|problem| format!("{}: {problem}", line.place))?;
            // A group from an included file comes again among the lines that were saved.
            let source = line.place.rsplit_once(", line ").map(|(source, _)| source);
            if let [_, option, name, _, _, _] = &line.words[..]
                && option.eq_ignore_ascii_case(b"monitor")
                && sources.insert(name, source) == Some(source)
            {
                return Err(format!(
                    "{}: that name is already monitored; choose another",
                    line.place
                ));
            }
        }
        let epochs = saved.groups.values().map(|group| group.config_epoch.max(group.vote_epoch));
        saved.epoch = epochs.fold(saved.epoch, Epoch::max);
        Ok(saved)
    }

    pub fn scripts(&self) -> impl Iterator<Item = &String> {
        let settings = self.groups.values().map(|group| &group.settings);
        let paths = settings.flat_map(|it| [&it.notification_script, &it.reconfig_script]);
        paths.filter(|path| !path.is_empty())
    }

    fn take(&mut self, option: &[u8], values: &[&[u8]]) -> Result<(), String> {
        let (option, form) = form_of(option).ok_or_else(|| unknown(option))?;
        let count = form.split(' ').count();
        let outcome = match values {
            _ if values.get(count).is_some_and(|extra| extra.starts_with(b"#")) => {
                return Err(format!("sentinel {option}: a comment needs a line of its own"));
            }
            // Old files name a sentinel without its ID. It will say hello again.
            [_, _, _] if option == "known-sentinel" => Ok(()),
            _ if values.len() != count => Err(Refused::Value("another number of arguments")),
            [name, host, port, quorum] if option == "monitor" => {
                self.monitor(name, host, port, quorum)
            }
            [name, values @ ..] if form.starts_with("NAME") => {
                self.set_in_group(name, option, values)
            }
            [value] if option == "myid" => id(value).map(|id| self.id = Some(id)),
            [value] if option == "current-epoch" => epoch(value).map(|epoch| self.epoch = epoch),
            _ => self.options.set(option, values[0]),
        };
        outcome.map_err(|refused| match refused {
            Refused::UnknownName => unknown(option.as_bytes()),
            Refused::Value(expected) => {
                format!("sentinel {option} needs {expected}; write it as: sentinel {option} {form}")
            }
        })
    }

    fn monitor(
        &mut self,
        name: &[u8],
        host: &[u8],
        port: &[u8],
        quorum: &[u8],
    ) -> Result<(), Refused> {
        let name = parse_name(name).ok_or(Refused::Value("a name without spaces or commas"))?;
        let settings =
            GroupSettings::new(number(quorum, 1, "a quorum above 0")?, &Timings::default());
        let group = SavedGroup::new(address(host, port, &self.options)?, settings);
        self.groups.insert(name.into(), group);
        if self.groups.len() > MAX_GROUPS {
            Err(Refused::Value("at most 4096 names"))
        } else {
            Ok(())
        }
    }

    fn set_in_group(&mut self, name: &[u8], option: &str, values: &[&[u8]]) -> Result<(), Refused> {
        let group = parse_name(name).and_then(|name| self.groups.get_mut(name));
        let group =
            group.ok_or(Refused::Value("the name of a sentinel monitor line, in its case"))?;
        match (option, values) {
            ("config-epoch", [value]) => group.config_epoch = epoch(value)?,
            ("leader-epoch", [value]) => group.vote_epoch = epoch(value)?,
            // Redis's mark for a sentinel whose address another has taken.
            ("known-sentinel", [_, b"0", _]) => {}
            ("known-sentinel", [host, port, value]) => {
                let (id, address) = (id(value)?, address(host, port, &self.options)?);
                group.peers.retain(|(other, at)| *other != id && !at.is_same(&address));
                if Some(&id) != self.id.as_ref() {
                    group.peers.push((id, address));
                }
            }
            ("known-replica" | "known-slave", [host, port]) => {
                let address = address(host, port, &self.options)?;
                if !group.replicas.iter().chain([&group.primary]).any(|at| at.is_same(&address)) {
                    group.replicas.push(address);
                }
            }
            _ => group.settings.set(option, values)?,
        }
        if group.replicas.len() > MAX_REPLICAS || group.peers.len() > MAX_PEERS {
            return Err(Refused::Value("at most 1024 replicas and 256 sentinels for a name"));
        }
        Ok(())
    }

    fn lines(&self) -> Vec<Vec<Vec<u8>>> {
        let mut lines = self.users.lines();
        let mut add = |option: &str, values: Vec<Vec<u8>>| {
            lines.push([vec!["sentinel".into(), option.into()], values].concat());
        };
        let text = |value: &dyn ToString| value.to_string().into_bytes();
        self.id.iter().for_each(|id| add("myid", vec![text(id)]));
        add("current-epoch", vec![text(&self.epoch)]);
        for ((option, value), (_, default)) in
            self.options.values().into_iter().zip(Options::default().values())
        {
            if value != default {
                add(option, vec![value]);
            }
        }
        for (name, group) in &self.groups {
            let at = |address: &Address| vec![text(name), text(&address.host), text(&address.port)];
            add("monitor", [at(&group.primary), vec![text(&group.settings.quorum)]].concat());
            for (option, values) in group.settings.lines() {
                add(option, [vec![text(name)], values].concat());
            }
            add("config-epoch", vec![text(name), text(&group.config_epoch)]);
            add("leader-epoch", vec![text(name), text(&group.vote_epoch)]);
            group.replicas.iter().for_each(|address| add("known-replica", at(address)));
            for (id, address) in &group.peers {
                add("known-sentinel", [at(address), vec![text(id)]].concat());
            }
        }
        lines
    }
}

/// What a line is about, so that its replacement stays under its comment.
fn subject(words: &[Vec<u8>]) -> Vec<Vec<u8>> {
    match words {
        [directive, name, ..] if directive.eq_ignore_ascii_case(b"user") => {
            vec![vec![], name.clone()]
        }
        [_, option, name, ..] if is_about_a_group(option) => {
            vec![option.to_ascii_lowercase(), name.clone()]
        }
        _ => words.iter().skip(1).take(1).map(|option| option.to_ascii_lowercase()).collect(),
    }
}

impl Sentinel {
    /// The text that should replace the file's `old` one.
    pub fn rewrite(&self, old: &[u8]) -> Vec<u8> {
        let text = config::rewrite(old, &self.local.config);
        config::replace_lines(&text, DIRECTIVES, self.saved().lines(), subject)
    }

    pub(super) fn saved(&self) -> Saved {
        let mut options = self.local.options.clone();
        let mut has_names = false;
        let mut kept = |address: &Address| {
            let ip = address.ip.filter(|_| !options.resolve_hostnames);
            let host = ip.map_or_else(|| address.host.clone(), |ip| ip.to_string());
            let kept = Address { ip: host.parse().ok(), host, port: address.port };
            has_names |= kept.ip.is_none();
            kept
        };
        let group = |group: &Group| {
            let primary = group.announced_primary();
            let nodes = group.replicas.iter().chain([&group.primary]).map(|node| node.address());
            let saved = SavedGroup {
                settings: group.settings.clone(),
                primary: kept(primary),
                config_epoch: group.config_epoch,
                vote_epoch: group.vote.epoch,
                replicas: nodes.filter(|at| !at.is_same(primary)).map(&mut kept).collect(),
                peers: group
                    .peers
                    .iter()
                    .map(|it| (it.id.clone(), kept(&it.contact.address)))
                    .collect(),
            };
            (group.name.to_string(), saved)
        };
        let groups = self.groups.values().map(group).collect();
        // Or the file would not load.
        options.resolve_hostnames |= has_names;
        let (id, epoch) = (Some(self.local.id.clone()), self.local.epoch);
        Saved { id, epoch, options, groups, users: self.users.clone() }
    }
}

fn address(host: &[u8], port: &[u8], options: &Options) -> Result<Address, Refused> {
    let port = number(port, 1, "a port from 1 to 65535")?;
    match str::from_utf8(host).ok().and_then(|host| Address::new(host, port)) {
        Some(address) if !address.is_named() || options.resolve_hostnames => Ok(address),
        Some(_) => {
            Err(Refused::Value("an IP address, or the line: sentinel resolve-hostnames yes"))
        }
        None => Err(Refused::Value("an IP address or a host name")),
    }
}

fn id(word: &[u8]) -> Result<String, Refused> {
    let id = str::from_utf8(word).ok().filter(|id| is_id(id));
    id.map(String::from).ok_or(Refused::Value("an ID of 40 letters and digits"))
}

fn epoch(word: &[u8]) -> Result<Epoch, Refused> {
    number(word, 0, "a whole number")
}

fn unknown(option: &[u8]) -> String {
    let option = option.split(|byte| b"=:".contains(byte)).next().unwrap_or_default();
    let option = &option[..option.len().min(64)];
    let typed = String::from_utf8_lossy(option).to_ascii_lowercase();
    let nearest = FORMS.iter().min_by_key(|(name, _)| strsim::damerau_levenshtein(&typed, name));
    let (name, form) = nearest.unwrap_or(&FORMS[0]);
    format!(
        "unknown sentinel option {}; the nearest is: sentinel {name} {form}",
        words::quote(option)
    )
}
