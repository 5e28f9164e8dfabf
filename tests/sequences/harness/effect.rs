//! Which commands keep two servers, or a server and its files, from being compared.

/// These need a peer, or a clock that runs by itself.
const UNRUNNABLE: &str = "MIGRATE SYNC PSYNC";
const CHANGING_RULES: &str = "CONFIG DEBUG SHUTDOWN REPLICAOF SLAVEOF FAILOVER REPLCONF";
/// The last two delete whichever expired keys they happen to meet.
const WRITING_AT_RANDOM: &str = "SPOP RANDOMKEY SCAN";
const VARYING: &str = "KEYS SRANDMEMBER HRANDFIELD ZRANDMEMBER INFO MEMORY SLOWLOG LATENCY HOTKEYS \
    CLIENT MONITOR ROLE LOLWUT SAVE BGSAVE BGREWRITEAOF WAITAOF PUBSUB SSCAN HSCAN ZSCAN";
/// Each hash table has an order of its own.
const UNORDERED: &str = "SMEMBERS SINTER SUNION SDIFF HGETALL HKEYS HVALS";
const WAITING: &str =
    "BLPOP BRPOP BLMPOP BLMOVE BRPOPLPUSH BZPOPMIN BZPOPMAX BZMPOP XREAD XREADGROUP";
const SCRIPTING: &str = "EVAL EVAL_RO EVALSHA EVALSHA_RO FCALL FCALL_RO FUNCTION SCRIPT";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Ordinary,
    MayWait,
    OrderVaries,
    ReplyVaries,
    WritesAtRandom,
    /// It may lock the harness out, or change what the files are for.
    ChangesRules,
    Unrunnable,
}

impl Effect {
    pub fn of(command: &[Vec<u8>]) -> Self {
        let upper = |word: &Vec<u8>| String::from_utf8_lossy(word).to_ascii_uppercase();
        let words = Vec::from_iter(command.iter().map(upper));
        let Some(name) = words.first() else { return Self::Unrunnable };
        let is_script = SCRIPTING.split(' ').any(|one| one == name);
        let contains = |text: &str| words.iter().any(|word| word.contains(text));
        let has = |names: &str| names.split(' ').any(|one| words.iter().any(|word| word == one));
        let calls = |names: &str| match is_script {
            true => has(names) || names.split(' ').any(|one| contains(&format!("'{one}'"))),
            false => names.split(' ').any(|one| one == name),
        };
        let is_huge_filter = name.starts_with("BF.")
            && words.iter().any(|word| word.parse::<u64>().is_ok_and(|number| number > 10_000));

        if calls(UNRUNNABLE) || is_script && contains("WHILE") || is_huge_filter {
            Self::Unrunnable
        } else if calls(CHANGING_RULES) && !sets_only_formats(&words)
            || calls("ACL") && has("DEFAULT")
            || calls("CLIENT") && has("PAUSE")
        {
            Self::ChangesRules
        } else if calls(WRITING_AT_RANDOM)
            || is_script && (calls(VARYING) || contains("RANDOM") && !contains("RANDOMSEED"))
            || calls("CLIENT") && has("KILL UNBLOCK REPLY")
            || calls("SORT") && has("BY") && has("STORE") && has("ALPHA")
        {
            Self::WritesAtRandom
        } else if calls(VARYING) && !has("TRACKING")
            || name == "DUMP"
            || calls("SORT SORT_RO") && has("BY") && !has("STORE")
            || calls("ACL") && has("GENPASS LOG")
            || calls("FUNCTION") && has("STATS")
        {
            Self::ReplyVaries
        } else if calls(UNORDERED) {
            Self::OrderVaries
        } else if calls(WAITING) && !is_script && (name.starts_with('B') || has("BLOCK")) {
            Self::MayWait
        } else {
            Self::Ordinary
        }
    }
}

fn sets_only_formats(words: &[String]) -> bool {
    let is_format = |name: &String| {
        // These two encodings show in a value, and no file records their settings.
        name.contains("-MAX-") && !name.starts_with("HLL-") && !name.starts_with("ZSET-")
            || ["NOTIFY-KEYSPACE-EVENTS", "AOF-USE-RDB-PREAMBLE"].contains(&&**name)
    };
    matches!(words, [config, set, pairs @ ..]
        if config == "CONFIG" && set == "SET" && pairs.iter().step_by(2).all(is_format))
}
