//! What must hold of each parser, whatever its input. The programs in `fuzz/` call these too.

use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use fastrand::Rng;
use slotwise::base::{MonoMillis, UnixMillis};
use slotwise::commands;
use slotwise::control::Config;
use slotwise::control::acl::{Dialect, Users};
use slotwise::control::config::{Defaults, Loader, Source, rewrite};
use slotwise::formats::aof::{self, Commands, Ending, Manifest};
use slotwise::formats::rdb::{self, Batch, Event, Payload, RawKey, Reader};
use slotwise::protocol::resp::{Limits, Parsed, Parser, Words};
use slotwise::services::cluster::membership::{Action, Cluster, ServerStatus, Settings};
use slotwise::storage::table::Entry;

static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);

/// Requests are the same whether they arrive at once or in pieces.
pub fn resp(data: &[u8]) {
    for authenticated in [true, false] {
        let limits = Limits { word_len: 1 << 20, authenticated };
        assert_eq!(requests(data, 3, limits), requests(data, data.len(), limits));
    }
}

fn requests(data: &[u8], piece: usize, limits: Limits) -> Vec<Result<Vec<Vec<u8>>, Vec<u8>>> {
    let (mut parser, mut words, mut all) = (Parser::default(), Words::default(), Vec::new());
    let (mut start, mut arrived) = (0, piece);
    loop {
        let input = &data[..arrived.min(data.len())];
        match parser.parse(input, start, limits, &mut words) {
            Ok(Parsed::Request { frame, end }) => {
                all.push(Ok(words.args(frame, input).map(Vec::from).collect()));
                start = end;
            }
            Ok(Parsed::Incomplete) if arrived < data.len() => arrived += piece,
            Ok(Parsed::Incomplete) => return all,
            Err(error) => return [all, vec![Err(error.text())]].concat(),
        }
    }
}

/// A file reads the same through any buffer, and each value that loads can be saved again.
pub fn rdb(data: &[u8]) {
    let (mut whole, mut pieces) = (Batch::default(), Batch::default());
    let ending = records(data, &mut whole);
    assert_eq!(ending, records(BufReader::with_capacity(5, data), &mut pieces));
    assert!(
        whole
            .iter()
            .map(|key| (key.name, key.value))
            .eq(pieces.iter().map(|key| (key.name, key.value)))
    );
    whole.iter().for_each(saves_again);
}

fn records(input: impl BufRead, batch: &mut Batch) -> Result<u64, String> {
    let mut reader = Reader::new(input).map_err(|error| error.to_string())?;
    while reader.read(batch).map_err(|error| error.to_string())? != Event::End {}
    Ok(reader.offset())
}

/// As for a file, for what `RESTORE` and `FUNCTION RESTORE` take.
pub fn restore(data: &[u8]) {
    if let Some(payload) = Payload::open_unchecked(data) {
        payload.key(b"k").into_iter().for_each(saves_again);
        drop(payload.functions());
    }
}

fn saves_again(key: RawKey) {
    let (limits, options) = (CONFIG.value_limits(), CONFIG.rdb_options());
    let Ok(Some(entry)) = rdb::decode(key, &limits) else { return };
    let payload = rdb::dump(&entry, &options);
    let mut again = Payload::open(&payload).unwrap().key(key.name).unwrap();
    again.deadline = key.deadline;
    assert_eq!(contents(&rdb::decode(again, &limits).unwrap().unwrap()), contents(&entry));
}

/// The words that would build it, sorted since a large collection has no order.
fn contents(entry: &Entry) -> Vec<Vec<u8>> {
    let (mut script, mut words) = (Vec::new(), Vec::new());
    aof::write_entry_as_commands(&mut script, entry, &CONFIG.rdb_options());
    let mut commands = Commands::new(&script[..], 0);
    while let Ok(unit) = commands.read() {
        words.extend(unit.commands().flatten().map(Vec::from));
    }
    assert_eq!(commands.offset(), script.len() as u64);
    words.sort();
    words
}

/// Cutting a file where the reader says makes it clean, and loses no command that was given out.
pub fn aof(data: &[u8]) {
    let (units, ending) = read_units(BufReader::with_capacity(5, data));
    if let Ending::Torn { whole } | Ending::Corrupt { whole, .. } = ending {
        assert!(whole < data.len() as u64);
        let (kept, ending) = read_units(&data[..whole as usize]);
        assert!(matches!(ending, Ending::Clean) && kept == units);
    }
}

fn read_units(input: impl BufRead) -> (Vec<Vec<Vec<u8>>>, Ending) {
    let (mut commands, mut units) = (Commands::new(input, 0), Vec::new());
    loop {
        match commands.read() {
            Ok(unit) => units.push(unit.commands().flatten().map(Vec::from).collect()),
            Err(ending) => return (units, ending),
        }
    }
}

/// A manifest prints as it was read, and names only files in its own directory.
pub fn manifest(data: &[u8]) {
    let Ok(manifest) = Manifest::parse(data) else { return };
    for part in manifest.parts().chain(&manifest.history) {
        assert_eq!(std::path::Path::new(&part.name).file_name(), Some(&*part.name));
    }
    assert_eq!(Manifest::parse(manifest.to_string().as_bytes()), Ok(manifest));
}

/// A file that loads still does after `CONFIG REWRITE`, with the same settings.
pub fn config(data: &[u8]) {
    let load = |text: &[u8]| {
        let mut loader = Loader::new(|_, _| Ok(Vec::new()));
        loader.file(&Source { name: "file".into(), text: text.into() })?;
        loader.finish().map(|(config, _)| config)
    };
    let Ok(config) = load(data) else { return };
    let rewritten = load(&rewrite(data, &config, Defaults::LeftOut)).unwrap();
    assert_eq!(
        rewrite(b"", &rewritten, Defaults::Written),
        rewrite(b"", &config, Defaults::Written)
    );
}

/// The node of a cluster that [`bus`] starts from. With `is_peer`, another that it knows.
pub fn cluster_node(is_peer: bool) -> Cluster {
    let [own, other] = if is_peer { ["", "myself,"] } else { ["myself,", ""] };
    let (first, second) = ("1".repeat(40), "2".repeat(40));
    let text = format!(
        "{first} 127.0.0.1:1@11 {own}master - 0 0 1 connected 0-99\n\
         {second} 127.0.0.1:2@12,two.example {other}master - 0 0 2 connected 100-16383\n"
    );
    let settings = Settings::of(&Config::default());
    Cluster::load(&text, settings, Rng::with_seed(1), MonoMillis(0)).unwrap()
}

/// Whatever comes over the cluster bus, the node goes on and can start again from its file.
pub fn bus(data: &[u8]) {
    let (mut node, address) = (cluster_node(false), [127, 0, 0, 1].into());
    let link = node.on_accepted(address, address).unwrap();
    data.chunks(1000).for_each(|bytes| node.on_received(link, bytes));
    node.set_time(MonoMillis(60_000), UnixMillis(60_000));
    node.advance(ServerStatus::default());
    node.view();
    node.request_save();
    let Some(Action::Save(text)) = node.poll() else { panic!("saving comes first") };
    let again =
        Cluster::load(&text, Settings::of(&Config::default()), Rng::with_seed(1), MonoMillis(0));
    assert_eq!(again.map(|again| again.me().id), Ok(node.me().id), "{text}");
}

/// An ACL file that loads gives the same users once it has been saved.
pub fn acl(data: &[u8]) {
    let load = |text: &[u8]| {
        let file = Source { name: "file".into(), text: text.into() };
        Users::default().replaced_from(&file, Dialect::new(&commands::table().catalog, &CONFIG))
    };
    let Ok(saved) = load(data).map(|users| users.file()) else { return };
    assert_eq!(load(&saved).unwrap().file(), saved);
}
