//! What the planner needs to know of a script before it runs.

use super::cache::Reference;
use super::state::Scripts;
use crate::base::ShardId;
use crate::control::{Confinement, ScriptFacts};
use crate::engine::context::{Names, Route, ScriptingHooks};
use crate::engine::prelude::*;
use crate::protocol::spec::{Begin, Find};
use crate::services::scripting::interpreter::header;
use crate::services::scripting::interpreter::proof::{self, Call, Word};

impl ScriptingHooks for Scripts {
    fn is_busy(&self) -> bool {
        self.busy.is_set()
    }

    fn busy_refusal(&self) -> CmdError {
        self.busy.refusal()
    }

    fn facts(
        &self,
        word: &[u8],
        is_source: bool,
        core: ShardId,
        names: &Names,
    ) -> Option<ScriptFacts> {
        let reference = if is_source { Reference::Source(word) } else { Reference::Digest(word) };
        let mut routes = lock(&self.per_shard[core.index()].routes);
        let from_cache = |(): &mut ()| {
            let cached =
                reference.digest().and_then(|digest| lock(&self.cache).get(&digest, reference));
            cached.map(|script| (script, ())).ok_or(())
        };
        match routes.find(reference, &mut (), from_cache, |(), ()| {}) {
            Ok((script, ())) => Some(script.facts()),
            Err(()) if is_source => examine(word, names).ok(),
            Err(()) => None,
        }
    }
}

pub(super) fn examine(source: &[u8], names: &Names) -> CmdResult<ScriptFacts> {
    let flags = header::script_flags(source).map_err(CmdError::Built)?;
    let is_confined = is_confined(proof::calls_of_script(header::body(source)), names);
    let confinement = if is_confined { Confinement::Proved } else { Confinement::Checked };
    let has = |word: &str| memchr::memmem::find(source, word.as_bytes()).is_some();
    let may_loop = ["while", "repeat", "for", "function", "load", "_G"].into_iter().any(has);
    Ok(ScriptFacts { flags, confinement, is_wide: false, ends_in_time: !may_loop })
}

/// Whether a source's calls, if they are known, have a declared key wherever they have a key.
pub(super) fn is_confined(calls: Option<Vec<Call>>, names: &Names) -> bool {
    calls
        .is_some_and(|calls| calls.iter().all(|call| uses_declared_keys(call, names) == Some(true)))
}

fn uses_declared_keys(Call { words, rest }: &Call, names: &Names) -> Option<bool> {
    let literal = |index: usize| match words.get(index) {
        Some(Word::Literal(text)) => Some(*text),
        _ => None,
    };
    let row = names.find(literal(0)?)?;
    let row = if row.subcommands.is_empty() { row } else { row.subcommand(literal(1)?)? };
    match row.route {
        Route::AnyShard => return Some(true),
        Route::Keys | Route::EachKey(_) if !row.has_key_finder() => {}
        _ => return None,
    }
    for spec in row.keys {
        let (Begin::Index(first), Find::Range { last, step, limit: 0 }) = (spec.begin, spec.find)
        else {
            return None;
        };
        let last = match usize::try_from(last) {
            Ok(distance) => first + distance,
            Err(_) if rest.is_none() => words.len().checked_add_signed(last)?,
            // Far enough to take in one of the rest.
            Err(_) => words.len().max(first) + step,
        };
        let word = |index| words.get(index).copied().or(*rest);
        if (first..=last).step_by(step).any(|index| word(index) != Some(Word::Declared)) {
            return None;
        }
    }
    Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::services::scripting::interpreter::proof::{calls_of_library, calls_of_script};

    #[test]
    fn scripts_that_keep_to_their_keys_are_confined() {
        let names = Names::new(crate::commands::table(), &[]).unwrap();
        for script in [
            "return 1",
            "return redis.call('GET', KEYS[1]) -- redis.call('GET', 'x')",
            "if redis.call(\"get\",KEYS[1]) == ARGV[1] then return redis.pcall('del',KEYS[1]) end",
            "local key = KEYS[1]\nlocal n = redis.call('INCRBY', key, tonumber(ARGV[1])) return n",
            "for i = 1, #KEYS do redis.call('DEL', KEYS[i], KEYS[#KEYS]) end",
            "redis.call('MSET', KEYS[1], 'a' .. ARGV[1], KEYS[2], ARGV[2])",
            "redis.call('RPUSH', KEYS[1], unpack(ARGV)) redis.call('PUBLISH', ARGV[1], 1)",
            "local a = KEYS[1] a2 = redis.call('TIME') return redis.error_reply([[_G]])",
            "redis.call('OBJECT', 'ENCODING', KEYS[1]) return ARGV.KEYS",
            "local now, key, n = tonumber(ARGV[1]) or -1, KEYS[1] redis.call('SET', key, now)",
            "local a, b = KEYS[1], KEYS[2] if a then redis.call('RENAME', a, b) else return end",
            "local rcall, key = redis.call, KEYS[1] return rcall('GET', key), rcall('TIME')",
            "redis.call('DEL', unpack(KEYS)) return redis.call('MGET', KEYS[1], unpack(KEYS, 2))",
            "local a = unpack(KEYS) redis.call('RENAME', unpack(KEYS))",
            "for _, key in ipairs(KEYS) do redis.call('DEL', key) end",
            "for i in pairs(KEYS) do redis.call('DEL', KEYS[i]) end",
            "return cjson.encode(math.random(9)), cjson.new().encode_max_depth(1)",
        ] {
            assert!(is_confined(calls_of_script(script.as_bytes()), &names), "{script}");
        }
    }

    #[test]
    fn any_way_to_another_key_fails_the_proof() {
        let names = Names::new(crate::commands::table(), &[]).unwrap();
        for script in [
            "redis.call('GET', ARGV[1])",
            "redis.call('GET', KEYS[1] .. 'x')",
            "redis.call('GET', KEYS[1]:upper())",
            "redis.call(ARGV[1], KEYS[1])",
            "redis.call('\\71ET', 'x')",
            "redis.call('MSET', KEYS[1], 1, 'x', 2)",
            "redis.call('DEL', KEYS[1], unpack(ARGV))",
            "redis.call('RENAME', KEYS[1], ...)",
            "redis.call('MSET', KEYS[1], function() return 1, KEYS[1] end and 1, 'x', 1)",
            "redis.call('SORT', KEYS[1], 'BY', 'w*')",
            "redis.call('ZUNIONSTORE', KEYS[1], 1, 'x')",
            "redis.call('DBSIZE')",
            "redis.call'RANDOMKEY'",
            "pcall(redis.call, 'GET', 'x')",
            "local r = redis r.call('GET', 'x')",
            "redis['call']('GET', 'x')",
            "_G.redis.call('GET', 'x')",
            "loadstring(ARGV[1])()",
            "--[==[ ]] ]==] redis.call('GET', 'x')",
            "-- \rredis.call('GET', 'x')",
            "local s = '\\\\' redis.call('GET', 'x') s = ''",
            "KEYS[1] = 'x' redis.call('GET', KEYS[1])",
            "local t = {} KEYS[1], t.a, (t).b = 'x' redis.call('GET', KEYS[1])",
            "table.insert(KEYS, 1, 'x') redis.call('GET', KEYS[1])",
            "local KEYS = ARGV redis.call('GET', KEYS[1])",
            "(function(KEYS) redis.call('GET', KEYS[1]) end)(ARGV)",
            "for _, KEYS in ipairs{ARGV} do redis.call('GET', KEYS[1]) end",
            "local k = KEYS[1] k = 'x' redis.call('GET', k)",
            "local k = KEYS[1] or 'x' redis.call('GET', k)",
            "local k = KEYS[1] local j, k = 1, 'x' redis.call('GET', k)",
            "local k = KEYS[1] for k in pairs{x = 1} do redis.call('GET', k) end",
            "local k = KEYS[1] for k = 1, 2 do redis.call('GET', k) end",
            "local k = KEYS[1] local function f(a, k) redis.call('GET', k) end f(1, 'x')",
            "do local _VERSION = KEYS[1] end redis.call('GET', _VERSION)",
            "local a, k = f() return 1, KEYS[1], redis.call('GET', k)",
            "local a, k = function() return 1, KEYS[1] end, 'x' redis.call('GET', k)",
            "local a, k = KEYS[1], KEYS[2] .. 'x' redis.call('GET', k)",
            "local a, k = KEYS[1], KEYS[2]\n:upper() redis.call('GET', k)",
            "local k, k = KEYS[1], 'x' redis.call('GET', k)",
            "local c = redis.call c('GET', 'x')",
            "local c = redis.call local d = c d('GET', 'x')",
            "local c = redis.call pcall(c, 'GET', 'x')",
            "local c = redis.call c'RANDOMKEY'",
            "local c = redis.call 'RANDOMKEY'",
            "local c = redis.call or 1 c('GET', 'x')",
            "local t = {c = redis.call} t.c('GET', 'x')",
            "local t = {} t.c = redis.call t.c('GET', 'x')",
            "do local loadstring = redis.call end loadstring('TIME')",
            "redis.call('DEL', 'x', unpack(KEYS))",
            "redis.call('MSET', KEYS[1], 1, 'x', unpack(KEYS))",
            "redis.call('DEL', unpack(KEYS) .. f())",
            "redis.call('DEL', unpack(KEYS):upper())",
            "redis.call('DEL', unpack(KEYS and ARGV))",
            "redis.call('DEL', unpack(KEYS[1] and ARGV))",
            "redis.call(unpack(KEYS))",
            "local function unpack(t) t[1] = 'x' end unpack(KEYS) redis.call('GET', KEYS[1])",
            "local t = {unpack = table.remove} t.unpack(KEYS) redis.call('GET', KEYS[1])",
            "local _, t = ipairs(KEYS) t[1] = 'x' redis.call('GET', KEYS[1])",
            "for i, k in f, ipairs(KEYS) do end",
            "for k in ipairs(KEYS) do redis.call('GET', k) end",
            "for k, _ in ipairs(KEYS) do redis.call('GET', k) end",
            "for _, k in ipairs(KEYS) do k = 'x' redis.call('GET', k) end",
            "for _, k in ipairs(ARGV) do redis.call('GET', k) end",
            "local ipairs = f for _, k in ipairs(KEYS) do redis.call('GET', k) end",
            "cjson.encode_max_depth(1)",
            "local json = cjson",
            "cjson['encode_max_depth'](1)",
            "math.randomseed(1)",
            "local m = math m.randomseed(1)",
        ] {
            assert!(!is_confined(calls_of_script(script.as_bytes()), &names), "{script}");
        }
    }

    #[test]
    fn a_library_is_confined_only_without_state_or_helpers() {
        let names = Names::new(crate::commands::table(), &[]).unwrap();
        let confined = |library: &str| {
            let library = library.replace("REGISTER", "redis.register_function");
            let library = library.replace("BODY", "return redis.call('GET', keys[1]) end");
            is_confined(calls_of_library(library.as_bytes()), &names)
        };
        assert!(confined("REGISTER('f', function(keys, args) BODY)"));
        assert!(confined("local MOST = 5 local function f(keys) BODY REGISTER('f', f)"));
        assert!(confined("REGISTER{function_name = 'f', callback = function(keys) BODY}"));
        for library in [
            "REGISTER('f', function(args, keys) BODY)",
            "local n = 0 REGISTER('f', function(keys) n = n + 1 BODY)",
            "local seen = {} REGISTER('f', function(keys) BODY)",
            "for n = 1, 1 do REGISTER('f', function(keys) n = n + 1 BODY) end",
            "local function f(keys) BODY REGISTER('g', function(k, args) return f(args) end)",
            "REGISTER('f', function(k, args) return (function(keys) BODY)(args) end)",
            "REGISTER('f', function(k, a) local t = {callback = function(keys) BODY} end)",
        ] {
            assert!(!confined(library), "{library}");
        }
    }
}
