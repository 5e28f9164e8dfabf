//! The largest of some figure in the last few seconds.

/// As in Redis.
const SECONDS: usize = 8;

#[derive(Default)]
pub(super) struct Recent {
    /// By second, the latest first.
    peaks: [usize; SECONDS],
}

impl Recent {
    #[inline]
    pub fn note(&mut self, figure: usize) {
        self.peaks[0] = self.peaks[0].max(figure);
    }

    pub fn begin_second(&mut self) {
        self.peaks.rotate_right(1);
        self.peaks[0] = 0;
    }

    pub fn peak(&self) -> u64 {
        self.peaks.into_iter().max().unwrap_or(0) as u64
    }
}
