//! Keeps the passwords among the arguments out of the process list.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::names::Program;

/// The flags of the server and of the tools whose values may be passwords.
const SECRET: [&str; 10] = [
    "requirepass",
    "masterauth",
    "primaryauth",
    "user",
    "sentinel",
    "tls-key-file-pass",
    "tls-client-key-file-pass",
    "password",
    "key-pass",
    "rename-command",
];

/// What the process list should show in place of the arguments, if they may have a secret.
pub(super) fn masked_for(program: Program, arguments: &[OsString]) -> Option<Vec<u8>> {
    match program {
        // Any word of a command may be one.
        Program::Client => arguments.first().map(|name| name.as_bytes().into()),
        _ => masked(arguments),
    }
}

/// The arguments with a NUL between them and `*` for each secret, if there is any. It is never
/// longer than they are.
fn masked(arguments: &[OsString]) -> Option<Vec<u8>> {
    let (mut shown, mut has_secret) = (Vec::new(), false);
    let (mut is_secret, mut awaits_value) = (false, false);
    for argument in arguments.iter().map(|argument| argument.as_bytes()) {
        let mut value_start = 0;
        // The first value of a flag may itself start with `--`.
        if !std::mem::take(&mut awaits_value)
            && let Some(line) = argument.strip_prefix(b"--")
        {
            let words = line.trim_ascii_start();
            let ends_name = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'=';
            let name = words.split(ends_name).next().unwrap_or_default();
            is_secret = SECRET.iter().any(|secret| name.eq_ignore_ascii_case(secret.as_bytes()));
            awaits_value = is_secret
                && name == words.trim_ascii_end()
                && !name.eq_ignore_ascii_case(b"sentinel");
            value_start = argument.len() - words.len() + name.len() + 1;
        }
        if is_secret && value_start < argument.len() {
            shown.push([&argument[..value_start], b"*"].concat());
            has_secret = true;
        } else {
            shown.push(argument.into());
        }
    }
    has_secret.then(|| shown.join(&0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_give_a_password_is_masked() {
        for (given, shown) in [
            ("s|--port|1|--requirepass|word|--dir|d", Some("s|--port|1|--requirepass|*|--dir|d")),
            ("s|--MasterAuth|--word|--port|1", Some("s|--MasterAuth|*|--port|1")),
            ("s|--requirepass 'a word'|--port 1", Some("s|--requirepass *|--port 1")),
            ("s|--user|ann|on|>word|--port|1", Some("s|--user|*|*|*|--port|1")),
            ("s|f|--sentinel|auth-pass|main|word", Some("s|f|--sentinel|*|*|*")),
            ("s|bench|--password=word|--port|1", Some("s|bench|--password=*|--port|1")),
            ("s|f|--sentinel|--port|1|--requirepass|", None),
        ] {
            let masked = masked(&Vec::from_iter(given.split('|').map(OsString::from)));
            assert_eq!(masked, shown.map(|shown| shown.replace('|', "\0").into()), "{given}");
        }
    }
}
