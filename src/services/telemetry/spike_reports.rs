//! The latency monitor's history, for people: `LATENCY GRAPH` and `LATENCY DOCTOR`.

use std::collections::BTreeMap;

use super::figures::ShardFigures;
use super::spikes::{Sample, Series};
use crate::control::Config;
use crate::engine::spike::Spike;

const COLUMNS: usize = 80;
const ROWS: u64 = 4;
/// A shard with this many times its share of the work is called hot.
const HOT: f64 = 1.5;

/// One column for each sample, with its age written downwards beneath it.
pub fn graph(spike: Spike, series: &Series, unix_seconds: i64) -> String {
    let millis = series.samples.iter().map(|sample| sample.millis);
    let (low, high) = (millis.clone().min().unwrap_or(0), millis.max().unwrap_or(0));
    let mut text = format!(
        "{} - high {high} ms, low {low} ms (all time high {} ms)\n{}\n",
        spike.name(),
        series.worst_millis,
        "-".repeat(COLUMNS)
    );
    let column = |sample: &Sample| {
        let thirds = (sample.millis - low) * (3 * ROWS - 1) / (high - low).max(1);
        let (stem, tip) = ((thirds / 3) as usize, ['_', 'o', '#'][thirds as usize % 3]);
        let (bar, rows) = (format!("{tip}{}", "|".repeat(stem)), ROWS as usize);
        format!("{bar:>rows$} {}", age(unix_seconds - sample.unix_seconds)).into_bytes()
    };
    let columns: Vec<_> = series.samples.iter().map(column).collect();
    let band = |columns: &[Vec<u8>]| -> String {
        let cell = |row, column: &Vec<u8>| column.get(row).map_or(' ', |byte: &u8| (*byte).into());
        let line = |row| columns.iter().map(move |column| cell(row, column)).chain(['\n']);
        (0..columns.iter().map(Vec::len).max().unwrap_or(0)).flat_map(line).collect()
    };
    text += &columns.chunks(COLUMNS).map(band).collect::<Vec<_>>().join("\n");
    text
}

fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

pub fn doctor(
    all: &BTreeMap<Spike, Series>,
    shards: &[ShardFigures],
    config: &Config,
    unix_seconds: i64,
) -> String {
    let threshold = config.latency_monitor_threshold;
    let mut text = String::new();
    if threshold == 0 {
        text += "The latency monitor is off. To note whatever takes 10 ms or more, run \
                 CONFIG SET latency-monitor-threshold 10.\n";
    } else if all.is_empty() {
        text += &format!("No latency spike of {threshold} ms or more has been seen.\n");
    }
    for ((spike, Series { samples, worst_millis }), number) in all.iter().zip(1..) {
        let (name, count) = (spike.name(), samples.len());
        let mean = samples.iter().map(|sample| sample.millis).sum::<u64>() / count as u64;
        let last = age(unix_seconds - samples[count - 1].unix_seconds);
        text += &format!(
            "{number}. {name}: {count} latency spikes, of {mean} ms on average and {worst_millis} \
             ms at worst; the last was {last} ago.\n   {}\n",
            advice(*spike)
        );
    }
    let is_logged = u64::try_from(config.slowlog_log_slower_than)
        .is_ok_and(|micros| micros <= threshold.saturating_mul(1000));
    if threshold > 0 && !is_logged && all.contains_key(&Spike::Command) {
        text += &format!(
            "The slow log may miss these commands. Run CONFIG SET slowlog-log-slower-than {}.\n",
            threshold.saturating_mul(1000)
        );
    }
    let commands: u64 = shards.iter().map(|shard| shard.commands).sum();
    let busiest = shards.iter().enumerate().max_by_key(|(_, shard)| shard.commands);
    if let Some((index, shard)) = busiest.filter(|_| commands >= 1000 * shards.len() as u64) {
        let share = shard.commands as f64 / commands as f64;
        if share * shards.len() as f64 > HOT {
            text += &format!(
                "Shard {index} has run {:.0}% of the commands. HOTKEYS finds the keys behind that.\n",
                100.0 * share
            );
        }
    }
    text
}

fn advice(spike: Spike) -> &'static str {
    match spike {
        Spike::Command => {
            "SLOWLOG GET names the commands. A slow one holds up every shard it uses."
        }
        Spike::FastCommand => {
            "These commands do little work, so the core probably lost its CPU. Look for other \
             programs on the same CPUs, a CPU quota, or swapping."
        }
        Spike::ExpireCycle | Spike::EvictionCycle => {
            "A step that removes keys is short, unless its core loses its CPU or the kernel is \
             slow to take pages back. Look for a CPU quota, or swapping."
        }
        Spike::SnapshotStep => {
            "A very large key may have been written out in one step. slotwise inspect lists the \
             biggest keys."
        }
        Spike::AofWrite => "The disk is slow to take writes. Look for other programs that use it.",
        Spike::AofFsyncAlways => {
            "Every reply waits for the disk. Use a faster one, or appendfsync everysec."
        }
        Spike::ShardWait => {
            "Commands queued for a shard. If nothing else here explains it, INFO shards shows \
             which shard, and HOTKEYS which keys."
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graph_has_a_bar_and_an_age_for_each_sample() {
        let samples = [(0, 20), (110, 35), (120, 50)];
        let samples = samples.map(|(unix_seconds, millis)| Sample { unix_seconds, millis });
        let text =
            graph(Spike::Command, &Series { samples: samples.into(), worst_millis: 70 }, 121);
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines[0], "command - high 50 ms, low 20 ms (all time high 70 ms)");
        assert_eq!(lines[2..], ["  #", "  |", " #|", "_||", "   ", "211", "m1s", " s "]);
    }
}
