//! HdrHistogram's two text formats: the table of percentiles, and the log of encoded histograms.

use std::collections::BTreeMap;

use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use openssl::base64;

use super::distribution::{COLUMNS, Distribution};

/// Rows for each halving of the distance to 100%.
const TICKS_PER_HALF: u32 = 10;
/// The four bits that are left out once gave the size of a count.
const COOKIE_MASK: u32 = !0xf0;
const COMPRESSED_COOKIE: u32 = 0x1c84_9304;
const PLAIN_COOKIE: u32 = 0x1c84_9303;
/// Above the largest histogram with five digits.
const LONGEST_HISTOGRAM: usize = 64 << 20;
/// No latency is this long, in milliseconds.
const ABSURD: f64 = 1e15;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum ReadError {
    #[error(
        "line {0} is no row of an HdrHistogram table or log, and the file is neither \
         memtier_benchmark's JSON nor redis-benchmark's CSV with its heading"
    )]
    Line(usize),
    #[error("it has no latencies; redis-benchmark's CSV needs its heading, with test and rps")]
    Empty,
}

/// The table, in milliseconds as HdrHistogram's plotter expects.
pub(super) fn write(distribution: &Distribution) -> String {
    let count = distribution.count();
    let mut quantiles = Vec::from(COLUMNS.map(|(.., quantile)| quantile));
    for half in (0..=count.max(1).ilog2()).map(|halvings| 0.5f64.powi(halvings as i32)) {
        let tick = half / f64::from(2 * TICKS_PER_HALF);
        quantiles.extend((0..TICKS_PER_HALF).map(|ticks| 1.0 - half + f64::from(ticks) * tick));
    }
    quantiles.sort_by(f64::total_cmp);
    quantiles.dedup_by(|a, b| (*a - *b).abs() < 1e-13);

    let mut text = String::from("       Value     Percentile TotalCount 1/(1-Percentile)\n\n");
    for quantile in quantiles.into_iter().filter(|_| count > 0) {
        let (micros, total) = distribution.step_at(quantile);
        text += &format!("{:12.6} {quantile:2.12} {total:10}", micros / 1e3);
        if quantile < 1.0 {
            text += &format!(" {:14.2}", 1.0 / (1.0 - quantile));
        }
        text += "\n";
    }
    let mean = distribution.mean_of(|micros| micros / 1e3);
    let deviation = distribution.mean_of(|micros| (micros / 1e3 - mean).powi(2)).sqrt();
    let max = distribution.micros_at(1.0) / 1e3;
    text += &format!("#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]\n");
    text + &format!("#[Max     = {max:12.6}, Total count    = {count:12}]\n")
}

/// A table in milliseconds, or a log in microseconds: memtier_benchmark's `.txt` and `.hgrm`.
pub(super) fn read(text: &str) -> Result<Distribution, ReadError> {
    let (mut rows, mut logged) = (Vec::<(f64, u64)>::new(), BTreeMap::new());
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        let fields: Vec<_> = line.split([' ', '\t', ',']).filter(|it| !it.is_empty()).collect();
        let is_heading = |word: &str| word.eq_ignore_ascii_case("value") || word.starts_with('"');
        let is_read = match fields[..] {
            [] => true,
            [first, ..] if first.starts_with('#') || is_heading(first) => true,
            [.., encoded] if encoded.starts_with("HIST") => decode(encoded, &mut logged).is_some(),
            [millis, _, total] | [millis, _, total, _] => {
                let (least, fewest) = rows.last().copied().unwrap_or_default();
                let millis = millis.parse().ok().filter(|it| (least..ABSURD).contains(it));
                let row = millis.zip(total.parse().ok().filter(|total| *total >= fewest));
                row.map(|row| rows.push(row)).is_some()
            }
            _ => false,
        };
        if !is_read {
            return Err(ReadError::Line(number));
        }
    }
    let table = Distribution::from_totals(rows.into_iter().map(|(millis, n)| (millis * 1e3, n)));
    let whole = Distribution::from_counts(table.counts().chain(in_micros(logged)));
    if whole.count() == 0 { Err(ReadError::Empty) } else { Ok(whole) }
}

/// One encoded histogram of microseconds, as a line of a log ends with.
pub(super) fn read_encoded(encoded: &str) -> Option<Distribution> {
    let mut counts = BTreeMap::new();
    decode(encoded, &mut counts).map(|()| Distribution::from_counts(in_micros(counts)))
}

fn in_micros(counts: BTreeMap<u64, u64>) -> impl Iterator<Item = (f64, u64)> {
    counts.into_iter().map(|(micros, count)| (micros as f64, count))
}

/// Adds the counts of a histogram in the compressed V2 encoding, by the top of each bucket.
fn decode(encoded: &str, counts: &mut BTreeMap<u64, u64>) -> Option<()> {
    let word = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    // OpenSSL alone would pass over stray padding.
    let packed =
        base64::decode_block(encoded).ok().filter(|it| base64::encode_block(it) == encoded)?;
    let plain = decompress_to_vec_zlib_with_limit(packed.get(8..)?, LONGEST_HISTOGRAM).ok()?;
    let cookies = [word(&packed, 0)?, word(&plain, 0)?].map(|cookie| cookie & COOKIE_MASK);
    let (len, index_offset, digits) = (word(&plain, 4)?, word(&plain, 8)?, word(&plain, 12)?);
    if cookies != [COMPRESSED_COOKIE, PLAIN_COOKIE] || index_offset != 0 || digits > 5 {
        return None;
    }
    let unit_bits = u64::from_be_bytes(*plain.get(16..)?.first_chunk()?).checked_ilog2()?;
    let per_octave = 10u64.pow(digits).next_power_of_two();
    let (mut payload, mut index) = (plain.get(40..)?.get(..len as usize)?, 0u64);
    while !payload.is_empty() {
        let count = zigzag(&mut payload)?;
        if count > 0 {
            let octave = (index / per_octave).saturating_sub(1);
            let width = 1u64.checked_shl(u32::try_from(octave).ok()?.checked_add(unit_bits)?)?;
            let top = (index - octave * per_octave + 1).checked_mul(width)? - 1;
            let total = counts.entry(top).or_default();
            *total = total.checked_add(count.unsigned_abs())?;
        }
        // A negative count is a run of empty buckets.
        index = index.checked_add(if count < 0 { count.unsigned_abs() } else { 1 })?;
    }
    Some(())
}

/// Seven bits to a byte, except that a ninth byte has eight.
fn zigzag(input: &mut &[u8]) -> Option<i64> {
    let mut bits = 0;
    for shift in (0..=56).step_by(7) {
        let byte = *input.split_off_first()?;
        bits |= u64::from(if shift < 56 { byte & 0x7f } else { byte }) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Some((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed())
}

#[cfg(test)]
mod tests {
    use miniz_oxide::deflate::compress_to_vec_zlib;

    use super::*;

    /// Three digits from a lowest value of 10, as memtier_benchmark has them.
    fn logged(payload: &[u8]) -> String {
        let words = [PLAIN_COOKIE | 0x10, payload.len() as u32, 0, 3, 0, 10, 1, 0, 0, 0];
        let plain = [words.map(u32::to_be_bytes).as_flattened(), payload].concat();
        let packed = compress_to_vec_zlib(&plain, 6);
        let head = [COMPRESSED_COOKIE | 0x10, packed.len() as u32].map(u32::to_be_bytes);
        let encoded = base64::encode_block(&[head.as_flattened(), &packed].concat());
        format!("#[a comment]\n\"StartTimestamp\",\"EndTimestamp\"\n1.0,2.0,0.0,{encoded}\n")
    }

    #[test]
    fn a_log_gives_the_top_of_each_bucket() {
        // 3 empty buckets, a count of 5, 2044 empty ones, and a count of 1 in the second octave.
        let log = logged(&[5, 10, 0xf7, 0x1f, 2]);
        assert_eq!(read(&log), Ok(Distribution::from_counts([(31.0, 5), (16_399.0, 1)])));
        assert_eq!(read(&log.repeat(2)).unwrap().count(), 12);
    }

    #[test]
    fn a_table_keeps_its_percentiles_however_it_was_saved() {
        let original = Distribution::from_counts((1..=20_000).map(|at| (f64::from(at), 1)));
        let text = write(&original);
        for saved in [text.replace('\n', "\r\n\r\n"), text.replace(' ', "\t"), text] {
            let reread = read(&saved).unwrap();
            assert_eq!(reread.count(), 20_000);
            for (.., at) in COLUMNS {
                assert!((reread.micros_at(at) - original.micros_at(at)).abs() < 1e-6, "{at}");
            }
        }
    }

    #[test]
    fn damage_is_an_error() {
        let texts = ["", "hello", "2 0.1 5\n1 0.2 6", "nan 0.1 5", "1,2,3,HISTFAAA"];
        let logs = [&[0x80][..], &[0xff, 0xff, 0xff, 0x7f, 2], &[0xff; 18]].map(logged);
        for text in texts.into_iter().chain(logs.iter().map(String::as_str)) {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
