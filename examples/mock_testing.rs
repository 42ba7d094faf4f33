//! How to unit-test your own stack, with a mock service and a paused clock.
//!
//! `cargo run --example mock_testing`. In your crate, each function is a
//! `#[tokio::test(start_paused = true)]`.

use std::time::Duration;

use tower::{BoxError, Layer, Service};
use tower_iss::{IssConfig, IssLayer, Reason, Rejection};
use tower_test::{assert_request_eq, mock};

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), BoxError> {
    a_call_beyond_the_threshold_waits_and_then_runs().await?;
    a_call_is_shed_while_the_oldest_bucket_holds_a_cursor().await?;
    println!("Both checks pass.");
    Ok(())
}

async fn a_call_beyond_the_threshold_waits_and_then_runs() -> Result<(), BoxError> {
    let layer = IssLayer::new(IssConfig::builder().fixed_threshold(1).samples_per_group(1).build()?);
    let (inner, mut backend) = mock::pair::<&str, &str>();
    let mut service = layer.layer(inner);

    let first = service.call("first");
    let second = tokio::spawn(service.call("second"));
    assert_eq!(layer.handle().snapshot().waiting(), 1);

    tokio::time::advance(Duration::from_millis(40)).await;
    assert_request_eq!(backend, "first").send_response("one");
    assert_eq!(first.await?, "one");
    assert_eq!(layer.handle().snapshot().mean_service_time(), Some(Duration::from_millis(40)));

    assert_request_eq!(backend, "second").send_response("two");
    assert_eq!(second.await??, "two");
    Ok(())
}

async fn a_call_is_shed_while_the_oldest_bucket_holds_a_cursor() -> Result<(), BoxError> {
    let config =
        IssConfig::builder().cache_span(Duration::from_secs(5)).write_off(false).max_wait(Duration::ZERO);
    let layer = IssLayer::new(config.build()?);
    let (inner, mut backend) = mock::pair::<&str, &str>();
    let mut service = layer.layer(inner);

    // A running call holds a cursor on its bucket, which in time outlives the cache's span.
    let stuck = service.call("stuck");
    tokio::time::advance(Duration::from_secs(6)).await;
    assert!(layer.handle().snapshot().under_pressure());
    let error = service.call("shed").await.expect_err("the call is refused");
    assert_eq!(error.downcast_ref::<Rejection>().map(Rejection::reason), Some(Reason::Backpressure));

    assert_request_eq!(backend, "stuck").send_response("at last");
    stuck.await?;
    assert!(!layer.handle().snapshot().under_pressure());
    Ok(())
}

#[test]
fn the_checks_pass() -> Result<(), BoxError> {
    main()
}
