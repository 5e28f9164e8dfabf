//! The parser of replies, which sentinels and the command-line tools use.

use slotwise::protocol::resp::client::{Bounds, Reply, ReplyParser, Unreadable};

const BOUNDS: Bounds = Bounds { len: 1000, items: 64, depth: 3 };

#[test]
fn a_reply_is_incomplete_until_its_last_byte() {
    let wire = b"*5\r\n:1\r\n*2\r\n*0\r\n$4\r\na\r\nb\r\n$-1\r\n*-1\r\n-ERR x\r\n";
    let mut resumed = ReplyParser::default();
    for len in 0..wire.len() {
        for parser in [&mut ReplyParser::default(), &mut resumed] {
            assert_eq!(
                parser.take(&mut &wire[..len], BOUNDS),
                Err(Unreadable::Incomplete),
                "{len}"
            );
        }
    }
    let inner = Reply::Array(vec![Reply::Array(Vec::new()), Reply::Text("a\r\nb".into())]);
    let items = [Reply::Integer(1), inner, Reply::Null, Reply::Null, Reply::Error("ERR x".into())];
    let mut input = &[&wire[..], b"+next\r\n"].concat()[..];
    assert_eq!(resumed.take(&mut input, BOUNDS), Ok(Reply::Array(items.into())));
    assert_eq!(resumed.take(&mut input, BOUNDS), Ok(Reply::Text("next".into())));
    assert!(input.is_empty());
}

#[test]
fn what_is_malformed_or_out_of_bounds_is_refused() {
    let endless = [b"$9223372036854775807\r\n", &[0; BOUNDS.len][..]].concat();
    let deep = b"*1\r\n".repeat(4);
    let short: [&[u8]; 6] =
        [b"\r\n", b"HTTP/1.1 400\r\n", b"$-2\r\n", b"*65\r\n", b"_\r\n", b":\r\n"];
    for mut wire in short.into_iter().chain([&deep[..], &endless]) {
        assert_eq!(ReplyParser::default().take(&mut wire, BOUNDS), Err(Unreadable::Malformed));
    }
}

/// Each call sees only the newest bytes. Older ones are replaced by empty lines, which are
/// malformed, so a parser that went back to them would fail.
#[test]
fn the_work_for_each_piece_does_not_grow_with_the_reply() {
    const PIECE: usize = 100;
    const VISIBLE: usize = PIECE + 16;
    let bounds = Bounds { len: usize::MAX, items: usize::MAX, ..BOUNDS };
    let long_line = "x".repeat(10_000);
    let wire = format!("*1001\r\n{}+{long_line}\r\n", "*1\r\n$5\r\nhello\r\n".repeat(1000));
    let (wire, mut parser) = (wire.as_bytes(), ReplyParser::default());
    for len in (VISIBLE..wire.len()).step_by(PIECE) {
        let hidden = len - VISIBLE;
        let input = [&b"\r\n".repeat(hidden)[..hidden], &wire[hidden..len]].concat();
        assert_eq!(parser.take(&mut &input[..], bounds), Err(Unreadable::Incomplete), "{len}");
    }
    let mut items = vec![Reply::Array(vec![Reply::Text("hello".into())]); 1000];
    items.push(Reply::Text(long_line));
    assert_eq!(parser.take(&mut &wire[..], bounds), Ok(Reply::Array(items)));
}
