//! How a service's refusals depend on the calls in flight.
//!
//! A refusal alone shows nothing: it may be one user's rate limit. Evidence is a level of calls in
//! flight above which most calls are refused, and below which few are.

/// Levels up to this have a bin each. Above it, each doubling has half as many.
const EXACT: u32 = 32;
const BINS: usize = 224;
/// All counts are halved after this many calls have ended.
pub(super) const HALF_LIFE: u32 = 512;
/// The search for a level runs once in this many refusals.
const SEARCH_EVERY: u32 = 4;
/// The log-likelihood ratio by which a level must explain the refusals: chance does so once in ten million.
const SIGNIFICANT: f32 = 16.0;
/// The share of calls that must be refused above it, and how many times the share below that must be.
const REFUSED_ABOVE: f32 = 0.5;
const CONTRAST: f32 = 4.0;
/// In a burst it is enough that nearly all calls up to this far above have been refused, and none below.
const FAR_ABOVE: u32 = 64;
const NEARLY_ALL: f32 = 0.9;

#[derive(Clone, Copy, Debug, Default)]
struct Bin {
    admitted: f32,
    refused: f32,
    lowest_refused: Option<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Refusals {
    /// The counts by level, for as many levels as have been reached.
    bins: Vec<Bin>,
    ended: u32,
    refused: u32,
}

impl Refusals {
    /// Counts calls as they begin. Waiting for their ends would leave out those that were accepted.
    #[inline]
    pub(super) fn admitted(&mut self, level: u32, calls: u32) {
        self.bin(level).admitted += calls as f32;
    }

    #[inline]
    pub(super) fn ended(&mut self, calls: u32) {
        self.ended += calls;
        if self.ended >= HALF_LIFE {
            self.fade();
        }
    }

    /// Counts a refusal, and gives the level at which they begin, if there is one.
    pub(super) fn refused(&mut self, level: u32) -> Option<u32> {
        let bin = self.bin(level);
        bin.refused = (bin.refused + 1.0).min(bin.admitted);
        bin.lowest_refused = Some(bin.lowest_refused.map_or(level, |lowest| lowest.min(level)));
        self.refused = self.refused.wrapping_add(1);
        self.refused.is_multiple_of(SEARCH_EVERY).then(|| self.search(level))?
    }

    pub(super) fn forget(&mut self) {
        self.bins.clear();
    }

    fn search(&self, latest: u32) -> Option<u32> {
        let (all, all_refused) = self
            .bins
            .iter()
            .fold((0.0, 0.0), |(all, refused), bin| (all + bin.admitted, refused + bin.refused));
        let up_to_latest =
            |count: fn(&Bin) -> f32| self.bins.iter().take(index_of(latest)).map(count).sum::<f32>();
        let (through_latest, refused_through_latest) =
            (up_to_latest(|bin| bin.admitted), up_to_latest(|bin| bin.refused));
        let (mut below, mut refused_below, mut best) = (0.0, 0.0, None);
        for bin in &self.bins {
            let (above, refused_above) = (all - below, all_refused - refused_below);
            if let Some(level) = bin.lowest_refused.filter(|_| below > 0.0) {
                let score = surprise(all_refused, all)
                    - surprise(refused_below, below)
                    - surprise(refused_above, above);
                let is_burst = refused_below == 0.0
                    && latest > level + FAR_ABOVE
                    && refused_above > FAR_ABOVE as f32
                    && refused_through_latest > (through_latest - below) * NEARLY_ALL;
                let is_common = refused_above / above >= REFUSED_ABOVE.max(CONTRAST * refused_below / below);
                if (is_common && score > SIGNIFICANT || is_burst) && best.is_none_or(|(_, best)| score > best)
                {
                    best = Some((level, score));
                }
            }
            below += bin.admitted;
            refused_below += bin.refused;
        }
        best.map(|(level, _)| level)
    }

    #[cold]
    fn fade(&mut self) {
        self.ended = 0;
        for bin in &mut self.bins {
            // Cut off, since arithmetic on subnormal numbers is slow.
            let halve = |count: f32| if count < 0.1 { 0.0 } else { count / 2.0 };
            bin.admitted = halve(bin.admitted);
            bin.refused = halve(bin.refused);
            bin.lowest_refused = bin.lowest_refused.filter(|_| bin.refused > 0.0);
        }
    }

    #[inline]
    fn bin(&mut self, level: u32) -> &mut Bin {
        let index = index_of(level);
        if index >= self.bins.len() {
            self.bins.resize(index + 1, Bin::default());
        }
        &mut self.bins[index]
    }
}

#[inline]
fn index_of(level: u32) -> usize {
    let halvings = (level / EXACT).checked_ilog2().map_or(0, |doublings| doublings + 1);
    (((level >> halvings) + halvings * EXACT / 2) as usize).min(BINS - 1)
}

/// The negative log-likelihood of `some` among `all`, at their own share.
fn surprise(some: f32, all: f32) -> f32 {
    [some, all - some].into_iter().filter(|count| *count > 0.0).map(|count| count * (all / count).ln()).sum()
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// The first level that 100,000 calls show, at levels from 5 to 99.
    fn first_level(share_refused: impl Fn(u32) -> f64) -> Option<u32> {
        let (mut refusals, mut rng) = (Refusals::default(), SmallRng::seed_from_u64(1));
        (0..100_000).find_map(|_| {
            let level = rng.random_range(5..100);
            refusals.admitted(level, 1);
            refusals.ended(1);
            rng.random_bool(share_refused(level)).then(|| refusals.refused(level))?
        })
    }

    #[test]
    fn refusals_that_begin_at_a_level_show_it() {
        assert!(matches!(first_level(|level| f64::from(u8::from(level >= 70))), Some(70..=78)));
    }

    #[test]
    fn refusals_at_any_level_show_none() {
        for share in [0.05, 0.3, 0.5, 0.8, 1.0] {
            assert_eq!(first_level(|_| share), None, "{share}");
        }
    }
}
