//! The names that Redis 8, its modules or Valkey have, and a catalog may lack.
//!
//! A rule about one changes nothing today. It is kept and saved, so it counts once the name exists.

const CATEGORIES: &str = "cms cuckoo json search tdigest timeseries topk";

/// What a family's names start with, and how they end.
#[rustfmt::skip]
const COMMANDS: &[(&str, &str)] = &[
    ("", "clusterscan commandlog delifeq script|show trimslots"),
    ("ar", "count del delrange get getrange grep info insert lastitems len mget mset next op ring scan seek set"),
    ("cf.", "add addnx compact count debug del exists info insert insertnx loadchunk mexists reserve scandump"),
    ("client|", "caching capa getredir import-source tracking trackinginfo unblock"),
    ("cluster|", "cancelslotmigrations flushslot getslotmigrations migrateslots migration syncslots"),
    ("cms.", "incrby info initbydim initbyprob merge query"),
    ("commandlog|", "get help len reset"),
    ("ft.", "_list add aggregate aliasadd aliasdel aliasupdate alter config create cursor del dictadd dictdel \
             dictdump drop dropindex explain explaincli get hybrid info mget profile search spellcheck sugadd \
             sugdel sugget suglen synadd syndump synupdate tagvals"),
    ("json.", "arrappend arrindex arrinsert arrlen arrpop arrtrim clear debug del forget get merge mget mset \
               numincrby nummultby numpowby objkeys objlen resp set strappend strlen toggle type"),
    ("sentinel|", "get-primary-addr-by-name is-primary-down-by-addr primaries primary"),
    ("tdigest.", "add byrank byrevrank cdf create info max merge min quantile rank reset revrank trimmed_mean"),
    ("topk.", "add count incrby info list query reserve"),
    ("ts.", "add alter create createrule decrby del deleterule get incrby info madd mget mrange mrevrange \
             queryindex range revrange"),
    ("v", "add card dim emb getattr info ismember links randmember range rem setattr sim"),
];

/// Every name as a rule has it after its sign, such as `vadd` or `@json`.
pub(super) fn names() -> impl Iterator<Item = String> {
    families().flat_map(|(start, ends)| ends.split(' ').map(move |end| format!("{start}{end}")))
}

/// `name` is in lower case, and that of a category starts with `@`.
pub fn is_known_elsewhere(name: &[u8]) -> bool {
    families().any(|(start, ends)| {
        let end = name.strip_prefix(start.as_bytes());
        end.is_some_and(|end| ends.split(' ').any(|known| known.as_bytes() == end))
    })
}

fn families() -> impl Iterator<Item = (&'static str, &'static str)> {
    COMMANDS.iter().copied().chain([("@", CATEGORIES)])
}
