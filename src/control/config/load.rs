//! Builds the start-up settings from files and flags.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::aside::{self, Line};
use super::{
    Change, Config, DIRECTIVES, Directive, Feature, LoadError, Located, Notice, Status, Syntax,
    lines, sizes,
};
use crate::base::words;
use crate::protocol::BuiltInModule;

const INCLUDE: &str = "include";
/// What the directives of the other modules in Redis 8 start with.
const OF_ABSENT_MODULES: [&str; 2] = ["search-", "ts-"];
/// Files that include each other stop here.
const MAX_INCLUDE_DEPTH: usize = 16;
/// No directive's name is longer, so neither is the part of a bad one that is worth showing.
const MAX_NAME_LEN: usize = 64;

type Loaded<T> = Result<T, Located<LoadError>>;

/// The text of a file, and what messages call it.
#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    pub text: Vec<u8>,
}

/// Takes files and flags in order; the last value given for a directive counts.
pub struct Loader<Include> {
    config: Config,
    /// Where each directive was last given.
    places: BTreeMap<&'static str, String>,
    include: Include,
    depth: usize,
    /// Directives that another module reads, and the lines that they were given on.
    foreign: &'static [&'static str],
    aside: Vec<Line>,
}

impl<Include> Loader<Include>
where
    Include: FnMut(&Path, &Path) -> Result<Vec<Source>, Box<dyn Error>>,
{
    /// `include(dir, pattern)` reads the files that an `include` line names, relative to `dir`.
    pub fn new(include: Include) -> Self {
        let (config, places, aside) = Default::default();
        Self { config, places, include, depth: 0, foreign: &[aside::USER_DIRECTIVE], aside }
    }

    /// Keeps the lines of `directives` for [`Self::take_aside`], instead of reading them. The
    /// default is the `user` lines, whose meaning depends on which commands there are.
    pub fn set_aside(&mut self, directives: &'static [&'static str]) {
        self.foreign = directives;
    }

    pub fn take_aside(&mut self) -> Vec<Line> {
        std::mem::take(&mut self.aside)
    }

    pub fn file(&mut self, source: &Source) -> Loaded<()> {
        if source.text.contains(&0) {
            return Err(Located { place: source.name.clone(), problem: LoadError::NotText });
        }
        for (index, line) in lines::lines(&source.text).enumerate() {
            let place = format!("{}, line {}", source.name, index + 1);
            let Ok(words) = lines::words(line) else {
                return Err(Located { place, problem: LoadError::UnbalancedQuotes });
            };
            self.directive(&words, place)?;
        }
        Ok(())
    }

    /// Takes one directive's name and values, which were given at `place`.
    pub fn directive(&mut self, words: &[Vec<u8>], place: String) -> Loaded<()> {
        let [name, values @ ..] = words else { return Ok(()) };
        if name.eq_ignore_ascii_case(INCLUDE.as_bytes()) {
            let sources = self.included(values).map_err(|problem| Located { place, problem })?;
            self.depth += 1;
            let outcome = sources.iter().try_for_each(|source| self.file(source));
            self.depth -= 1;
            return outcome;
        }
        if aside::is_among(name, self.foreign) {
            self.aside.push(Line { words: words.into(), place });
            return Ok(());
        }
        if let [path, arguments @ ..] = values
            && name.eq_ignore_ascii_case(b"loadmodule")
        {
            return self.module(path, arguments, place);
        }
        match self.set(name, values) {
            Ok(directive) => self.places.insert(directive.name, place),
            Err(problem) => return Err(Located { place, problem }),
        };
        Ok(())
    }

    /// The settings, and what to log about them.
    ///
    /// Refusals wait until here, so that `--save ""` can override a file's save points.
    pub fn finish(self) -> Loaded<(Config, Vec<Notice>)> {
        let given: Vec<_> =
            DIRECTIVES.iter().filter(|row| self.places.contains_key(row.name)).collect();
        for directive in &given {
            if let Some(feature) = directive.lacks(&self.config) {
                let place = self.places[directive.name].clone();
                return Err(Located { place, problem: refusal(directive, feature) });
            }
        }
        if self.config.cluster_enabled && self.config.replicaof.is_some() {
            let place = self.places["replicaof"].clone();
            return Err(Located { place, problem: LoadError::ReplicaInCluster });
        }
        if self.config.cluster_enabled && self.config.keep_together.is_some() {
            let place = self.places["keep-together"].clone();
            return Err(Located { place, problem: LoadError::GroupsInCluster });
        }
        let notices = Notice::about(&given, &self.config);
        Ok((self.config, notices))
    }

    /// A module that is built in needs no loading, but its arguments count where no directive does.
    fn module(&mut self, path: &[u8], arguments: &[Vec<u8>], place: String) -> Loaded<()> {
        let Some(module) = BuiltInModule::in_file(path) else {
            return Err(Located { place, problem: LoadError::Module(words::quote(path)) });
        };
        for pair in arguments.chunks(2).filter(|pair| *pair != [b""]) {
            let is_given = |name: &str| pair[0].eq_ignore_ascii_case(name.as_bytes());
            let known = module.arguments.iter().find(|(old, new)| is_given(old) || is_given(new));
            let (Some(&(_, directive)), [_, value]) = (known, pair) else {
                let known = Vec::from_iter(module.arguments.iter().map(|(name, _)| *name));
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                let quoted = words::quote(&pair[0]);
                let problem = LoadError::ModuleArgument { module: module.name, quoted, known };
                return Err(Located { place, problem });
            };
            if !self.places.contains_key(directive) {
                self.directive(&[directive.into(), value.clone()], place.clone())?;
            }
        }
        Ok(())
    }

    fn included(&mut self, values: &[Vec<u8>]) -> Result<Vec<Source>, LoadError> {
        let [pattern] = values else { return Err(LoadError::IncludeWordCount) };
        if self.depth == MAX_INCLUDE_DEPTH {
            return Err(LoadError::IncludeDepth(MAX_INCLUDE_DEPTH));
        }
        let pattern = Path::new(OsStr::from_bytes(pattern));
        (self.include)(&self.config.dir, pattern).map_err(LoadError::IncludeUnreadable)
    }

    fn set(&mut self, name: &[u8], values: &[Vec<u8>]) -> Result<&'static Directive, LoadError> {
        let (name, directive) = Directive::find(name).ok_or_else(|| unknown(name))?;
        let seen = self.places.contains_key(directive.name);
        // A list may come as one quoted word, as in `--bind "127.0.0.1 ::1"`.
        let unpacked = match (directive.syntax, values) {
            (Syntax::List { .. }, [list]) => words::split(list).ok().filter(|all| !all.is_empty()),
            // Save points add up, so a bare line clears the default ones and no others.
            (_, []) if directive.name == "save" && seen => return Ok(directive),
            (_, []) if directive.may_be_bare => Some(vec![Vec::new()]),
            // Valkey's word for the same thing.
            (Syntax::OneOf(_), [word]) if word.eq_ignore_ascii_case(b"flush-before-load") => {
                Some(vec!["flushdb".into()])
            }
            _ => None,
        };
        let values = unpacked.as_deref().unwrap_or(values);
        let earlier = if seen { directive.get(&self.config) } else { Vec::new() };
        let outcome = directive.set(&mut self.config, values, &earlier);
        outcome.map(|()| directive).map_err(|reason| match directive.status {
            Status::Refused(feature) if directive.change == Change::FileOnly => {
                refusal(directive, feature)
            }
            _ if values.iter().skip(1).any(|word| word.starts_with(b"#")) => {
                LoadError::Comment { name, reason }
            }
            _ if let Some(fault) = sizes::fault(name, directive, values) => fault,
            _ => LoadError::Value { name, reason, hint: directive.syntax.hint() },
        })
    }
}

fn refusal(directive: &Directive, feature: Feature) -> LoadError {
    let default = (directive.change != Change::FileOnly).then(|| directive.default_text());
    match feature {
        Feature::Sentinel => LoadError::SentinelFile,
        _ => LoadError::Unsupported { name: directive.name, feature, default },
    }
}

fn unknown(name: &[u8]) -> LoadError {
    let end = name.iter().position(|byte| b"=:".contains(byte)).unwrap_or(name.len());
    let name = &name[..end.min(MAX_NAME_LEN)];
    if let Some((name, _)) = Directive::find(name) {
        return LoadError::Separator(name);
    }
    let typed = String::from_utf8_lossy(name).to_ascii_lowercase();
    if OF_ABSENT_MODULES.iter().any(|start| typed.starts_with(start)) {
        return LoadError::OfAbsentModule(words::quote(name));
    }
    let likeness = |known: &str| strsim::normalized_damerau_levenshtein(&typed, known);
    let nearest = Directive::by_name()
        .map(|(known, _)| known)
        .fold(INCLUDE, |best, known| if likeness(known) > likeness(best) { known } else { best });
    LoadError::Unknown { quoted: words::quote(name), nearest }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::control::config::{LogLevel, OutputLimit};

    /// Loads `text` as `main.conf`, with `others` as the files that it can include.
    fn load_with(text: &str, others: &[(&str, &str)]) -> Loaded<(Config, Vec<Notice>)> {
        let source = |name: &str, text: &str| Source { name: name.into(), text: text.into() };
        let mut loader = Loader::new(|dir, path| {
            let found = others.iter().find(|(name, _)| dir.join(path) == Path::new(name));
            found.map(|(name, text)| vec![source(name, text)]).ok_or("no such file".into())
        });
        loader.file(&source("main.conf", text)).and_then(|()| loader.finish())
    }

    pub(in crate::control::config) fn load(text: &str) -> Config {
        load_with(text, &[]).unwrap().0
    }

    fn error(text: &str) -> String {
        load_with(text, &[]).unwrap_err().to_string()
    }

    #[test]
    fn values_reach_their_fields() {
        let config = load(
            r#"
            port 1
            PORT 7000
            bind "127.0.0.1 -::1"
            unixsocketperm 0770
            requirepass "a b\x00"
            loglevel WARNING
            cpus 8-9:2,0-2,1
            hz 9000
            hash-max-ziplist-value 1kb
            rename-command FLUSHALL ""
            rename-command get "fetch it"
            client-output-buffer-limit replica 1mb 2k 3
            "#,
        );
        let mut expected = Config {
            port: 7000,
            bind: vec!["127.0.0.1".into(), "-::1".into()],
            unixsocketperm: 0o770,
            requirepass: b"a b\0".into(),
            loglevel: LogLevel::Warning,
            cpus: vec![0, 1, 2, 8],
            hz: 500,
            hash_max_listpack_value: 1024,
            rename_command: vec![("FLUSHALL".into(), vec![]), ("get".into(), "fetch it".into())],
            ..Config::default()
        };
        expected.client_output_buffer_limit.replica =
            OutputLimit { hard: 1 << 20, soft: 2000, soft_seconds: 3 };
        assert_eq!(config, expected);
    }

    #[test]
    fn the_editor_makes_no_difference() {
        let clean = "# it's a comment\nport 7000\n\nrequirepass x\n";
        let expected = Config { port: 7000, requirepass: "x".into(), ..Config::default() };
        for text in [
            format!("\u{feff}{clean}"),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace(' ', "\t").replace('\n', " \n\t"),
            clean.trim_end().into(),
        ] {
            assert_eq!(load(&text), expected, "{text:?}");
        }
    }

    #[test]
    fn errors_name_the_line_the_cause_and_the_fix() {
        let cases = [
            ("maxclient 5", r#"unknown directive "maxclient"; the nearest name is maxclients"#),
            ("requirepass=secret", "put only a space between requirepass and its value"),
            ("requirepass it's", "unbalanced quotes; close each one and put a space after it"),
            ("port 1 # one", "port: wrong number of arguments; a comment needs a line of its own"),
            (
                "daemonize on",
                "daemonize: argument must be 'yes' or 'no'; write it as: daemonize yes|no",
            ),
            ("slaveof", "slaveof: wrong number of arguments; write it as: slaveof HOST PORT"),
            ("include gone.conf", "no such file"),
            ("sentinel myid 1", "this is a sentinel's file; start it as: slotwise FILE --sentinel"),
            (
                "replicaof a 1\ncluster-enabled yes",
                "replicaof is not allowed in cluster mode; remove it and use CLUSTER REPLICATE",
            ),
        ];
        for (line, problem) in cases {
            assert_eq!(error(&format!("\r\n{line}\r\n")), format!("main.conf, line 2: {problem}"));
        }
        assert!(error("p\0o\0r\0t\0").ends_with("save it as UTF-8 text"));
    }

    #[test]
    fn whatever_would_promise_safety_is_refused() {
        for (line, problem) in [
            (
                "loadmodule /m/rejson.so",
                r#"load "/m/rejson.so", and has only these modules built in: bf,"#,
            ),
            ("loadmodule /redisbloom/a.so", "cannot load"),
            ("search-timeout 500", "is for a module that slotwise does not have"),
            ("cluster-databases 16", "which slotwise does not have; remove it or set it to 1"),
            ("import-mode yes", "which slotwise does not have; remove it or set it to no"),
            ("shutdown-on-sigterm soon", "the following: default, save, nosave, now, force;"),
        ] {
            assert!(error(line).contains(problem), "{}", error(line));
        }
    }

    #[test]
    fn what_valkey_would_do_and_slotwise_does_not_gets_a_warning() {
        let notices = |text| load_with(text, &[]).unwrap().1;
        assert_eq!(notices("tls-auto-reload-interval 0"), []);
        let [warning] = &notices("tls-auto-reload-interval 60")[..] else { panic!() };
        assert!(warning.text.starts_with("tls-auto-reload-interval has no effect in slotwise: "));
    }

    #[test]
    fn a_built_in_module_takes_its_arguments_where_no_directive_is_given() {
        let line = "loadmodule ./RedisBloom.so error_rate 0.1 INITIAL_SIZE 7";
        let expected = Config { bf_error_rate: 0.1, bf_initial_size: 9, ..Config::default() };
        assert_eq!(load(&format!("bf-initial-size 9\n{line}")), expected);
        assert_eq!(load(&format!("{line}\nbf-initial-size 9")), expected);
        assert_eq!(load("loadmodule /a/libredis_cell.so"), Config::default());
        assert!(error("loadmodule redisbloom.so SIZE 1").contains(r#"bf does not take "SIZE""#));
        assert!(error("loadmodule redisbloom.so ERROR_RATE").contains("needs a value"));
        assert!(error("loadmodule redisbloom.so ERROR_RATE 2").contains("above 0 and below 1"));
    }

    #[test]
    fn a_bare_line_is_an_empty_list() {
        assert_eq!(load("save").save, []);
        assert_eq!(load("save\nsave 5 6"), load("save 5 6"));
        assert_eq!(load("save 5 6\nsave"), load("save 5 6"));
        assert_eq!(load("bind").bind, [""; 0]);
        assert_eq!(load("client-output-buffer-limit"), Config::default());
    }

    #[test]
    fn a_bad_size_is_named_with_a_way_to_write_it() {
        for (line, word, example) in [
            ("maxmemory 1.5gb", "1.5gb", "1536mb"),
            ("maxmemory 2 GB", "2 GB", "2gb"),
            ("repl-backlog-size 512Mi", "512Mi", "512mb"),
            ("maxmemory-clients 1tb", "1tb", "1024gb"),
            ("maxmemory 0.5k", "0.5k", "500"),
            ("maxmemory 75%", "75%", "100mb"),
            ("maxmemory -1gb", "-1gb", "100mb"),
            ("client-output-buffer-limit pubsub 1mb 0.5mb 60", "0.5mb", "512kb"),
        ] {
            let message = error(line);
            assert!(message.contains(&format!("\"{word}\" is not a size")), "{message}");
            assert!(message.ends_with(&format!("such as {example}")), "{message}");
        }
    }

    #[test]
    fn only_the_last_value_is_held_against_a_directive() {
        let text = "save 60 1\nappendonly yes\nreplicaof a 1\nsave ''\nappendonly no\nreplicaof NO ONE\n\
                    user default on nopass sanitize-payload ~* &* +@all";
        assert_eq!(load(text), Config { save: Vec::new(), ..Config::default() });
        assert_eq!(load("cluster-enabled yes\ncluster-enabled no"), Config::default());
    }

    #[test]
    fn save_points_add_up_and_replace_the_default() {
        let points = load("save 60 1\nsave 5 100").save;
        let pairs = Vec::from_iter(points.iter().map(|it| (it.seconds, it.changes)));
        assert_eq!(pairs, [(60, 1), (5, 100)]);
    }

    #[test]
    fn patterns_to_keep_together_add_up_within_their_limits() {
        let shown = |text: &str| load(text).matching([&b"keep-together"[..]]).remove(0).1;
        assert_eq!(shown("keep-together a:*: 'b c'\nKEEP-TOGETHER D*"), br#"a:*: "b c" D*"#);
        assert_eq!(load("keep-together a\nkeep-together ''"), Config::default());
        assert_eq!(shown(&"keep-together a\n".repeat(64)).len(), 127);
        for (text, problem) in [
            ("keep-together a\n".repeat(65), "line 65: keep-together: there can be at most 64"),
            (format!("keep-together {}", "a".repeat(257)), "at most 256 bytes"),
            ("keep-together a **".into(), "all keys would share one shard"),
            ("keep-together q[12]:".into(), "* is the only wildcard"),
            ("keep-together a # queues".into(), "a comment needs a line of its own"),
            ("keep-together a\ncluster-enabled yes".into(), "line 1: keep-together is not allowed"),
        ] {
            assert!(error(&text).contains(problem), "{}", error(&text));
        }
    }

    #[test]
    fn directives_without_effect_are_noticed_once() {
        let text = "io-threads 4\nio-threads 2\ndynamic-hz yes\nmaxmemory-policy allkeys-lru\nmasterauth x";
        let notices = load_with(text, &[]).unwrap().1;
        let texts = Vec::from_iter(notices.iter().map(|notice| &notice.text[..]));
        assert_eq!(texts, ["Accepted, but without effect in slotwise: io-threads, dynamic-hz"]);
        assert_eq!(load_with("maxmemory-policy noeviction", &[]).unwrap().1, []);
    }

    #[test]
    fn an_include_counts_where_it_stands_and_starts_from_dir() {
        let files = [("/srv/data/more.conf", "port 2\ntimeout 2")];
        let text = "port 1\ndir /srv\ndir data\ninclude more.conf\ntimeout 3";
        let (config, _) = load_with(text, &files).unwrap();
        assert_eq!((config.port, config.timeout), (2, 3));
    }

    #[test]
    fn a_circle_of_includes_is_reported() {
        let error = load_with("include /a", &[("/a", "\ninclude /a")]).unwrap_err().to_string();
        assert!(error.starts_with("/a, line 2: includes are nested 16 deep"), "{error}");
    }
}
