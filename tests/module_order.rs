//! Imports point down the list of modules, and no two files import each other without a reason.

#![expect(clippy::disallowed_methods, reason = "it reads the source")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each may import only those before it.
#[rustfmt::skip]
const ORDER: &[&str] = &[
    "base",
    "protocol::resp", "protocol::spec", "protocol",
    "storage::heap", "storage::table", "storage::codec", "storage::types",
    "formats", "formats::rdb", "formats::aof",
    "control::config", "control::acl", "control",
    "engine::basis", "engine::needs", "engine::links", "engine::meeting", "engine::spike", "engine::host", "engine::journal",
    "engine::keyspace", "engine::memory_limit", "engine::incidents", "engine::error",
    "engine::session", "engine::context", "engine::prelude", "engine::admission", "engine::upkeep",
    "engine::plan", "engine::exec", "engine::order", "engine::commit", "engine::router", "engine::core",
    "services::scheduler", "services::scripting::interpreter",
    "services::scripting", "services::persistence", "services::replication",
    "services::cluster::membership", "services::cluster", "services::lifecycle",
    "services::telemetry", "services",
    "commands::parse", "commands::row_parts", "commands::prelude", "commands::data", "commands::admin", "commands",
    "sentinel", "runtime", "cli",
];

/// Files of one folder that may import each other, and why.
#[rustfmt::skip]
const CYCLES: &[(&str, &[&str], &str)] = &[
    ("storage::table", &["hash_table", "expiry", "slots"], "they are the methods of one table"),
    ("storage::table", &["holder", "item"], "a holder keeps items, and an item names its holder"),
    ("storage::types::geo", &["polygon", "search"], "a polygon is one shape of a search"),
    ("control::config", &["settings", "cluster", "durability", "memory", "tls"], "they add fields and methods to `Config`"),
    ("control::config", &["directive", "table"], "the table is of directives, which are found in it"),
    ("engine::keyspace", &["shard", "compaction", "databases", "eviction", "field_expiry", "listings", "trial", "walk"], "a shard owns their state, and they act on the shard"),
    ("engine::keyspace", &["effects", "subscriptions", "trackers"], "they make the pushes that effects carry"),
    ("engine::keyspace", &["trial", "effects", "observers"], "a trial keeps what observers are to hear among the effects"),
    ("engine::keyspace", &["observers", "watches"], "a watch is an observer of events"),
    ("engine::keyspace", &["place", "view"], "a look-up gives a place, which fails as a look-up does"),
    ("engine::context", &["row", "server", "trial"], "a handler or a deed takes the context, which runs them"),
    ("engine::context", &["state", "jobs", "services"], "the server owns tasks and services, which are handed the server"),
    ("engine::context", &["jobs", "server"], "a job gives each shard a task, whose context can act as a job"),
    ("engine::plan", &["round", "splits", "steps", "visits"], "a round has splits, steps and visits, which are made of its parts"),
    ("engine::core", &["turn", "stalls"], "they are the methods of one core"),
    ("engine::router", &["connection", "ahead", "intake", "tasks"], "a connection owns their state, and they act on it"),
    ("services::cluster", &["bus", "following"], "the bus has the server follow it, and is told when it has"),
    ("services::cluster::membership", &["links", "node"], "a node and its links name each other"),
    ("sentinel", &["group", "election", "failover", "node"], "they are the stages of one group's failover"),
    ("sentinel", &["local", "address", "gossip", "scripts", "settings"], "they are the methods and parts of `Local`"),
    ("sentinel", &["clients", "commands"], "a client sends commands, which act on clients"),
    ("runtime", &["dial", "machine"], "the machine dials, and is handed the link to a primary"),
    ("runtime::process", &["reporter", "watchdog"], "the watchdog is one source of reports"),
    ("runtime::simulator", &["network", "stand_in"], "as `dial` and `machine`"),
    ("runtime::simulator", &["workload", "world"], "a workload is a scenario that the world runs"),
];

/// The paths in each module's `use` declarations and code, made absolute. Unit tests are left out.
struct Tree(BTreeMap<String, Vec<String>>);

impl Tree {
    fn read() -> Self {
        let mut tree = Self(BTreeMap::new());
        tree.add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "crate");
        tree
    }

    fn add(&mut self, folder: &Path, parent: &str) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let module = match path.file_stem().unwrap().to_str().unwrap() {
                "mod" | "lib" => parent.to_owned(),
                "tests" | "main" => continue,
                name => format!("{parent}::{name}"),
            };
            if path.is_dir() {
                self.add(&path, &module);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let paths = paths_in(&fs::read_to_string(path).unwrap(), &module);
                self.0.insert(module, paths);
            }
        }
    }

    /// The module that defines what `path` names, past any that only passes it on.
    fn home_of<'a>(&'a self, path: &str) -> Option<&'a str> {
        let (module, name) = path.rsplit_once("::").unwrap_or_default();
        if let Some((whole, _)) = self.0.get_key_value(path) {
            return Some(whole);
        }
        let Some((module, paths)) = self.0.get_key_value(module) else {
            return Some(module).filter(|it| !it.is_empty()).and_then(|it| self.home_of(it));
        };
        let is_source = |other: &&String| {
            let from = other.strip_suffix(name).and_then(|it| it.strip_suffix("::"));
            from.is_some_and(|from| from != module && self.0.contains_key(from))
        };
        paths.iter().find(is_source).map_or(Some(module), |source| self.home_of(source))
    }

    fn imports(&self) -> BTreeSet<(&str, &str)> {
        let all = self.0.iter().flat_map(|(from, paths)| paths.iter().map(move |to| (&**from, to)));
        all.filter_map(|(from, path)| Some((from, self.home_of(path)?))).collect()
    }
}

fn paths_in(source: &str, module: &str) -> Vec<String> {
    let source = source.split("mod tests {").next().unwrap();
    let code = String::from_iter(source.lines().map(|line| line.split("//").next().unwrap()));
    let code = code.replace("(in crate::", "(");
    let (mut paths, mut group) = (Vec::new(), "");
    let is_in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    for piece in code.split_inclusive(|c| !is_in_path(c)) {
        let word = piece.trim_end_matches(|c| !is_in_path(c));
        if piece.ends_with("::{") {
            assert!(group.is_empty(), "{module} has a nested import, which this cannot read");
            group = word;
        } else if !word.is_empty() {
            paths.extend(absolute(format!("{group}{word}").trim_end_matches("::"), module));
        }
        group = if piece.ends_with('}') { "" } else { group };
    }
    paths
}

fn absolute(path: &str, module: &str) -> Option<String> {
    match path.trim_end_matches("::self").split_once("::")? {
        ("crate", rest) => Some(format!("crate::{rest}")),
        ("self", rest) => Some(format!("{module}::{rest}")),
        ("super", rest) => {
            let parent = module.rsplit_once("::")?.0;
            absolute(rest, parent).or(Some(format!("{parent}::{rest}")))
        }
        (first, _) if ["std", "Self"].contains(&first) => None,
        _ => Some(format!("{module}::{path}")),
    }
}

fn is_within(module: &str, outer: &str) -> bool {
    module.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn rank(module: &str) -> Option<usize> {
    let outer = ORDER.iter().zip(0..).filter(|(it, _)| is_within(module, &format!("crate::{it}")));
    outer.max_by_key(|(listed, _)| listed.len()).map(|(_, rank)| rank)
}

#[test]
fn imports_point_down_the_list() {
    let tree = Tree::read();
    let is_upward = |(from, to): &(&str, &str)| {
        !is_within(to, from) && rank(from).zip(rank(to)).is_none_or(|(from, to)| from < to)
    };
    assert_eq!(Vec::from_iter(tree.imports().into_iter().filter(is_upward)), []);
}

/// A module and its own parts may import each other, since they are one thing in several files.
#[test]
fn files_import_each_other_only_for_a_reason() {
    let tree = Tree::read();
    let imports = tree.imports();
    let mutual = imports.iter().filter(|(one, other)| {
        !is_within(one, other) && !is_within(other, one) && imports.contains(&(other, one))
    });
    let (mut unexplained, mut explained) = (Vec::new(), BTreeSet::new());
    for (one, other) in mutual {
        let has = |folder, files: &[&str], module| {
            files.iter().any(|file| is_within(module, &format!("crate::{folder}::{file}")))
        };
        match CYCLES.iter().find(|(at, files, _)| has(at, files, one) && has(at, files, other)) {
            Some(cycle) => _ = explained.insert(cycle),
            None => unexplained.extend((one < other).then_some((one, other))),
        }
    }
    assert!(unexplained.is_empty(), "{unexplained:#?}");
    assert_eq!(explained, BTreeSet::from_iter(CYCLES), "a reason is no longer needed");
}

#[test]
fn the_reader_follows_groups_and_re_exports() {
    let tree = Tree::read();
    let imports = tree.imports();
    assert!(imports.contains(&("crate::engine::admission", "crate::engine::context::state")));
    assert!(imports.contains(&("crate::engine::admission", "crate::engine::context::slots")));
}
