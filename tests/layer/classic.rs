//! The band, its steps and the report.

use tower_iss::{IssConfig, IssConfigBuilder, Reason};

use crate::rig::{Logs, Rig, State, advance, ms, states};

fn classic() -> IssConfigBuilder {
    IssConfig::classic().into_builder()
}

const REPORT: &str = "threshold re-evaluated";

#[tokio::test(start_paused = true)]
async fn the_threshold_steps_by_one_outside_the_band() {
    for (mean_ms, threshold) in [(499, 21), (500, 20), (5_000, 20), (5_001, 19)] {
        let rig = Rig::new(classic());
        rig.serve(19, mean_ms).await;
        assert_eq!((rig.now().threshold(), rig.now().mean_service_time()), (20, None));
        rig.serve(1, mean_ms).await;
        assert_eq!((rig.now().threshold(), rig.now().mean_service_time()), (threshold, Some(ms(mean_ms))));
    }
}

#[tokio::test(start_paused = true)]
async fn the_threshold_stays_in_its_range() {
    let rig = Rig::new(classic().threshold_range(1, 3).threshold_start(3).band(ms(500), ms(1_000)));
    rig.serve(100, 44).await;
    assert_eq!(rig.now().threshold(), 3);
    for (each_ms, end) in [(1, 50), (6_000, 3)] {
        let rig = Rig::new(classic());
        rig.serve(800, each_ms).await;
        assert_eq!(rig.now().threshold(), end);
    }
}

#[tokio::test(start_paused = true)]
async fn every_twentieth_direct_call_reevaluates() {
    // Each sample closes a group, so each re-evaluation is a step.
    for (calls, reevaluations) in [(19, 0), (20, 1), (100, 5)] {
        let rig = Rig::new(classic().samples_per_group(1));
        rig.serve(calls, 1).await;
        assert_eq!(rig.now().threshold(), 20 + reevaluations);
    }
}

#[tokio::test(start_paused = true)]
async fn one_mean_is_acted_on_once() {
    let rig = Rig::new(classic().threshold_start(3));
    rig.calls(39).iter_mut().for_each(|call| call.succeed());
    assert_eq!(rig.now().threshold(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_direct_calls_give_one_report() {
    let ((logs, _guard), rig) = (Logs::capture(), Rig::new(classic().name("reporting")));
    rig.serve(99, 44).await;
    assert!(logs.with(REPORT).is_empty());
    rig.serve(1, 44).await;
    let [report] = &logs.with(REPORT)[..] else { panic!("not one report") };
    let fields = "name=\"reporting\" threshold_before=24 threshold=25 threshold_min=3 threshold_max=50 \
        reason=\"below_band\" direct_calls=0 waiting=0 workers_busy=0 mean_ms=44.0 band_low_ms=500.0 band_high_ms=5000.0";
    assert!(report.contains("INFO") && report.ends_with(fields), "{report}");
}

#[tokio::test(start_paused = true)]
async fn five_deferred_calls_or_jobs_give_one_report() {
    let ((logs, _guard), rig) = (Logs::capture(), Rig::new(classic().threshold_range(1, 1)));
    rig.calls(6).iter_mut().for_each(|call| call.succeed());
    assert_eq!(logs.with(REPORT).len(), 1);
    for _ in 0..5 {
        rig.handle.submit(async {}).unwrap().await.unwrap();
    }
    assert_eq!(logs.with(REPORT).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_default_reports_at_most_once_in_ten_seconds() {
    let ((logs, _guard), rig) = (Logs::capture(), Rig::new(IssConfig::builder()));
    rig.serve(25_000, 1).await;
    assert_eq!(logs.with(REPORT).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_threshold_follows_service_time_and_not_the_wait() {
    let rig = Rig::new(classic().threshold_range(1, 1).samples_per_group(3));
    for call in &mut rig.calls(3) {
        call.state();
        advance(100).await;
        call.succeed();
    }
    assert_eq!(
        (rig.now().mean_service_time(), rig.now().mean_time_since_arrival()),
        (Some(ms(100)), Some(ms(200)))
    );
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_wait_for_thirty_seconds() {
    let rig = Rig::new(classic());
    let mut calls = rig.calls(10_021);
    assert_eq!(calls.pop().unwrap().state(), State::Refused(Reason::QueueFull));
    advance(29_999).await;
    assert_eq!(states(&mut calls[19..21]), [State::Running, State::Waiting]);
    advance(1).await;
    assert_eq!(calls[20].state(), State::Refused(Reason::WaitedTooLong));
}
