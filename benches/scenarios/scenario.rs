//! Scenarios as written in TOML, and the calls that one produces from a seed.

use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::{Distribution, Exp1, LogNormal};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub(crate) name: String,
    /// With a value, all calls share the workers (a CPU, a database), and each multiple of the
    /// workers beyond the first costs this share of speed. Without, they wait in a FIFO pool.
    pub(crate) thrash: Option<f64>,
    /// When clients give up. The backend still does their work.
    pub(crate) timeout_ms: f64,
    /// The share of calm calls that may be refused, where the usual bar cannot be met.
    pub(crate) calm_refused_bar: Option<f64>,
    /// Independent limiters that share the calls, in front of the one backend.
    pub(crate) replicas: Option<usize>,
    /// Why the default layer misses a bar here. `--check` then only requires that it loses no calm call.
    #[allow(dead_code, reason = "tests do not read it")]
    pub(crate) falls_short: Option<String>,
    pub(crate) phases: Vec<Phase>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Phase {
    pub(crate) secs: f64,
    /// Poisson arrivals a second, moving linearly to `to_rate` if that is given.
    pub(crate) rate: f64,
    pub(crate) to_rate: Option<f64>,
    pub(crate) workers: usize,
    /// Mean time on a worker, and its coefficient of variation (log-normal).
    pub(crate) ms: f64,
    pub(crate) cv: f64,
    /// Latency that needs no worker, such as a network hop.
    pub(crate) delay_ms: f64,
    /// Share of calls that take `slow_ms` on a worker instead.
    pub(crate) slow: f64,
    pub(crate) slow_ms: f64,
    /// Share of calls that idle for `idle_ms` with no worker and no timeout (long polls).
    pub(crate) idle: f64,
    pub(crate) idle_ms: f64,
    /// Share of calls answered at once with `quick_status`.
    pub(crate) quick: f64,
    pub(crate) quick_status: u16,
    /// This many extra calls arrive together every `burst_secs`.
    pub(crate) burst: usize,
    pub(crate) burst_secs: f64,
    /// Shares of calls in each `Kind` other than the usual one.
    pub(crate) impatient: f64,
    pub(crate) urgent: f64,
    pub(crate) modest: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Usual,
    /// Its client leaves after a millisecond. It is not scored.
    Impatient,
    /// High priority. It must get through, so it is scored as a calm call.
    Urgent,
    /// From a small tenant, while one tenant sends all the rest. Scored as a calm call.
    Modest(u8),
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) at: f64,
    pub(crate) phase: usize,
    pub(crate) path: &'static str,
    pub(crate) work: f64,
    pub(crate) delay: f64,
    pub(crate) status: u16,
    pub(crate) kind: Kind,
    /// Offered work over capacity when the call arrives.
    pub(crate) load: f64,
}

impl Call {
    pub(crate) fn is_idle(&self) -> bool {
        self.path == "/poll"
    }
}

impl Scenario {
    pub(crate) fn calls(&self, seed: u64) -> Vec<Call> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut calls = Vec::new();
        let mut start = 0.0;
        for (index, phase) in self.phases.iter().enumerate() {
            for offset in phase.arrivals(&mut rng) {
                calls.push(phase.call(index, start, offset, &mut rng));
            }
            start += phase.secs;
        }
        calls
    }
}

impl Phase {
    /// Mean latency with no queue, in seconds.
    pub(crate) fn latency(&self) -> f64 {
        (self.ms + self.slow * (self.slow_ms - self.ms) + self.delay_ms) / 1e3
    }

    fn rate_at(&self, offset: f64) -> f64 {
        self.rate + (self.to_rate.unwrap_or(self.rate) - self.rate) * offset / self.secs
    }

    fn arrivals(&self, rng: &mut SmallRng) -> Vec<f64> {
        let mut offsets = Vec::new();
        let mut offset = 0.0;
        loop {
            offset += rng.sample::<f64, _>(Exp1) / self.rate_at(offset);
            if offset >= self.secs || self.rate == 0.0 {
                break;
            }
            offsets.push(offset);
        }
        if self.burst > 0 {
            let times = (0..).map(|n| (f64::from(n) + 0.5) * self.burst_secs);
            for time in times.take_while(|time| *time < self.secs) {
                offsets.extend(std::iter::repeat_n(time, self.burst));
            }
        }
        offsets.sort_by(f64::total_cmp);
        offsets
    }

    fn call(&self, phase: usize, start: f64, offset: f64, rng: &mut SmallRng) -> Call {
        let usual = 1.0 - self.slow - self.idle - self.quick;
        let mean_work = (usual * self.ms + self.slow * self.slow_ms) / 1e3;
        let load = self.rate_at(offset) * mean_work / self.workers as f64;
        let spread = LogNormal::from_mean_cv(1e-3, self.cv.max(1e-6)).unwrap().sample(rng);
        let delay = self.delay_ms / 1e3;
        let (path, work, delay, status) = match rng.random::<f64>() {
            x if x < self.slow => ("/slow", self.slow_ms * spread, delay, 200),
            x if x < self.slow + self.idle => ("/poll", 0.0, self.idle_ms / 1e3, 200),
            x if x < 1.0 - usual => ("/work", 0.0, 1e-4, self.quick_status),
            _ => ("/work", self.ms * spread, delay, 200),
        };
        let kind = match self.impatient + self.urgent + self.modest {
            0.0 => Kind::Usual,
            special => match rng.random::<f64>() {
                x if x >= special => Kind::Usual,
                x if x < self.impatient => Kind::Impatient,
                x if x < self.impatient + self.urgent => Kind::Urgent,
                _ => Kind::Modest(rng.random_range(0..10)),
            },
        };
        Call { at: start + offset, phase, path, work, delay, status, kind, load }
    }
}

/// Reads `[[scenario]]` tables. Each phase starts from the one before it and states what changes.
pub(crate) fn parse(text: &str) -> Result<Vec<Scenario>, toml::de::Error> {
    let mut file: toml::Table = text.parse()?;
    let mut scenarios = file.remove("scenario").expect("no [[scenario]] table");
    for scenario in scenarios.as_array_mut().into_iter().flatten() {
        let mut carried = toml::Table::new();
        for phase in scenario["phases"].as_array_mut().into_iter().flatten() {
            carried.remove("to_rate");
            carried.extend(phase.as_table().cloned().unwrap_or_default());
            *phase = carried.clone().into();
        }
    }
    scenarios.try_into()
}
