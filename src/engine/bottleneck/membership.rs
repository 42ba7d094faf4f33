//! Which routes share a queue. A queue delays all of its calls alike, so it goes by their delays.

use crate::engine::ids::RouteId;
use crate::engine::routes::{Answer, Latencies};
use crate::types::{MILLISECOND, Nanos, SECOND};

/// The standard errors by which a delay, or the lack of one, must stand out.
const SURE: f64 = 3.0;
/// Delays within this factor are alike, and beyond the next plainly not.
const ALIKE: f64 = 2.0;
const UNLIKE: f64 = 3.0;
/// A route moves to another bottleneck once it has had that one's delay for this long.
const ALIKE_FOR: Nanos = 400 * MILLISECOND;
/// A member's record covers this long, and at least this many answers. It is judged after the fewest.
const MEMORY: Nanos = 4 * SECOND;
const ANSWERS: f64 = 200.0;
const FEWEST: f64 = 16.0;
/// A member's own part of its latency is known after this many answers.
const WITNESSED: u32 = 4;

/// The delays of routes that are late, as sums. Quick, busy routes show a delay most exactly, and weigh most.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Delays {
    routes: isize,
    weighted: f64,
    weights: f64,
}

impl Delays {
    /// The delay of one route, which answers at this rate.
    pub(super) fn of(route: &Latencies, rate: f64) -> Self {
        let weight = rate / route.usual().powi(2);
        if route.is_late() && weight > 0.0 {
            Self { routes: 1, weighted: weight * route.delay(), weights: weight }
        } else {
            Self::default()
        }
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self {
            routes: self.routes + other.routes,
            weighted: self.weighted + other.weighted,
            weights: self.weights + other.weights,
        }
    }

    pub(super) fn without(self, other: Self) -> Self {
        self.with(Self { routes: -other.routes, weighted: -other.weighted, weights: -other.weights })
    }

    /// The weighted mean of the delays, in nanoseconds.
    pub(super) fn mean(self) -> f64 {
        if self.routes > 0 && self.weights > 0.0 { self.weighted / self.weights } else { 0.0 }
    }
}

/// Whether a route plainly shows this delay.
pub(super) fn shows(route: &Latencies, delay: f64) -> bool {
    let (less, more) = (delay.min(route.delay()), delay.max(route.delay()));
    route.is_late() && less > SURE * route.error_of_delay() && more < ALIKE * less
}

/// A member's record: its answers, their latencies, and the delays that the others had meanwhile.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Member {
    joined: Nanos,
    last_answer: Nanos,
    answers: f64,
    own: f64,
    others: f64,
    /// The member's latencies less the others' delay, and their weights, summed while the others were delayed.
    unqueued: f64,
    weights: f64,
    witnessed: u32,
    /// The route whose delay that was, if it was in another bottleneck. The record counts once they share one.
    pub(super) witness: Option<RouteId>,
    is_delayed: bool,
    /// How long the member has shown another bottleneck's delay, less how long it has not.
    alike_for: Nanos,
}

impl Member {
    pub(super) fn new(now: Nanos, route: &Latencies) -> Self {
        Self { joined: now, last_answer: now, is_delayed: route.is_late(), ..Self::default() }
    }

    /// Takes in a success. The other members have the delay `others`, and `is_alike` says that it shows another bottleneck's.
    pub(super) fn answered(
        &mut self,
        now: Nanos,
        answer: &Answer,
        route: &Latencies,
        others: f64,
        is_alike: bool,
    ) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_answer, now));
        let kept = 1.0 - (elapsed as f64 / MEMORY as f64).min(1.0 / ANSWERS);
        self.answers = kept * self.answers + 1.0;
        self.own = kept * self.own + answer.latency;
        self.others = kept * self.others + others;
        self.unqueued *= kept;
        self.weights *= kept;
        self.compare(answer, others);
        self.is_delayed |=
            route.is_late() || self.own / self.answers - route.usual() > SURE * route.error_of(self.answers);
        // No one answer is enough.
        let step = elapsed.min(ALIKE_FOR / 4);
        self.alike_for = if is_alike { self.alike_for + step } else { self.alike_for.saturating_sub(step) };
    }

    /// Takes in an answer beside the delay that other routes have now.
    pub(super) fn compare(&mut self, answer: &Answer, others: f64) {
        if others > 0.0 {
            // The shorter the queue, the more exactly an answer shows the route's own part.
            let weight = (answer.latency + others).powi(-2);
            self.unqueued += weight * (answer.latency - others);
            self.weights += weight;
            self.witnessed = self.witnessed.saturating_add(1);
        }
    }

    /// Keeps what an `earlier` record has shown of the route's own part.
    pub(super) fn inherit(&mut self, earlier: &Self) {
        *self = Self {
            unqueued: earlier.unqueued,
            weights: earlier.weights,
            witnessed: earlier.witnessed,
            witness: earlier.witness,
            ..*self
        };
    }

    /// What the member's calls take apart from the queue that the others show.
    pub(super) fn own_latency(&self) -> Option<f64> {
        (self.witnessed >= WITNESSED).then(|| self.unqueued / self.weights)
    }

    /// Whether the member's own answers have shown the queue. If not, it is never refused.
    pub(super) fn is_delayed(&self) -> bool {
        self.is_delayed
    }

    pub(super) fn belongs_elsewhere(&self) -> bool {
        self.alike_for >= ALIKE_FOR
    }

    /// Whether the member plainly lacks the others' delay, over longer than their calls take.
    pub(super) fn is_apart(&self, route: &Latencies, pace: f64) -> bool {
        let most = (self.own / self.answers - route.usual()).max(0.0) + SURE * route.error_of(self.answers);
        let is_judged = self.answers > FEWEST && (self.last_answer - self.joined) as f64 > 2.0 * pace;
        // On a shared processor a quick route has less delay than the others, and is late all the same.
        is_judged && most < (self.others / self.answers / UNLIKE).min(1.3 * route.usual())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::routes::Ended;

    /// A route that usually takes `usual_ms`, and has just taken `present_ms` a hundred times, 10 ms apart.
    fn route(usual_ms: Nanos, present_ms: Nanos, others_ms: f64, is_alike: bool) -> (Latencies, Member) {
        let mut route = Latencies::steady(usual_ms * MILLISECOND);
        let mut member = Member::new(0, &route);
        for number in 1..=100 {
            route.observe(present_ms * MILLISECOND);
            let answer = route.answer(Ended::Worked, 0, present_ms * MILLISECOND).unwrap();
            member.answered(number * 10 * MILLISECOND, &answer, &route, others_ms * 1e6, is_alike);
        }
        (route, member)
    }

    #[test]
    fn routes_of_any_length_share_a_queue_that_adds_the_same_time() {
        let [quick, slow, idle] =
            [(5, 205), (300, 500), (5, 5)].map(|(usual, present)| route(usual, present, 0.0, false).0);
        let delay = Delays::of(&quick, 1.0).with(Delays::of(&idle, 1.0)).mean();
        assert!((delay - 200e6).abs() < 1.0 && shows(&slow, delay) && !shows(&idle, delay));
    }

    #[test]
    fn the_same_factor_is_not_the_same_queue() {
        assert!(!shows(&route(300, 600, 0.0, false).0, route(5, 10, 0.0, false).0.delay()));
    }

    #[test]
    fn a_member_without_the_others_delay_is_not_delayed_and_leaves() {
        for (present_ms, belongs) in [(10, false), (40, true)] {
            let (route, member) = route(10, present_ms, 30.0, false);
            assert_eq!((member.is_delayed(), member.is_apart(&route, 10e6)), (belongs, !belongs));
        }
    }

    #[test]
    fn nobody_leaves_while_the_others_have_no_delay_or_their_calls_have_yet_to_end() {
        for (others_ms, pace) in [(0.0, 10e6), (30.0, 1e9)] {
            let (route, member) = route(10, 9, others_ms, false);
            assert!(!member.is_apart(&route, pace));
        }
    }

    #[test]
    fn a_member_moves_only_if_the_likeness_lasts() {
        let (route, mut member) = route(10, 40, 0.0, false);
        let answer = route.answer(Ended::Worked, 0, 40 * MILLISECOND).unwrap();
        let moves = [2, 3, 4, 5].map(|second| {
            member.answered(second * SECOND, &answer, &route, 0.0, true);
            member.belongs_elsewhere()
        });
        assert_eq!(moves, [false, false, false, true]);
    }
}
