use crate::support::{Client, Server, Setup, Value, poll};

const FLAGS: &[&str] = &["--requirepass", "secret"];

#[test]
fn a_long_request_before_logging_in_ends_the_connection() {
    let word = "x".repeat(16_000);
    let many_words = Client::frame(&[&word; 10]);
    for setup in Setup::slotwise() {
        let server = Server::start(setup, FLAGS);
        for request in [&many_words[..24_000], &[b'x'; 24_000]] {
            let mut client = server.connect();
            client.send_raw(request);
            assert!(client.try_read().is_err());
        }
        let mut client = server.connect();
        assert!(matches!(client.call(&["AUTH", "default", &word]), Value::Error(_)));
        client.run("AUTH secret");
        assert_eq!(client.figure("client_query_buffer_limit_disconnections"), 2);
    }
}

#[test]
fn replies_that_a_stranger_leaves_unread_end_the_connection() {
    for setup in Setup::slotwise() {
        let server = Server::start(setup, FLAGS);
        let (mut stranger, flood) = (server.connect(), "PING\r\n".repeat(10_000));
        // Far more than the kernel's buffers hold.
        assert!((0..2000).any(|_| stranger.try_send_raw(flood.as_bytes()).is_err()));
        let mut client = server.connect();
        client.run("AUTH secret");
        assert_eq!(client.figure("client_output_buffer_limit_disconnections"), 1);
    }
}

#[test]
fn a_pipeline_that_begins_by_logging_in_has_no_such_limits() {
    let value = "v".repeat(2 << 20);
    for setup in Setup::slotwise() {
        let server = Server::start(setup, FLAGS);
        let commands = [vec!["AUTH", "secret"], vec!["SET", "k", &value], vec!["GET", "k"]];
        assert_eq!(server.connect().pipeline(&commands)[2], Value::bulk(&value));
    }
}

#[test]
fn a_stranger_does_not_keep_the_buffer_that_a_burst_has_grown() {
    const STRANGERS: usize = 200;
    // Blank lines have no reply. The request after them never ends.
    let burst = (" ".repeat(9_999) + "\n").repeat(30) + &"x".repeat(19_000);
    for setup in Setup::slotwise() {
        let server = Server::start(setup, FLAGS);
        let mut client = server.connect();
        client.run("AUTH secret");
        let before = client.figure("used_memory");
        let mut strangers = Vec::from_iter((0..STRANGERS).map(|_| server.connect()));
        strangers.iter_mut().for_each(|stranger| stranger.send_raw(burst.as_bytes()));
        let have_settled = |client: &mut Client| {
            client.run("CLIENT LIST").text().matches(" qbuf=19000 ").count() == STRANGERS
                && client.figure("used_memory") < before + STRANGERS * 32 * 1024
        };
        assert!(poll(|| have_settled(&mut client).then_some(())).is_some(), "{setup}");
    }
}
