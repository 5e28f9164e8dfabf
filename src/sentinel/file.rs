//! The `sentinel` and `user` lines of the file, which are both settings and saved state.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::Sentinel;
use super::address::Address;
use super::commands::catalog;
use super::gossip::is_id;
use super::group::{Group, MAX_GROUPS, MAX_PEERS, MAX_REPLICAS, SavedGroup, parse_name};
use super::local::Epoch;
use super::settings::{GroupSettings, Options, Refused, Timings, number};
use crate::base::words;
use crate::control::Config;
use crate::control::acl::{self, Dialect, Users, UsersError};
use crate::control::config::{self, Line, Located, Source};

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

/// Why the file cannot be used. No message quotes a value, which may be a password.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    User(#[from] UsersError),
    #[error(transparent)]
    Line(#[from] Located<LineError>),
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("unknown sentinel option {quoted}; the nearest is: sentinel {nearest} {form}")]
    Unknown { quoted: String, nearest: &'static str, form: &'static str },
    #[error("sentinel {option} needs {expected}; write it as: sentinel {option} {form}")]
    Value { option: &'static str, expected: &'static str, form: &'static str },
    #[error("sentinel {0}: a comment needs a line of its own")]
    Comment(&'static str),
    #[error("that name is already monitored; choose another")]
    AlreadyMonitored,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot replace {0}: {1}; it and its directory must be writable")]
pub struct SaveError(pub PathBuf, pub io::Error);

#[derive(Debug, Clone, Default)]
pub struct Saved {
    pub(super) id: Option<String>,
    pub(super) epoch: Epoch,
    pub(super) options: Options,
    pub(super) groups: BTreeMap<String, SavedGroup>,
    pub(super) users: Users,
}

fn form_of(option: &[u8]) -> Option<(&'static str, &'static str)> {
    FORMS.iter().copied().find(|(name, _)| option.eq_ignore_ascii_case(name.as_bytes()))
}

fn is_about_a_group(option: &[u8]) -> bool {
    form_of(option).is_some_and(|(_, form)| form.starts_with("NAME"))
}

impl Saved {
    pub fn read(
        lines: &[Line],
        acl_file: Option<&Source>,
        config: &Config,
    ) -> Result<Self, ReadError> {
        let dialect = Dialect::new(catalog(), config);
        let users = Users::at_start(lines, acl_file, &config.requirepass, dialect)?;
        let mut lines: Vec<_> =
            lines.iter().filter(|line| !acl::is_declaration(&line.words)).collect();
        // Redis writes them in any order.
        lines.sort_by_key(|line| match line.words.get(1) {
            Some(option) if option.eq_ignore_ascii_case(b"monitor") => 1,
            Some(option) if is_about_a_group(option) => 2,
            _ => 0,
        });
        let (mut saved, mut sources) = (Self { users, ..Self::default() }, BTreeMap::new());
        for line in lines {
            let words: Vec<_> = line.words.iter().map(Vec::as_slice).collect();
            if let [_, option, values @ ..] = &words[..] {
                saved.take(option, values).map_err(|problem| line.error(problem))?;
            }
            // A group from an included file comes again among the lines that were saved.
            if let [_, option, name, _, _, _] = &line.words[..]
                && option.eq_ignore_ascii_case(b"monitor")
                && sources.insert(name, line.file()) == Some(line.file())
            {
                return Err(line.error(LineError::AlreadyMonitored).into());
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

    fn take(&mut self, option: &[u8], values: &[&[u8]]) -> Result<(), LineError> {
        let (option, form) = form_of(option).ok_or_else(|| unknown(option))?;
        let count = form.split(' ').count();
        let outcome = match values {
            _ if values.get(count).is_some_and(|extra| extra.starts_with(b"#")) => {
                return Err(LineError::Comment(option));
            }
            // Old files name a sentinel without its ID. It will say hello again.
            [_, _, _] if option == "known-sentinel" => Ok(()),
            _ if values.len() != count => Err(Refused::Value("another number of arguments")),
            [name, host, port, quorum] if option == "monitor" => {
                self.monitor(name, [host, port], quorum)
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
            Refused::Value(expected) => LineError::Value { option, expected, form },
        })
    }

    fn monitor(&mut self, name: &[u8], at: [&[u8]; 2], quorum: &[u8]) -> Result<(), Refused> {
        let name = parse_name(name).ok_or(Refused::Value("a name without spaces or commas"))?;
        let quorum = number(quorum, 1, "a quorum above 0")?;
        let settings = GroupSettings::new(quorum, &Timings::default());
        let group = SavedGroup::new(address(at, &self.options)?, settings);
        self.groups.insert(name.into(), group);
        if self.groups.len() > MAX_GROUPS {
            return Err(Refused::Value("at most 4096 names"));
        }
        Ok(())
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
                let (id, address) = (id(value)?, address([host, port], &self.options)?);
                group.peers.retain(|(other, at)| *other != id && !at.is_same(&address));
                if Some(&id) != self.id.as_ref() {
                    group.peers.push((id, address));
                }
            }
            ("known-replica" | "known-slave", [host, port]) => {
                let address = address([host, port], &self.options)?;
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
        let defaults = Options::default().values();
        for ((option, value), (_, default)) in self.options.values().into_iter().zip(defaults) {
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
        [_, name, ..] if acl::is_declaration(words) => vec![vec![], name.clone()],
        [_, option, name, ..] if is_about_a_group(option) => {
            vec![option.to_ascii_lowercase(), name.clone()]
        }
        _ => words.iter().skip(1).take(1).map(|option| option.to_ascii_lowercase()).collect(),
    }
}

impl Sentinel {
    /// The text that should replace the file's `old` one.
    pub fn rewrite(&self, old: &[u8]) -> Vec<u8> {
        let text = config::rewrite(old, &self.local.config, config::Defaults::LeftOut);
        let mut lines = self.saved().lines();
        lines.retain(|line| self.local.config.aclfile.is_none() || !acl::is_declaration(line));
        config::replace_lines(&text, DIRECTIVES, lines, subject)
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
            let peers = group.peers.iter().map(|peer| (&peer.id, &peer.contact.address));
            let saved = SavedGroup {
                settings: group.settings.clone(),
                primary: kept(primary),
                config_epoch: group.config_epoch,
                vote_epoch: group.vote.epoch,
                replicas: nodes.filter(|at| !at.is_same(primary)).map(&mut kept).collect(),
                peers: peers.map(|(id, at)| (id.clone(), kept(at))).collect(),
            };
            (group.name.to_string(), saved)
        };
        let groups = self.groups.values().map(group).collect();
        // A file with host names loads only with this option.
        options.resolve_hostnames |= has_names;
        let (id, epoch) = (Some(self.local.id.clone()), self.local.epoch);
        Saved { id, epoch, options, groups, users: self.users.clone() }
    }
}

fn address([host, port]: [&[u8]; 2], options: &Options) -> Result<Address, Refused> {
    let port = number(port, 1, "a port from 1 to 65535")?;
    let address = str::from_utf8(host).ok().and_then(|host| Address::new(host, port));
    let address = address.ok_or(Refused::Value("an IP address or a host name"))?;
    if address.is_named() && !options.resolve_hostnames {
        return Err(Refused::Value("an IP address, or the line: sentinel resolve-hostnames yes"));
    }
    Ok(address)
}

fn id(word: &[u8]) -> Result<String, Refused> {
    let id = str::from_utf8(word).ok().filter(|id| is_id(id));
    id.map(String::from).ok_or(Refused::Value("an ID of 40 letters and digits"))
}

fn epoch(word: &[u8]) -> Result<Epoch, Refused> {
    number(word, 0, "a whole number")
}

fn unknown(option: &[u8]) -> LineError {
    let option = option.split(|byte| b"=:".contains(byte)).next().unwrap_or_default();
    let option = &option[..option.len().min(64)];
    let typed = String::from_utf8_lossy(option).to_ascii_lowercase();
    let nearest = FORMS.iter().min_by_key(|(name, _)| strsim::damerau_levenshtein(&typed, name));
    let (nearest, form) = *nearest.unwrap_or(&FORMS[0]);
    LineError::Unknown { quoted: words::quote(option), nearest, form }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::base::{Millis, MonoMillis};
    use crate::control::Config;
    use crate::control::config::{Loader, Source};
    use crate::sentinel::simulator::Nowhere;

    const MONITOR: &str = "sentinel monitor main 10.0.0.1 6379 2";

    pub fn load(text: &str) -> Result<(Config, Saved), Box<dyn std::error::Error>> {
        let included = Source { name: "more.conf".into(), text: MONITOR.into() };
        let mut loader = Loader::new(|_, _| Ok(vec![included.clone()]));
        loader.set_aside(DIRECTIVES);
        PRESETS.iter().for_each(|it| loader.directive(&it.map(Vec::from), String::new()).unwrap());
        loader.file(&Source { name: "s.conf".into(), text: text.into() })?;
        let (lines, config) = (loader.take_aside(), loader.finish().unwrap().0);
        let saved = Saved::read(&lines, None, &config)?;
        Ok((config, saved))
    }

    fn rewritten(text: &str) -> String {
        let (config, saved) = load(text).unwrap();
        let sentinel = Sentinel::new(config, saved, Box::new(Nowhere), 1, MonoMillis(0));
        String::from_utf8(sentinel.rewrite(text.as_bytes())).unwrap()
    }

    #[test]
    fn every_line_comes_back_under_its_comment() {
        let [own, other] = ["a", "b"].map(|letter| letter.repeat(40));
        let text = format!(
            "port 26379\nprotected-mode no\n# Before its monitor line\n\
             sentinel down-after-milliseconds main 5\n{MONITOR}\nsentinel myid {own}\n\
             user ops on sanitize-payload #{hash} resetchannels &+s* -@all +@admin -acl|list\n\
             sentinel failover-timeout main 6\nsentinel parallel-syncs main 7\n\n# Secrets\n\
             sentinel auth-pass main \"a \\\"b\\xff\"\nsentinel auth-user main app\n\
             sentinel sentinel-user ops\nsentinel sentinel-pass x\nsentinel announce-ip ::1\n\
             sentinel announce-port 8\nsentinel resolve-hostnames yes\n\
             sentinel announce-hostnames yes\nsentinel deny-scripts-reconfig no\n\
             sentinel master-reboot-down-after-period main 9\nsentinel current-epoch 12\n\
             sentinel notification-script main \"/a b\"\nsentinel client-reconfig-script main /c\n\
             sentinel rename-command main CONFIG hidden\nsentinel config-epoch main 10\n\
             sentinel leader-epoch main 11\nsentinel known-replica main db.internal 1\n\
             sentinel known-replica main ::2 2\nsentinel known-sentinel main 10.0.0.3 3 {other}\n",
            hash = "0".repeat(64)
        );
        assert_eq!(rewritten(&text), text);
    }

    #[test]
    fn the_editor_makes_no_difference() {
        let clean = format!("# it's ours\n{MONITOR}\n\nsentinel down-after-milliseconds main 5\n");
        let expected = load(&clean).unwrap().1;
        assert_eq!(expected.groups["main"].settings.down_after, Millis(5));
        for text in [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
            clean.replace(' ', "\t").replace('\n', " \n\t"),
            clean.replace("sentinel", "SENTINEL").replace("monitor", "Monitor").trim_end().into(),
        ] {
            assert_eq!(load(&text).unwrap().1.lines(), expected.lines(), "{text:?}");
            assert_eq!(load(&rewritten(&text)).unwrap().1.groups, expected.groups, "{text:?}");
        }
    }

    #[test]
    fn saved_state_overrides_an_included_group() {
        let saved = rewritten("include more.conf\n").replace("10.0.0.1", "10.0.0.2");
        assert_eq!(load(&saved).unwrap().1.groups["main"].primary.host, "10.0.0.2");
    }

    #[test]
    fn a_password_from_requirepass_is_not_frozen_into_a_user_line() {
        assert!(!rewritten("requirepass x").contains("user"));
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let cases = [
            (
                "sentinel moniter x",
                r#""moniter"; the nearest is: sentinel monitor NAME HOST PORT QUORUM"#,
            ),
            (MONITOR, "that name is already monitored"),
            ("sentinel monitor b db 1 1", "or the line: sentinel resolve-hostnames yes"),
            ("sentinel monitor b 10.0.0.1:6379 2", "needs another number of arguments"),
            ("sentinel monitor a,b 10.0.0.1 1 1", "needs a name without spaces or commas"),
            ("sentinel monitor b 10.0.0.1 1 0", "needs a quorum above 0"),
            ("sentinel auth-pass Main secret", "needs the name of a sentinel monitor line"),
            ("sentinel failover-timeout main 3s", "needs a whole number of milliseconds"),
            ("sentinel parallel-syncs main 1 # one", "a comment needs a line of its own"),
            ("sentinel myid abc", "needs an ID of 40 letters and digits"),
            ("user ops on secret", "user, rule 2 (hidden, as it may be a password): Syntax error"),
        ];
        for (line, cause) in cases {
            let error = load(&format!("{MONITOR}\n{line}")).unwrap_err().to_string();
            assert!(error.starts_with("s.conf, line 2: ") && error.contains(cause), "{error}");
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
