//! Every public signature, so that none changes by accident.
#![allow(clippy::type_complexity)]

use std::borrow::Cow;
use std::convert::Infallible;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::future::Ready;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant, SystemTime};

use axum::body::Body;
use futures::Stream;
use http::{HeaderName, Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::server::NamedService;
use tower::load::Load;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service};
use tower_iss::*;

type Plain = BoxCloneSyncService<u8, u8, Infallible>;
type Http = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;
type Builder = IssConfigBuilder;
type Cache = TimedQueueCache<u8>;
type Buffer = OrderedBuffer<u8>;

macro_rules! signatures {
    ($($type:ty { $($($name:ident),+: $signature:ty;)* })*) => {
        $($($(const _: $signature = <$type>::$name;)+)*)*
    };
}

macro_rules! implement {
    ($([$($type:ty),+] $bounds:tt;)*) => { $($(implement!(@one $type, $bounds);)+)* };
    (@one $type:ty, ($($bounds:tt)+)) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            check::<$type>();
        };
    };
}

signatures! {
    IssConfig {
        classic, batch: fn() -> IssConfig;
        builder: fn() -> Builder;
        into_builder: fn(IssConfig) -> Builder;
        name: fn(&IssConfig) -> &str;
    }
    Builder {
        build: fn(Builder) -> Result<IssConfig, ConfigError>;
        name: fn(Builder, String) -> Builder;
        adaptive_threshold: fn(Builder) -> Builder;
        band: fn(Builder, Duration, Duration) -> Builder;
        threshold_range: fn(Builder, usize, usize) -> Builder;
        http_status: fn(Builder, u16) -> Builder;
        grpc_code: fn(Builder, i32) -> Builder;
        fixed_threshold, threshold_start, ceiling, statistics_groups, samples_per_group, queue_capacity,
        cache_capacity, cache_buckets, max_workers, job_queue_capacity, max_groups,
        event_capacity: fn(Builder, usize) -> Builder;
        max_wait, burst, cache_span, max_pushback, event_retention, event_gap_timeout,
        report_interval: fn(Builder, Duration) -> Builder;
        strict_fifo, write_off, client, slow_start, load_report, shadow: fn(Builder, bool) -> Builder;
    }
    ConfigError { setting: fn(&ConfigError) -> &str; }
    IssLayer {
        new: fn(IssConfig) -> IssLayer;
        started_at: fn(IssConfig, SystemTime) -> IssLayer;
        handle: fn(&IssLayer) -> IssHandle;
        with_errors: fn(IssLayer) -> IssLayer<WithErrors>;
        with_http_errors: fn(IssLayer) -> IssLayer<WithHttpErrors>;
        hold_streams, load_report_trailers: fn(IssLayer) -> IssLayer<HoldStreams>;
        respond_async: fn(IssLayer) -> RespondAsyncLayer;
        classify: fn(IssLayer, fn(&u8) -> Class) -> IssLayer<Auto, Classifier<u8>, Unset>;
        exempt: fn(IssLayer, fn(&u8) -> bool) -> IssLayer<Auto, Classifier<u8>>;
        outcome: fn(IssLayer, fn(&Result<u8, u8>) -> Option<Outcome>) -> IssLayer<Auto, Unset, OutcomeRule<u8, u8>>;
        priority_header, tenant_header, deadline_header: fn(IssLayer, HeaderName) -> IssLayer;
        group_by_route: fn(IssLayer) -> IssLayer;
        limit_health_checks: fn(IssLayer) -> IssLayer;
        hold_streams_if: fn(IssLayer, fn(&u8) -> bool) -> IssLayer<HoldStreams, Classifier<u8>>;
        buffer_bodies: fn(IssLayer, fn(BufferedBody<Body>) -> Body) -> IssLayer<Auto, Classifier<Request<Body>>>;
    }
    IssLayer {
        call_info, server_timing, propagate, trust_callers: fn(IssLayer) -> IssLayer;
        propagate_to: fn(IssLayer, [&'static str; 1]) -> IssLayer;
        problem_details: fn(IssLayer) -> IssLayer<WithBodies>;
        refuse_with: fn(IssLayer, fn(&Rejection) -> Response<String>) -> IssLayer<WithBodies>;
        boxed: fn(IssLayer) -> HttpIssLayer<Body>;
    }
    IssLayer<HoldStreams> {
        hold_streams, load_report_trailers: fn(IssLayer<HoldStreams>) -> IssLayer<HoldStreams>;
        with_errors: fn(IssLayer<HoldStreams>) -> IssLayer<HoldStreams<WithErrors>>;
        with_http_errors: fn(IssLayer<HoldStreams>) -> IssLayer<HoldStreams<WithHttpErrors>>;
        problem_details: fn(IssLayer<HoldStreams>) -> IssLayer<HoldStreams<WithBodies>>;
    }
    IssLayer<WithBodies> { respond_async: fn(IssLayer<WithBodies>) -> RespondAsyncLayer; }
    IssHandle {
        is_overloaded: fn(&IssHandle) -> bool;
        force_overload: fn(&IssHandle, bool);
    }
    CallInfo {
        wait: fn(&CallInfo) -> Duration;
        priority: fn(&CallInfo) -> Priority;
        tenant: fn(&CallInfo) -> Option<&Tenant>;
        deadline: fn(&CallInfo) -> Option<Deadline>;
        time_left: fn(&CallInfo) -> Option<Duration>;
        is_overloaded: fn(&CallInfo) -> bool;
    }
    Deadline { time_left: fn(Deadline) -> Duration; }
    Rejection { new: fn(Reason, Duration) -> Rejection; }
    Reason { Forced: Reason; }
    Snapshot {
        routes: fn(&Snapshot) -> &[RouteSnapshot];
        decisions: fn(&Snapshot) -> &[Decision];
    }
    BottleneckSnapshot {
        evidence: fn(&BottleneckSnapshot) -> Evidence;
        in_flight, waiting: fn(&BottleneckSnapshot) -> usize;
        usual_latency, present_latency: fn(&BottleneckSnapshot) -> Option<Duration>;
    }
    RouteSnapshot {
        name: fn(&RouteSnapshot) -> &str;
        rate: fn(&RouteSnapshot) -> f64;
        in_flight, waiting: fn(&RouteSnapshot) -> usize;
        usual_latency, present_latency: fn(&RouteSnapshot) -> Option<Duration>;
        rejected: fn(&RouteSnapshot) -> u64;
        is_overloaded: fn(&RouteSnapshot) -> bool;
    }
    Decision {
        time: fn(&Decision) -> std::time::SystemTime;
        reason: fn(&Decision) -> &'static str;
        route: fn(&Decision) -> Option<&str>;
        threshold: fn(&Decision) -> usize;
    }
    Evidence {
        Suspected, Queue, Unanswered, Refusals, Pause, Limit: Evidence;
        as_str: fn(Evidence) -> &'static str;
    }
    StatusPage { new: fn(IssHandle) -> StatusPage; show_tenant_names: fn(StatusPage) -> StatusPage; }
    Fleet { new: fn(IssHandle, redis::Client) -> Fleet; }
    Learned { is_empty: fn(&Learned) -> bool; }
    IssLayer { redirect_policy: fn(&IssLayer) -> reqwest::redirect::Policy; }
    RetryPolicy {
        attempts: fn(RetryPolicy, u32) -> RetryPolicy;
        budget: fn(RetryPolicy, std::sync::Arc<tower::retry::budget::TpsBudget>) -> RetryPolicy;
    }
    IssLayer<HoldStreams> { with_http_errors: fn(IssLayer<HoldStreams>) -> IssLayer<HoldStreams<WithHttpErrors>>; }
    IssService<u8> {
        get_ref: fn(&IssService<u8>) -> &u8;
        get_mut: fn(&mut IssService<u8>) -> &mut u8;
        into_inner: fn(IssService<u8>) -> u8;
    }
    RespondAsyncLayer {
        prefix: fn(RespondAsyncLayer, &str) -> Result<RespondAsyncLayer, ConfigError>;
        max_request_bytes, max_response_bytes, max_stored_bytes,
        max_tickets: fn(RespondAsyncLayer, usize) -> RespondAsyncLayer;
        result_lifetime: fn(RespondAsyncLayer, Duration) -> RespondAsyncLayer;
    }
    IssHandle {
        snapshot: fn(&IssHandle) -> Snapshot;
        config: fn(&IssHandle) -> IssConfig;
        reconfigure: fn(&IssHandle, IssConfig) -> Result<(), ConfigError>;
        is_ready: fn(&IssHandle) -> bool;
        report_load: fn(&IssHandle, &'static str, f64) -> Result<(), ConfigError>;
        learned: fn(&IssHandle) -> Learned;
        learn_from: fn(&IssHandle, &Learned);
        drain: fn(&IssHandle) -> Drain;
        drain_after: fn(&IssHandle, Duration) -> Drain;
        submit: fn(&IssHandle, Ready<u8>) -> Result<Ticket<u8>, Rejection>;
        submit_with_priority: fn(&IssHandle, Priority, Ready<u8>) -> Result<Ticket<u8>, Rejection>;
        events: fn(&IssHandle) -> Events;
        listener: fn(&IssHandle) -> ListenerBuilder;
    }
    Snapshot {
        threshold, in_flight, waiting, written_off, jobs_running, jobs_waiting: fn(&Snapshot) -> usize;
        threshold_reason: fn(&Snapshot) -> &'static str;
        under_pressure: fn(&Snapshot) -> bool;
        mean_service_time, mean_time_since_arrival, mean_job_time: fn(&Snapshot) -> Option<Duration>;
        calls: fn(&Snapshot, Outcome) -> u64;
        rejected: fn(&Snapshot, Reason) -> u64;
        rejected_total, shadow_rejected: fn(&Snapshot) -> u64;
        groups: fn(&Snapshot) -> &[GroupSnapshot];
        bottlenecks: fn(&Snapshot) -> &[BottleneckSnapshot];
    }
    Snapshot {
        time, started: fn(&Snapshot) -> std::time::SystemTime;
        signal: fn(&Snapshot, &str) -> Option<f64>;
        saturation: fn(&Snapshot) -> f64;
        incidents: fn(&Snapshot) -> &[Incident];
    }
    Incident {
        start: fn(&Incident) -> std::time::SystemTime;
        duration: fn(&Incident) -> Duration;
        is_over, is_shadow: fn(&Incident) -> bool;
        kind: fn(&Incident) -> IncidentKind;
        advice: fn(&Incident) -> &str;
        evidence: fn(&Incident) -> Evidence;
        routes: fn(&Incident) -> &[IncidentRoute];
        answered, delayed, refused: fn(&Incident) -> u64;
        capacity, peak_demand: fn(&Incident) -> f64;
        tenants: fn(&Incident) -> &[IncidentTenant];
    }
    Incident {
        pool: fn(&Incident) -> Option<&str>;
        settings: fn(&Incident) -> &str;
    }
    RouteEntry {
        new: fn(String) -> RouteEntry;
        pool: fn(RouteEntry, String) -> RouteEntry;
        priority: fn(RouteEntry, Priority) -> RouteEntry;
        max_in_flight: fn(RouteEntry, usize) -> RouteEntry;
        max_wait: fn(RouteEntry, Duration) -> RouteEntry;
        cost: fn(RouteEntry, u32) -> RouteEntry;
        exempt: fn(RouteEntry, bool) -> RouteEntry;
    }
    Builder {
        route: fn(Builder, RouteEntry) -> Builder;
        pool_size, pool_fleet_size: fn(Builder, String, usize) -> Builder;
        tenant_weight: fn(Builder, String, f64) -> Builder;
        tenant_max_in_flight, tenant_fleet_max_in_flight: fn(Builder, usize) -> Builder;
        memory_limit: fn(Builder, u64) -> Builder;
        memory_limit_percent: fn(Builder, f64) -> Builder;
    }
    IncidentKind { DemandRose, CapacityFell, StoppedAnswering, Failing, LimitFell, NearLimit, TenantCapped: IncidentKind; }
    IncidentRoute {
        name: fn(&IncidentRoute) -> &str;
        answered, delayed, refused, failed, unanswered: fn(&IncidentRoute) -> u64;
        demand_before: fn(&IncidentRoute) -> Option<f64>;
        peak_demand: fn(&IncidentRoute) -> f64;
    }
    IncidentTenant {
        name: fn(&IncidentTenant) -> &str;
        calls: fn(&IncidentTenant) -> u64;
    }
    RouteSnapshot { failing_for, stuck_for: fn(&RouteSnapshot) -> Option<Duration>; }
    BottleneckSnapshot {
        routes: fn(&BottleneckSnapshot) -> &[std::sync::Arc<str>];
        pool: fn(&BottleneckSnapshot) -> Option<&str>;
        threshold: fn(&BottleneckSnapshot) -> usize;
    }
    GroupSnapshot {
        name: fn(&GroupSnapshot) -> &str;
        mean_service_time: fn(&GroupSnapshot) -> Option<Duration>;
        calls: fn(&GroupSnapshot, Outcome) -> u64;
        rejected: fn(&GroupSnapshot, Reason) -> u64;
    }
    Rejection {
        reason: fn(&Rejection) -> Reason;
        retry_after: fn(&Rejection) -> Duration;
    }
    Class {
        new: fn() -> Class;
        cost: fn(Class, u32) -> Class;
        priority: fn(Class, Priority) -> Class;
        tenant: fn(Class, Tenant) -> Class;
        group: fn(Class, Cow<'static, str>) -> Class;
        deadline: fn(Class, Deadline) -> Class;
    }
    Tenant {
        new: fn(String) -> Tenant;
        new: fn(&'static str) -> Tenant;
        as_str: fn(&Tenant) -> &str;
    }
    Deadline {
        at: fn(Instant) -> Deadline;
        after: fn(Duration) -> Deadline;
    }
    Ticket<u8> {
        state: fn(&Ticket<u8>) -> JobState;
        position: fn(&Ticket<u8>) -> Option<usize>;
        estimated_wait: fn(&Ticket<u8>) -> Option<Duration>;
        cancel: fn(&Ticket<u8>);
    }
    JobState { Waiting, Running, Finished, Cancelled, Panicked: JobState; }
    JobError { Cancelled, Panicked: JobError; }
    ListenerBuilder {
        filter: fn(ListenerBuilder, fn(&CallRecord) -> bool) -> ListenerBuilder;
        replay_from: fn(ListenerBuilder, u64) -> ListenerBuilder;
        replay_all, lossless: fn(ListenerBuilder) -> ListenerBuilder;
        events: fn(ListenerBuilder) -> Result<Events, TooManyListeners>;
        batches: fn(ListenerBuilder, usize) -> Result<Batches, TooManyListeners>;
    }
    Batches {
        acknowledge: fn(&Batches, u64);
        backup: fn(&Batches) -> Backup;
    }
    Backup { take_over: fn(&Backup) -> Batches; }
    Event {
        Call: fn(CallRecord) -> Event;
        Gap: fn(Gap) -> Event;
        Missed: fn(Missed) -> Event;
        position: fn(&Event) -> u64;
    }
    CallRecord {
        position, sequence: fn(&CallRecord) -> u64;
        group: fn(&CallRecord) -> Option<&str>;
        priority: fn(&CallRecord) -> Priority;
        tenant: fn(&CallRecord) -> Option<&Tenant>;
        wait, service_time: fn(&CallRecord) -> Duration;
        outcome: fn(&CallRecord) -> Outcome;
        is_late: fn(&CallRecord) -> bool;
    }
    Gap { sequences: fn(&Gap) -> RangeInclusive<u64>; }
    Missed { records: fn(&Missed) -> u64; }
    ServiceStatistics {
        new: fn(usize, usize) -> ServiceStatistics;
        add: fn(&mut ServiceStatistics, Duration) -> bool;
        mean: fn(&ServiceStatistics) -> Option<Duration>;
    }
    Cache {
        new: fn(usize, Duration, usize) -> Cache;
        with_retention: fn(Cache, bool) -> Cache;
        len: fn(&Cache) -> usize;
        is_empty: fn(&Cache) -> bool;
        bucket_sizes: fn(&Cache) -> Vec<usize>;
        under_pressure: fn(&Cache, Duration) -> bool;
        room: fn(&Cache, Duration) -> usize;
        add: fn(&mut Cache, u64, Duration, u8) -> Result<Option<u8>, AddError<u8>>;
        purge: fn(&mut Cache, Duration) -> Vec<u8>;
        cursor: fn(&mut Cache) -> Cursor;
        cursor_at: fn(&mut Cache, u64) -> Cursor;
        read: for<'a> fn(&'a mut Cache, &Cursor) -> Option<(u64, &'a u8)>;
    }
    Cursor { missed: fn(&Cursor) -> u64; }
    AddError<u8> {
        Pressure, OutOfOrder: fn(u8) -> AddError<u8>;
        into_item: fn(AddError<u8>) -> u8;
    }
    Buffer {
        new: fn(usize) -> Buffer;
        push: fn(&mut Buffer, u64, u8, fn(Delivery<u8>)) -> Result<(), u8>;
        push_filtered: fn(&mut Buffer, u64, fn(Delivery<u8>)) -> bool;
        last_delivered: fn(&Buffer) -> u64;
        len: fn(&Buffer) -> usize;
        is_empty: fn(&Buffer) -> bool;
    }
    Delivery<u8> {
        Event: fn(u64, u8) -> Delivery<u8>;
        Gap: fn(RangeInclusive<u64>) -> Delivery<u8>;
    }
}

implement! {
    [IssConfig, IssLayer, Class, Priority, ServiceStatistics, Cache, Buffer, HeldBody<Body>] (Default);
    [IssConfig, Builder, IssLayer, IssService<Plain>, RespondAsyncLayer, RespondAsyncService<Http>, IssHandle,
     Snapshot, GroupSnapshot, Class, Backup, ServiceStatistics, Buffer, Classifier<u8>, OutcomeRule<u8, u8>,
     Unset] (Clone + Debug + Send + Sync + 'static);
    [ListenerBuilder, Events, Batches, Drain, Ticket<u8>, Cache, Cursor] (Debug + Send + Sync + Unpin + 'static);
    [Event, CallRecord, Gap, Missed, Tenant, Priority, Outcome] (Clone + Debug + Eq + Send + Sync + Serialize + DeserializeOwned);
    [Priority, Outcome, Reason, JobState, JobError] (Copy + Eq + Hash);
    [Priority, Deadline] (Copy + Ord);
    [Tenant] (Ord + Hash + Display + From<String>);
    [Reason] (Display);
    [Delivery<u8>] (Clone + Debug + Eq);
    [IssConfig] (PartialEq + DeserializeOwned);
    [ConfigError, Rejection, JobError, TooManyListeners] (Error + Clone + Eq + Send + Sync + 'static);
    [AddError<u8>] (Error + Eq);
    [u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, (), String, &str, Vec<u8>, &[u8]] (PlainRequest);
    [IssLayer] (Layer<Plain, Service = IssService<Plain>>);
    [RespondAsyncLayer] (Layer<Http, Service = RespondAsyncService<Http>>);
    [IssService<Plain>] (Service<u8, Response = u8, Error = BoxError, Future = ResponseFuture<Plain, u8>> + Load<Metric = f64>);
    [IssService<Plain, WithErrors>] (Service<u8, Response = u8, Error = BoxError>);
    [IssService<Http>, RespondAsyncService<Http>] (Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Load<Metric = f64>);
    [IssService<Http, WithHttpErrors>] (Service<Request<Body>, Response = Response<Body>, Error = BoxError>);
    [IssService<Http, HoldStreams>] (Service<Request<Body>, Response = Response<HeldBody<Body>>, Error = Infallible>);
    [IssService<tonic_health::pb::health_server::HealthServer<()>>] (NamedService);
    [ResponseFuture<Plain, u8>, RespondAsyncFuture<Http, Request<Body>>] (Future + Debug + Send + Unpin);
    [HeldBody<Body>] (http_body::Body + Debug + Send + Unpin);
    [BufferedBody<Body>] (http_body::Body + Debug + Send + Unpin);
    [IssConfig, Snapshot, BottleneckSnapshot, RouteSnapshot, GroupSnapshot, Decision, Evidence] (Serialize);
    [CallInfo, StatusPage, RetryPolicy, BottleneckSnapshot, RouteSnapshot, Decision] (Clone + Debug + Send + Sync + 'static);
    [Learned] (Clone + Debug + Default + PartialEq + Send + Sync + Serialize + serde::de::DeserializeOwned);
    [Fleet] (Debug + Send + 'static);
    [Evidence] (Copy + Eq + Hash + Display);
    [StatusPage] (Service<Request<Body>, Response = Response<String>, Error = Infallible>);
    [IssService<Http, WithBodies>] (Service<Request<Body>, Response = Response<Body>, Error = Infallible>);
    [IssService<reqwest::Client>] (Service<reqwest::Request, Response = reqwest::Response, Error = BoxError>);
    [RetryPolicy] (Default + tower::retry::Policy<u8, u8, BoxError> + tower::retry::Policy<Request<()>, Response<Body>, Infallible>);
    [RetryPolicy] (tower::retry::Policy<reqwest::Request, reqwest::Response, BoxError>);
    [RetryPolicy] (tower::retry::Policy<tonic::Request<u8>, tonic::Response<u8>, tonic::Status>);
    [Carried<Ready<u8>>] (Future<Output = u8> + Debug + Send + Unpin);
    [Drain] (Future<Output = ()>);
    [Ticket<u8>] (Future<Output = Result<u8, JobError>>);
    [Events] (Stream<Item = Event>);
    [Batches] (Stream<Item = Vec<Event>>);
}

const _: fn(Ready<u8>) -> Carried<Ready<u8>> = carry;

#[test]
fn labels_keep_their_spelling() {
    use {Outcome::*, Priority::*, Reason::*};
    let reasons =
        [Backpressure, QueueFull, WaitedTooLong, Reason::Deadline, Ceiling, Pushback, Draining, NoRuntime];
    let expected = "backpressure queue_full waited_too_long deadline ceiling pushback draining no_runtime";
    assert_eq!(reasons.map(Reason::as_str).join(" "), expected);
    assert_eq!(
        [Success, Failure, Overload, Cancelled].map(Outcome::as_str),
        ["success", "failure", "overload", "cancelled"]
    );
    assert_eq!([Low, Normal, High, Critical].map(Priority::as_str), ["low", "normal", "high", "critical"]);
    assert!(LATENCY_BUCKETS.is_sorted());
}
