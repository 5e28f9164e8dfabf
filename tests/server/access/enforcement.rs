use std::thread;

use crate::support::{Server, Setup, Transcript, transcript};

#[test]
fn a_request_must_fit_one_selector() {
    transcript(
        r#"
        ACL SETUSER app on nopass +@all -@dangerous -select +select|1 %R~in %W~out "(+copy ~x ~y)" => OK
        AUTH app x              => OK
        GET in                  => nil
        SET out 1               => OK
        STRLEN out              => 1
        SET out 2 GET           => -NOPERM No permissions to access a key
        SET out 2 EX GET        => -NOPERM No permissions to access a key
        MSET out 1 in 1         => -NOPERM No permissions to access a key
        COPY in out             => 0
        COPY x y                => 0
        COPY x out              => -NOPERM No permissions to access a key
        CONFIG GET hz           => -NOPERM User app has no permissions to run the 'config|get' command
        SELECT 2                => -NOPERM User app has no permissions to run the 'select' command
        SELECT 1                => OK
        b: ACL DRYRUN app GET out => "User app has no permissions to access the 'out' key"
        b: ACL DRYRUN app GET in  => OK
        b: ACL DRYRUN app GET     => -ERR wrong number of arguments for 'get' command
        b: ACL DRYRUN app NOPE    => -ERR Command 'NOPE' not found
        b: ACL DRYRUN who GET in  => -ERR User 'who' not found
        "#,
    );
}

#[test]
fn a_pipeline_changes_user_between_two_commands() {
    transcript(
        r#"
        ACL SETUSER app on nopass ~a +get +eval => OK
        .raw "GET b\r\nAUTH app x\r\nGET a\r\nGET b\r\nEVAL \"return redis.call('GET', 'b')\" 0\r\nRESET\r\nGET b\r\n" => nil
            => OK
            => nil
            => -NOPERM No permissions to access a key
            => -ERR ACL failure in script: No permissions to access a key...
            => RESET
            => nil
        "#,
    );
}

#[test]
fn scripts_and_functions_have_their_callers_rights() {
    transcript(
        r##"
        FUNCTION LOAD "#!lua name=lib\nredis.register_function('f', function() return redis.call('DEL', 'a') end)" => "lib"
        ACL SETUSER app on nopass ~a +@scripting +get => OK
        AUTH app x                                    => OK
        EVAL "return 1" 1 b                           => -NOPERM No permissions to access a key
        FCALL f 0                                     => -ERR ACL failure in script: User app has no permissions to run the 'del' command...
        EVAL "return redis.acl_check_cmd('GET', 'a')" 0 => 1
        EVAL "return redis.acl_check_cmd('GET', 'b')" 0 => nil
        "##,
    );
}

#[test]
fn queued_and_blocked_commands_are_checked_again() {
    transcript(
        r#"
        ACL SETUSER app on nopass ~* +@all => OK
        b: AUTH app x           => OK
        b: MULTI                => OK
        b: INCR a               => QUEUED
        b: DECR a               => QUEUED
        ACL SETUSER app -decr resetkeys ~a ~list => OK
        b: EXEC                 => [1, -"NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This command is no longer allowed for the following reason: no permission to execute the command or subcommand"]
        b: BLPOP list 0
        INFO clients            ~> ~"*blocked_clients:1*"
        ACL SETUSER app resetkeys => OK
        RPUSH list x            => 1
        b:                      => -NOPERM No permissions to access a key
        LLEN list               => 1
        "#,
    );
}

#[test]
fn the_keys_of_queued_commands_are_checked_again_too() {
    Transcript::new(
        r#"
        ACL SETUSER app on nopass ~* +@all => OK
        b: AUTH app x           => OK
        b: MULTI                => OK
        b: INCR a               => QUEUED
        b: INCR b               => QUEUED
        ACL SETUSER app resetkeys ~a => OK
        b: EXEC                 => [1, -"NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This command is no longer allowed for the following reason: no permission to touch the specified keys"]
        ACL LOG                 => [pairs{"context": "multi", "object": "b", "client-info": ~"* cmd=exec *", ...}]
        "#,
    )
    .slotwise_only()
    .run();
}

#[test]
fn a_subscriber_is_closed_when_it_loses_a_channel() {
    transcript(
        r#"
        ACL SETUSER app on nopass +@all &a* &b => OK
        a: AUTH app x           => OK
        b: AUTH app x           => OK
        a: PUBLISH c 1          => -NOPERM No permissions to access a channel
        a: PSUBSCRIBE ab*       => -NOPERM No permissions to access a channel
        a: PSUBSCRIBE a*        => ["psubscribe", "a*", 1]
        b: SSUBSCRIBE b         => ["ssubscribe", "b", 1]
        ACL SETUSER app resetchannels "(&a*)" => OK
        SPUBLISH b 1            => 0
        b:                      => closed
        PUBLISH ab 1            => 1
        a:                      => ["pmessage", "a*", "ab", "1"]
        "#,
    );
}

#[test]
fn sort_looks_up_keys_only_for_a_user_who_may_read_them_all() {
    transcript(
        r#"
        ACL SETUSER app on nopass +sort +acl ~list ~w* => OK
        AUTH app x              => OK
        SORT list BY nosort     => []
        SORT list BY w*         => -ERR BY option of SORT denied due to insufficient ACL permissions.
        SORT list GET #         => -ERR GET option of SORT denied due to insufficient ACL permissions.
        SORT list STORE other   => -NOPERM No permissions to access a key
        ACL SETUSER app %R~*    => OK
        SORT list BY w* GET x*  => []
        "#,
    );
}

#[test]
fn of_two_destinations_the_one_that_is_written_is_checked() {
    Transcript::new(
        r#"
        ACL SETUSER app on nopass +@all ~mine    => OK
        AUTH app x                               => OK
        GEORADIUS mine 1 1 1 m STORE mine STORE yours => -NOPERM No permissions to access a key
        "#,
    )
    .slotwise_only()
    .run();
}

#[test]
fn rules_name_a_command_as_it_was_before_renaming() {
    Transcript::new(
        r#"
        ACL SETUSER app on nopass +@all ~* -get => OK
        AUTH app x  => OK
        FETCH a     => -NOPERM User app has no permissions to run the 'get' command
        "#,
    )
    .flags(&["--rename-command", "get", "fetch"])
    .run();
}

#[test]
fn a_refusal_counts_once_although_its_round_is_planned_again() {
    const PIPELINES: usize = 300;
    let server = Server::start(Setup::shards(7), &[]);
    let mut admin = server.connect();
    admin.run("ACL SETUSER app on nopass ~mine +get");
    thread::scope(|scope| {
        let refused = [(); 4].map(|()| {
            scope.spawn(|| {
                let mut client = server.connect();
                client.run("AUTH app x");
                for _ in 0..PIPELINES {
                    client.pipeline(&[
                        &["GET", "yours"][..],
                        &["AUTH", "who", "x"],
                        &["GET", "mine"],
                    ]);
                }
            })
        });
        while !refused.iter().all(|thread| thread.is_finished()) {
            admin.run("ACL SETUSER other");
        }
    });
    assert_eq!(admin.figure("acl_access_denied_key"), 4 * PIPELINES);
    assert_eq!(admin.figure("acl_access_denied_auth"), 4 * PIPELINES);
}
