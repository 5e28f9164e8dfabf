use crate::support::{Server, Setup, Transcript, transcript};

#[test]
fn rules_are_applied_together_and_shown_in_their_shortest_form() {
    transcript(
        r#"
        ACL SETUSER app on >pw ~a:* %R~b %W~b %w~c &news +@read -GET +config|get -config +get => OK
        ACL SETUSER app off nope        => -ERR Error in ACL SETUSER modifier 'nope': Syntax error
        ACL SETUSER app (+set ~x        => -ERR Unmatched parenthesis in acl selector starting at '(+set'.
        ACL SETUSER app <other          => -ERR Error in ACL SETUSER modifier '<other': The password you...
        ACL SETUSER app allkeys ~more   => -ERR Error in ACL SETUSER modifier '~more': Adding a pattern after...
        ACL SETUSER "a b"               => -ERR Usernames can't contain spaces or null characters
        ACL SETUSER app (+set ~x) "(&*)" => OK
        ACL GETUSER app                 => pairs{"flags": ["on", "sanitize-payload"], "passwords": [~"30c952fa*"], "commands": "-@all +@read -config +get", "keys": "~a:* ~b %W~c", "channels": "&news", "selectors": [["commands", "-@all +set", "keys", "~x", "channels", ""], ["commands", "-@all", "keys", "", "channels", "&*"]]}
        ACL SETUSER app reset           => OK
        CONFIG SET acl-pubsub-default allchannels => OK
        ACL SETUSER new                 => OK
        ACL LIST                        => ["user app off sanitize-payload resetchannels -@all", "user default on nopass sanitize-payload ~* &* +@all", "user new off sanitize-payload &* -@all"]
        ACL SETUSER new on              => OK
        ACL LIST                        => [*, *, "user new on sanitize-payload &* -@all"]
        ACL DELUSER app default         => -ERR The 'default' user cannot be removed
        ACL DELUSER app app nobody      => 1
        ACL USERS                       => ["default", "new"]
        ACL GETUSER app                 => nil
        ACL CAT Transaction             => unordered["multi", "exec", "discard", "watch", "unwatch"]
        ACL CAT nope                    => -ERR Unknown category 'nope'
        ACL LOAD                        => -ERR This Redis instance is not configured to use an ACL file...
        "#,
    );
}

#[test]
fn logging_in_needs_an_enabled_user_and_one_of_its_passwords() {
    transcript(
        r#"
        ACL SETUSER app >one >two +@all => OK
        b: AUTH app one                 => -WRONGPASS invalid username-password pair or user is disabled.
        ACL SETUSER app on <one         => OK
        b: AUTH app one                 => -WRONGPASS ...
        b: AUTH nobody two              => -WRONGPASS ...
        b: HELLO 2 AUTH app two         => *
        ACL SETUSER app off             => OK
        b: ACL WHOAMI                   => "app"
        b: CLIENT INFO                  => ~"* user=app *"
        b: RESET                        => RESET
        b: ACL WHOAMI                   => "default"
        ACL SETUSER default off         => OK
        c: PING                         => -NOAUTH Authentication required.
        ACL SETUSER default on >a       => OK
        CONFIG SET requirepass b        => OK
        c: AUTH a                       => -WRONGPASS ...
        c: AUTH b                       => OK
        "#,
    );
}

#[test]
fn connections_end_with_their_user() {
    transcript(
        r#"
        ACL SETUSER app on nopass ~* +@all => OK
        b: AUTH app x           => OK
        CLIENT KILL USER nobody => -ERR No such user 'nobody'
        CLIENT KILL USER app    => 1
        b:                      => closed
        c: AUTH app x           => OK
        c: BLPOP list 0
        INFO clients            ~> ~"*blocked_clients:1*"
        d: AUTH app x           => OK
        d: ACL DELUSER app      => 1
        d:                      => closed
        c:                      => closed
        RPUSH list kept         => 1
        LLEN list               => 1
        "#,
    );
}

#[test]
fn refusals_are_logged_grouped_and_counted() {
    transcript(
        r#"
        ACL SETUSER app on nopass ~mine +get +publish +multi +exec +eval => OK
        b: AUTH ghost x         => -WRONGPASS ...
        b: AUTH app x           => OK
        b: GET yours            => -NOPERM No permissions to access a key
        b: SET mine 1           => -NOPERM User app has no permissions to run the 'set' command
        b: GET yours            => -NOPERM ...
        ACL LOG                 => [pairs{"count": 2, "reason": "key", "context": "toplevel", "object": "yours", "username": "app", "client-info": ~"* cmd=get user=app *", "entry-id": 1, ...}, pairs{"object": "set", "entry-id": 2, ...}, pairs{"reason": "auth", "object": "AUTH", "username": "ghost", ...}]
        CONFIG SET acllog-max-len 2 => OK
        b: EVAL "return redis.call('PUBLISH', 'c', 1)" 0 => -ERR ACL failure in script: No permissions to access a channel...
        b: MULTI                => OK
        b: PING                 => -NOPERM ...
        b: EXEC                 => -EXECABORT Transaction discarded because of previous errors.
        ACL LOG                 => [pairs{"context": "multi", "object": "ping", ...}, pairs{"reason": "channel", "context": "lua", "client-info": ~"* cmd=eval *", ...}]
        ACL LOG RESET           => OK
        ACL LOG                 => []
        INFO stats              => ~"*denied_auth:1\r\nacl_access_denied_cmd:2\r\nacl_access_denied_key:2\r\nacl_access_denied_channel:1\r\n*"
        "#,
    );
}

#[test]
fn passwords_stay_out_of_the_slow_log_and_of_monitors() {
    Transcript::new(
        r#"
        m: MONITOR                       => OK
        ACL SETUSER app on >secret allkeys +@all => OK
        AUTH app secret                  => OK
        m:                               => ~"*\"AUTH\" \"(redacted)\" \"(redacted)\""
        SLOWLOG GET 2                    => [[*, *, *, ["AUTH", "(redacted)", "(redacted)"], ...], [*, *, *, ["ACL", "SETUSER", "(redacted)", "(redacted)", "(redacted)", "(redacted)", "(redacted)"], ...]]
        m: .close
        MIGRATE localhost 0 absent 0 1 AUTH2 app secret => NOKEY
        SLOWLOG GET 1                    => [[*, *, *, ["MIGRATE", *, *, "absent", *, *, "AUTH2", "(redacted)", "(redacted)"], ...]]
        "#,
    )
    .flags(&["--slowlog-log-slower-than", "0"])
    .run();
}

#[test]
fn generated_passwords_differ_and_have_the_bits_asked_for() {
    let server = Server::start(Setup::shards(1), &[]);
    let mut client = server.connect();
    let [first, second] = [(); 2].map(|()| client.run("ACL GENPASS").text().to_owned());
    assert!(first != second && first.len() == 64 && first.bytes().all(|it| it.is_ascii_hexdigit()));
    assert_eq!(client.run("ACL GENPASS 5").text().len(), 2);
    Transcript::new("ACL GENPASS 4097 => -ERR ACL GENPASS argument must be...").run_on(&server);
}
