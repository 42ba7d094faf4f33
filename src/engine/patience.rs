//! Whether calls may be refused at all. It sees only arrivals, answers and waits.
//!
//! A load test, a batch and a burst all fill a queue, but their backlog does not go on growing. So
//! shedding needs a backlog that grows, and that is either old or losing its callers.

use super::rate::Rate;
use crate::types::{MILLISECOND, Nanos, SECOND};

/// A window lasts at least this long and one latency, and until it has this many calls or is a second long.
const SHORTEST_WINDOW: Nanos = 125 * MILLISECOND;
const CALLS_IN_A_WINDOW: u32 = 32;
/// The share of the past that each window keeps.
const KEPT: f64 = 0.75;
/// No window counts for more standard errors than this, so that it takes three to be growing.
const MOST_PER_WINDOW: f64 = 2.0;
const GROWING: f64 = 3.6;
/// With this many callers giving up, one window is enough.
const MANY_GIVE_UP: u32 = 8;
/// Shedding ends this long, or three latencies, after the last sign of a surplus.
const EXPIRY: Nanos = 3 * SECOND / 2;
/// If fewer of the calls than this share find no room, the losses are chance.
const HELD: f64 = 0.25;
/// In a large flood refusals pause this often, to see whether they cause the arrivals.
const LISTEN_EVERY: Nanos = 3 * SECOND;
/// A silence of this many usual gaps between answers, latencies and windows is a stall.
const STALL: Nanos = 4;

/// Watches one limit's backlog. Each call counts by its route's usual latency, as work.
#[derive(Debug, Default)]
pub(crate) struct Patience {
    window: Window,
    was_overdue: bool,
    reviewed: Nanos,
    /// Recent windows' surplus of arrivals, in standard errors.
    growth: f64,
    /// Recent windows' work that arrived and that was done in a unit of time, and their share of calls that were held.
    demand: Rate,
    done: Rate,
    held: f64,
    sheds_until: Nanos,
    /// When refusals next pause, or when they did.
    listens_at: Nanos,
    is_listening: bool,
    last_answer: Nanos,
    /// The longest of the recent gaps between answers.
    longest_gap: Nanos,
}

#[derive(Debug, Default)]
struct Window {
    opened: Nanos,
    arrivals: u32,
    answers: u32,
    held: u32,
    given_up: u32,
    arrived: f64,
    answered: f64,
    variance: f64,
    is_overdue: bool,
}

/// What patience hears of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CallEvent {
    Arrived {
        work: f64,
    },
    Answered {
        work: f64,
    },
    /// The call found no room.
    Held,
    /// The call has been delayed for longer than a burst lasts.
    Overdue,
    GaveUp,
}

impl CallEvent {
    /// The event for a limit that counts calls, whatever their work.
    pub(crate) fn as_one_call(self) -> Self {
        match self {
            Self::Arrived { .. } => Self::Arrived { work: 1.0 },
            Self::Answered { .. } => Self::Answered { work: 1.0 },
            other => other,
        }
    }
}

impl Patience {
    pub(super) fn new(now: Nanos) -> Self {
        Self {
            window: Window { opened: now, ..Window::default() },
            reviewed: now,
            last_answer: now,
            ..Self::default()
        }
    }

    pub(super) fn sheds(&self, now: Nanos) -> bool {
        now < self.sheds_until
    }

    /// Whether calls are shed, and refusals are not being held for a moment to see if arrivals fall.
    pub(super) fn refuses(&self, now: Nanos) -> bool {
        self.sheds(now) && !self.is_listening
    }

    /// The work that has lately arrived in a unit of time.
    #[cfg(feature = "redis-1")]
    pub(super) fn demand(&self) -> f64 {
        self.demand.mean()
    }

    /// The work that has lately been done in a unit of time.
    pub(super) fn done(&self) -> f64 {
        self.done.mean()
    }

    /// Tells whether the answers have stopped, and if so forgets the backlog that this has caused. A stall
    /// is no surplus of demand, and its backlog shrinks once it is over.
    pub(super) fn excuses_a_stall(&mut self, now: Nanos, event: CallEvent, latency: Nanos) -> bool {
        let silence = now.saturating_sub(self.last_answer);
        let has_stalled = silence / STALL > self.longest_gap.max(latency).max(SHORTEST_WINDOW / 2);
        if matches!(event, CallEvent::Answered { .. }) {
            self.last_answer = now;
            self.longest_gap = silence.max(self.longest_gap - self.longest_gap / 50);
        }
        if has_stalled {
            self.window = Window { opened: now, ..Window::default() };
            self.reviewed = now;
            self.growth = 0.0;
        }
        has_stalled
    }

    /// Takes in news of a call. `latency` is that of a call with no queue, and nothing is shed without `has_queue`.
    pub(super) fn hear(&mut self, now: Nanos, event: CallEvent, latency: Nanos, has_queue: bool) {
        let expiry = EXPIRY.max(latency.saturating_mul(3));
        if now.saturating_sub(std::mem::replace(&mut self.reviewed, now)) > expiry {
            *self = Self { last_answer: self.last_answer, longest_gap: self.longest_gap, ..Self::new(now) };
        }
        self.window.count(event);
        let (span, calls) =
            (now - self.window.opened, self.window.arrivals.saturating_add(self.window.answers));
        let enough = CALLS_IN_A_WINDOW * if self.is_listening { 4 } else { 1 };
        if span >= latency.max(SHORTEST_WINDOW) && (calls >= enough || span >= SECOND) {
            self.close_window(now, expiry);
        }
        let is_old = (self.was_overdue || self.window.is_overdue) && self.growth > GROWING;
        let is_deserted = self.window.given_up >= MANY_GIVE_UP && self.window.surplus() > 3.0;
        if has_queue && (is_old || is_deserted) && !self.sheds(now) {
            self.sheds_until = now.saturating_add(expiry);
            self.listens_at = now + LISTEN_EVERY;
            self.is_listening = false;
        }
    }

    fn close_window(&mut self, now: Nanos, expiry: Nanos) {
        let window = std::mem::replace(&mut self.window, Window { opened: now, ..Window::default() });
        let (span, held) =
            ((now - window.opened) as f64, f64::from(window.held) / f64::from(window.arrivals.max(1)));
        let memory = span * KEPT / (1.0 - KEPT);
        self.demand.add(window.arrived, span, memory);
        self.done.add(window.answered, span, memory);
        self.held = KEPT * self.held + (1.0 - KEPT) * held;
        self.growth = (KEPT * self.growth + window.surplus().min(MOST_PER_WINDOW)).max(-GROWING);
        self.was_overdue = window.is_overdue;
        if self.sheds(now) {
            if window.surplus() > 0.0 && self.held.min(2.0 * held) > HELD {
                self.sheds_until = now.saturating_add(expiry);
            }
            self.listen(now, &window);
        }
    }

    /// Callers who come straight back from a refusal stop coming once they are held.
    fn listen(&mut self, now: Nanos, window: &Window) {
        if !self.is_listening {
            self.is_listening = now >= self.listens_at && self.demand.mean() > 2.0 * self.done();
            self.listens_at = if self.is_listening { now } else { self.listens_at };
        } else if window.opened >= self.listens_at + 2 * SHORTEST_WINDOW {
            self.is_listening = false;
            self.listens_at = now + LISTEN_EVERY.max(16 * (now - window.opened));
            if window.arrived < 1.2 * window.answered {
                self.sheds_until = 0;
                self.growth = 0.0;
            }
        }
    }
}

impl Window {
    fn count(&mut self, event: CallEvent) {
        match event {
            CallEvent::Arrived { work } => {
                self.arrivals = self.arrivals.saturating_add(1);
                self.arrived += work;
                self.variance += work * work;
            }
            CallEvent::Answered { work } => {
                self.answers = self.answers.saturating_add(1);
                self.answered += work;
                self.variance += work * work;
            }
            CallEvent::Held => self.held = self.held.saturating_add(1),
            CallEvent::Overdue => self.is_overdue = true,
            CallEvent::GaveUp => {
                self.is_overdue = true;
                self.given_up = self.given_up.saturating_add(1);
            }
        }
    }

    /// The surplus of arrivals over answers, in standard errors.
    fn surplus(&self) -> f64 {
        (self.arrived - self.answered) / self.variance.sqrt().max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARRIVED: [CallEvent; 2] = [CallEvent::Arrived { work: 2e7 }, CallEvent::Held];
    const ANSWERED: CallEvent = CallEvent::Answered { work: 2e7 };

    #[derive(Default)]
    struct Run {
        patience: Patience,
        now: Nanos,
        has_no_queue: bool,
    }

    impl Run {
        /// Each 10 ms has four answers, as many arrivals as `arrivals` says, and the news `besides`.
        fn lasts(
            &mut self,
            millis: Nanos,
            arrivals: impl Fn(&Self) -> usize,
            besides: Option<CallEvent>,
        ) -> bool {
            for _ in 0..millis / 10 {
                self.now += 10 * MILLISECOND;
                for event in ARRIVED.repeat(arrivals(self)).into_iter().chain([ANSWERED; 4]).chain(besides) {
                    self.patience.hear(self.now, event, 20 * MILLISECOND, !self.has_no_queue);
                }
            }
            self.patience.sheds(self.now)
        }
    }

    #[test]
    fn shedding_needs_a_queue_and_growth_and_an_old_backlog() {
        let sheds = |has_no_queue, arrivals, besides| {
            Run { has_no_queue, ..Run::default() }.lasts(2_000, |_| arrivals, besides)
        };
        assert!(sheds(false, 6, Some(CallEvent::Overdue)) && sheds(false, 6, Some(CallEvent::GaveUp)));
        assert!(
            !sheds(true, 6, Some(CallEvent::Overdue))
                && !sheds(false, 4, Some(CallEvent::Overdue))
                && !sheds(false, 6, None)
        );
    }

    #[test]
    fn one_step_of_any_size_is_not_growth() {
        let mut run = Run::default();
        assert!(!run.lasts(20, |_| 50_000, Some(CallEvent::Overdue)));
        assert!((0..100).all(|_| !run.lasts(10, |_| 4, Some(CallEvent::Overdue))));
    }

    #[test]
    fn many_callers_who_give_up_end_patience_within_a_window() {
        assert!(Run::default().lasts(100, |_| 12, Some(CallEvent::GaveUp)));
    }

    #[test]
    fn shedding_lasts_as_long_as_the_surplus_and_ends_within_two_seconds_of_it() {
        let mut run = Run::default();
        run.lasts(1_000, |_| 12, Some(CallEvent::Overdue));
        assert!((0..1_000).all(|_| run.lasts(10, |_| 12, None)));
        assert!(!run.lasts(1_800, |_| 3, None));
    }

    #[test]
    fn a_surplus_that_its_own_refusals_cause_renews_nothing() {
        let mut run = Run::default();
        assert!(run.lasts(1_000, |_| 12, Some(CallEvent::Overdue)));
        let echo = |run: &Run| if run.patience.refuses(run.now) { 100 } else { 4 };
        assert!(!run.lasts(3_500, echo, Some(CallEvent::Overdue)));
    }
}
