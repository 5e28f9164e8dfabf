//! What `PFSELFTEST` checks.

use fastrand::Rng;

use super::{HyperLogLog, REGISTERS, Registers, dense, place};
use crate::storage::types::{Str, Value};

/// Checks the packing of registers, that the encodings agree, and the error of the estimate.
pub fn self_test(rng: &mut Rng, sparse_limit: usize) -> Result<(), &'static str> {
    let mut entry = HyperLogLog::entry(b"");
    let sketch = HyperLogLog::of_mut(Str::view_mut(&mut entry)).ok_or("invalid header")?;
    let (mut plain, mut added) = (Registers::default(), 0);
    for size in (0..=6).map(|power| 10_i64.pow(power)) {
        for _ in std::mem::replace(&mut added, size)..size {
            let element = rng.u64(..).to_le_bytes();
            sketch.add(&element, sparse_limit).map_err(|_| "corrupt runs")?;
            let (index, rank) = place(&element);
            plain.0[index] = rank.max(plain.0[index]);
        }
        if sketch.refresh_count() != Ok(plain.count()) {
            return Err("the encodings disagree");
        }
        // Six standard errors, and room for a few small counts to collide.
        let allowed = 3.0 + 6.0 * 1.04 / (REGISTERS as f64).sqrt() * size as f64;
        if plain.count().abs_diff(size) as f64 > allowed {
            return Err("the estimate is too far off");
        }
    }

    let written = Registers(std::array::from_fn(|_| rng.u8(..64)));
    sketch.set_dense(&written);
    let one_by_one = (0..REGISTERS).map(|index| dense::get(sketch.body(), index));
    let agree = one_by_one.eq(written.0) && sketch.registers().is_ok_and(|all| all.0 == written.0);
    if agree { Ok(()) } else { Err("a register did not keep its value") }
}

#[test]
fn it_passes() {
    assert_eq!(self_test(&mut Rng::with_seed(1), 3000), Ok(()));
}
