use std::sync::LazyLock;

use super::*;
use crate::control::config::{Line, Source};
use crate::protocol::spec::{Category, Flag, FlagSet, Traits};

fn dialect() -> Dialect {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        let (flags, categories) = (FlagSet::<Flag>::of(&[]), FlagSet::<Category>::of(&[]));
        let names = ["get", "select", "config", "config|get"];
        Catalog::new(names.map(|name| (name, flags, Traits::empty(), categories)))
    });
    Dialect::new(&CATALOG, &Config::default())
}

fn read(text: impl Into<Vec<u8>>) -> Result<Users, FileError> {
    Users::new(b"").replaced_from(&Source { name: "u.acl".into(), text: text.into() }, dialect())
}

#[test]
fn the_editor_makes_no_difference() {
    let clean = "# Ours\nuser app on >it's ~a:* +get (%R~b +get)\n\nuser default off\n";
    let expected = read(clean).unwrap();
    assert!(expected.log_in(b"app", b"it's").is_some() && !expected.is_open());
    for text in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(' ', " \t").replace('\n', " \n\t"),
        clean.replace("user", "USER").replace(" on", " On").replace("get", "GET"),
        clean.trim_end().into(),
    ] {
        assert_eq!(read(&*text).unwrap().file(), expected.file(), "{text:?}");
    }
}

#[test]
fn faults_name_the_line_and_never_a_password() {
    for (line, fault) in [
        (
            "user a on secret",
            "2 (hidden, as it may be a password): Syntax error; write a rule such as",
        ),
        (
            "user a >my secret",
            "2 (hidden, as it may be a password): Syntax error; write a rule such as",
        ),
        ("user a on secret*", "2 (hidden, as it may be a password): Syntax error; write a rule"),
        ("user a (+get >secret)", "user, rule 1 (hidden, as it may be a password): Syntax error."),
        ("user a #secret", "hexadecimal characters; for a plain password, write >PASSWORD."),
        ("user a nopass bogus", "rule 2 (bogus): Syntax error; write a rule such as on, >PASSWORD"),
        ("user a +gte", "1 (+gte): Unknown command or category name in ACL; the nearest is +get."),
        (
            "user a (~b -@jsn)",
            "(-@jsn): Unknown command or category name in ACL; the nearest is -@json.",
        ),
        ("user a >b allkey", "user, rule 2 (allkey): Syntax error; write it as: allkeys."),
        ("user a >b Cache:*", "(Cache:*): Syntax error; write it as: ~Cache:*."),
        ("user a >b read", "(read): Syntax error; write it as: +@read."),
        ("user a %X~b", "(%X~b): Syntax error; write it as: %R~KEYS, %W~KEYS or %RW~KEYS."),
        ("user a db=0,1", "no rule can keep a user out of a database."),
        ("user a on # note", "; a comment needs a line of its own."),
        ("user a (>secret", "Unmatched parenthesis in selector definition."),
        ("requirepass secret", "a line must be the word user, a name, and then rules."),
        ("user first", "Duplicate user 'first' found; declare each user once."),
    ] {
        let error = read(format!("user first\r\n{line}")).unwrap_err().to_string();
        assert!(error.starts_with("u.acl:2: ") && error.contains(fault), "{error}");
        assert!(!error.contains("secret"), "{error}");
    }
    assert!(read("u\0s\0e\0r\0").unwrap_err().to_string().ends_with("save it as UTF-8 text."));
}

#[test]
fn a_user_keeps_its_id_through_a_reload_and_a_deleted_one_loses_it() {
    let before = read("user kept on\nuser gone on nopass ~* &* +@all").unwrap();
    let [kept, gone] = [b"kept", b"gone"].map(|name| before.id_of(name).unwrap());
    let file = Source { name: String::new(), text: "user kept off".into() };
    let mut after = before.replaced_from(&file, dialect()).unwrap();
    after.change(b"gone", [&b"allcommands"[..]], dialect()).unwrap();
    assert_eq!(after.id_of(b"kept"), Some(kept));
    assert!(!after.contains(gone) && !after.get(gone).is_unrestricted);
}

#[test]
fn whatever_rules_make_is_read_back_from_either_file() {
    let rules = "on|nopass|>a|reset|~*|~a|~\"|~a)|%R~*|%W~*|%R~'|%rw|&*|&\u{e9}|&)|resetkeys|+@all|+get|\
                 -get|-config|(|)|(~b|+get)|(\"~c)\"|'&\\'')|clearselectors|+select\x01\"|+config\x01get";
    let rules = Vec::from_iter(rules.split('|').map(|rule| rule.replace('\x01', "|")));
    let (mut rng, mut users) = (fastrand::Rng::with_seed(1), Users::new(b""));
    for _ in 0..3000 {
        let drawn = Vec::from_iter((0..rng.usize(..5)).map(|_| rng.choice(&rules).unwrap()));
        let name = rng.choice(["default", "a\"", "#"]).unwrap();
        _ = users.change(name.as_bytes(), drawn.iter().map(|rule| rule.as_bytes()), dialect());
        assert_eq!(read(users.file()).unwrap().file(), users.file());
        let line = |words| Line { words, place: "main.conf, line 1".into() };
        let lines = Vec::from_iter(users.lines().into_iter().map(line));
        assert_eq!(Users::configured(&lines, b"", dialect()).unwrap().file(), users.file());
    }
}

#[test]
fn what_a_user_can_gather_has_limits() {
    for (lead, end, limit) in [(">", "", 1000), ("~", "", 10_000), ("(~", ")", 1000)] {
        let rules = Vec::from_iter((0..=limit).map(|number| format!("{lead}{number}{end}")));
        let outcome = Users::new(b"").change(b"a", rules.iter().map(String::as_bytes), dialect());
        assert!(
            matches!(outcome, Err(ChangeError::Rule { position, .. }) if position == limit + 1)
        );
    }
}
