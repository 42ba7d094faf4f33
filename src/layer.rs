//! The layer, and the rules and opt-ins that can be added to it.

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderName, Request, Response};
use http_body::Body;
use tower_layer::Layer;

use crate::config::IssConfig;
use crate::handle::IssHandle;
use crate::protocol::http::problem_details;
use crate::protocol::{
    Auto, Both, BufferedBody, Buffering, Classifier, Classify, Judge, Options, OutcomeRule, RefusalBuilder,
    Refusing, Unset, WithBodies, WithErrors, WithHttpErrors, Wrapping,
};
use crate::runtime::{LocalArc, Shared};
use crate::service::IssService;
use crate::types::{Class, Outcome, Rejection};

/// Keeps the services that it wraps alive under overload.
///
/// All state is made in [`new`](Self::new). Clones of the layer, and every service made from one,
/// share its routes, thresholds and queue.
///
/// ```
/// use axum::{Router, extract::Request, routing::get};
/// use tower_iss::{Class, IssConfig, IssLayer, Priority};
///
/// let layer = IssLayer::new(IssConfig::default())
///     .exempt(|request: &Request| request.uri().path() == "/ready")
///     .classify(|request: &Request| match request.uri().path() {
///         "/checkout" => Class::new().priority(Priority::High),
///         _ => Class::new(),
///     });
/// let app: Router = Router::new().route("/ready", get(async || "ok")).layer(layer);
/// ```
///
/// The type parameters are the mode, the classifier and the outcome rule. The methods set them,
/// in any order.
#[must_use]
pub struct IssLayer<M = Auto, C = Unset, O = Unset> {
    pub(crate) shared: LocalArc<Shared>,
    pub(crate) options: Option<LocalArc<Options>>,
    pub(crate) classifier: C,
    pub(crate) rule: O,
    mode: PhantomData<fn() -> M>,
}

/// A server's layer with any rules, after [`IssLayer::boxed`]. `B` is the body type.
///
/// ```
/// use axum::{body::Body, extract::Request};
/// use tower_iss::{HttpIssLayer, IssLayer};
///
/// fn shedder() -> HttpIssLayer<Body> {
///     IssLayer::default().exempt(|request: &Request| request.uri() == "/ready").boxed()
/// }
/// let app: axum::Router = axum::Router::new().layer(shedder());
/// ```
pub type HttpIssLayer<B, M = Auto, E = Infallible> =
    IssLayer<M, Classifier<Request<B>>, OutcomeRule<Response<B>, E>>;

impl IssLayer {
    /// A layer with routes, a queue and statistics of its own.
    pub fn new(config: IssConfig) -> Self {
        Self::started_at(config, SystemTime::now())
    }

    /// Like [`new`](Self::new), for a test on a paused clock: the layer takes `date` for the present
    /// time of day. The controller's probes fall on a grid of the wall clock, so with a fixed date a
    /// test gives the same result whenever it is run.
    pub fn started_at(config: IssConfig, date: SystemTime) -> Self {
        Self {
            shared: LocalArc::new(Shared::new(config, date)),
            options: None,
            classifier: Unset,
            rule: Unset,
            mode: PhantomData,
        }
    }
}

impl Default for IssLayer {
    fn default() -> Self {
        Self::new(IssConfig::default())
    }
}

impl<M, C, O> IssLayer<M, C, O> {
    /// Wraps any service at all, and refuses with an error that downcasts to a
    /// [`Rejection`](crate::Rejection). Nothing is read from requests or responses.
    pub fn with_errors(self) -> IssLayer<M::Mode, C, O>
    where
        M: Refusing<WithErrors>,
    {
        self.in_mode()
    }

    /// Wraps an HTTP client, whatever its response body, and refuses with an error that downcasts
    /// to a [`Rejection`](crate::Rejection). Statuses and headers are read, `Retry-After` too.
    pub fn with_http_errors(self) -> IssLayer<M::Mode, C, O>
    where
        M: Refusing<WithHttpErrors>,
    {
        self.in_mode()
    }

    /// Gives each HTTP refusal a body of RFC 9457 problem details. gRPC refusals stay as they are.
    pub fn problem_details(self) -> IssLayer<M::Mode, C, O>
    where
        M: Refusing<WithBodies>,
    {
        self.refuse_with(problem_details)
    }

    /// Lets you build each HTTP refusal. The layer adds its own headers, `Retry-After` among them,
    /// and replaces a status that means success. gRPC refusals stay as they are.
    pub fn refuse_with(
        self,
        build: impl Fn(&Rejection) -> Response<String> + Send + Sync + 'static,
    ) -> IssLayer<M::Mode, C, O>
    where
        M: Refusing<WithBodies>,
    {
        self.with_options(|options| options.refusal = Some(RefusalBuilder(Arc::new(build)))).in_mode()
    }

    /// A handle to watch and control this layer.
    pub fn handle(&self) -> IssHandle {
        IssHandle::new(self.shared.arc().clone())
    }

    /// Holds each slot until the response body ends or is dropped, and reads `grpc-status` from
    /// the trailers. By default a slot is released at the response head.
    pub fn hold_streams(self) -> IssLayer<M::Mode, C, O>
    where
        M: Wrapping,
    {
        self.with_options(|options| options.holds_streams = true).in_mode()
    }

    /// Gives each gRPC answer an ORCA load report, in the trailer that gRPC clients read.
    pub fn load_report_trailers(self) -> IssLayer<M::Mode, C, O>
    where
        M: Wrapping,
    {
        self.with_options(|options| options.reports_in_trailers = true).in_mode()
    }

    /// Gives each request a [`Class`]. What it sets wins over extensions, headers and earlier classifiers.
    pub fn classify<Req: 'static>(
        self,
        classify: impl Fn(&Req) -> Class + Send + Sync + 'static,
    ) -> IssLayer<M, Classifier<Req>, O>
    where
        C: Classify<Req> + Send + Sync + 'static,
    {
        self.with_rules(|earlier| Both(classify, earlier))
    }

    /// Like [`hold_streams`](Self::hold_streams), for the matching requests only. Use it for the
    /// methods that do their work inside their streams.
    pub fn hold_streams_if<Req: 'static>(
        self,
        holds: impl Fn(&Req) -> bool + Send + Sync + 'static,
    ) -> IssLayer<M::Mode, Classifier<Req>, O>
    where
        M: Wrapping,
        C: Classify<Req> + Send + Sync + 'static,
    {
        self.in_mode().classify(move |request| Class { holds_stream: holds(request), ..Class::new() })
    }

    /// Lets HTTP/2 requests with a body type of your own wait, by reading their bodies meanwhile.
    /// `wrap` is that type's constructor. axum's and tonic's bodies need only their features.
    ///
    /// ```
    /// let layer = tower_iss::IssLayer::default().buffer_bodies(tonic::body::Body::new);
    /// ```
    pub fn buffer_bodies<B>(
        self,
        wrap: impl Fn(BufferedBody<B>) -> B + Send + Sync + 'static,
    ) -> IssLayer<M, Classifier<Request<B>>, O>
    where
        B: Body<Data = Bytes, Error: Send> + Default + Send + 'static,
        C: Classify<Request<B>> + Send + Sync + 'static,
    {
        self.with_rules(|earlier| Buffering(wrap, earlier))
    }

    /// Treats gRPC health checks like any other call. By default they are exempt.
    pub fn limit_health_checks(self) -> Self {
        self.with_options(|options| options.limits_health_checks = true)
    }

    /// Lets the matching requests bypass the limit, the statistics and a drain.
    /// gRPC health checks do so by default.
    pub fn exempt<Req: 'static>(
        self,
        is_exempt: impl Fn(&Req) -> bool + Send + Sync + 'static,
    ) -> IssLayer<M, Classifier<Req>, O>
    where
        C: Classify<Req> + Send + Sync + 'static,
    {
        self.classify(move |request| Class { exempt: is_exempt(request), ..Class::new() })
    }

    /// Replaces the rule that says how a call ended. `None` leaves a result to the built-in rule.
    pub fn outcome<Res, E>(
        self,
        rule: impl Fn(&Result<Res, E>) -> Option<Outcome> + Send + Sync + 'static,
    ) -> IssLayer<M, C, OutcomeRule<Res, E>> {
        self.rebuild(|classifier, _| (classifier, OutcomeRule(LocalArc::new(Arc::new(rule)))))
    }

    /// Trusts this header for a call's priority: `low`, `normal`, `high` or `critical`, in any case.
    /// Any other value counts as `normal`.
    pub fn priority_header(self, name: HeaderName) -> Self {
        self.with_options(|options| options.priority = Some(name))
    }

    /// Trusts this header for a call's tenant.
    pub fn tenant_header(self, name: HeaderName) -> Self {
        self.with_options(|options| options.tenant = Some(name))
    }

    /// Trusts this header for a call's [`Deadline`](crate::Deadline), in whole milliseconds from its arrival.
    pub fn deadline_header(self, name: HeaderName) -> Self {
        self.with_options(|options| options.deadline = Some(name))
    }

    /// Groups calls by their gRPC method and, with the `axum-0_8` feature, by axum's `MatchedPath`.
    ///
    /// A gRPC method counts as `other` until its first success, so that clients cannot invent groups.
    pub fn group_by_route(self) -> Self {
        self.with_options(|options| options.routes = true)
    }

    /// Puts a [`CallInfo`](crate::CallInfo) in the extensions of each HTTP request that it lets through.
    pub fn call_info(self) -> Self {
        self.with_options(|options| options.gives_call_info = true)
    }

    /// Adds each call's wait to its response, as `Server-Timing: iss-wait;dur=12.5`.
    pub fn server_timing(self) -> Self {
        self.with_options(|options| options.times_wait = true)
    }

    /// Carries a call's priority, tenant and deadline to the calls that are made while handling it.
    ///
    /// A server's layer keeps them for its handler. A client's layer takes them from there, writes
    /// them into headers, and sends no call whose deadline has passed. It tells the tenant only
    /// where the inner service has one destination, as a tonic channel has.
    pub fn propagate(self) -> Self {
        self.with_options(|options| options.propagates = true)
    }

    /// Like [`propagate`](Self::propagate), but a client writes the headers, the tenant's too, only for
    /// these hosts. A host with no port matches any. Give a reqwest client its `redirect_policy`.
    pub fn propagate_to(self, hosts: impl IntoIterator<Item: Into<String>>) -> Self {
        self.propagate().with_options(|options| {
            options.hosts.get_or_insert_default().extend(hosts.into_iter().map(Into::into))
        })
    }

    /// For the reqwest client that this layer wraps. reqwest follows redirects where no layer can take a
    /// header off, so this returns a redirect from a host named in [`propagate_to`](Self::propagate_to) to any
    /// other as the answer. It follows the rest as reqwest does.
    #[cfg(feature = "reqwest-0_13")]
    pub fn redirect_policy(&self) -> reqwest::redirect::Policy {
        crate::protocol::hops::redirects::policy(Options::or_default(self.options.as_deref()).clone())
    }

    /// Reads each call's priority, tenant and deadline from the headers that
    /// [`propagate`](Self::propagate) writes. Use it only where every caller is your own.
    pub fn trust_callers(self) -> Self {
        self.with_options(|options| options.trusts_callers = true)
    }

    /// Gives the layer one type, whichever rules it has. For HTTP that is [`HttpIssLayer`].
    pub fn boxed<Req: 'static, Res, E>(self) -> IssLayer<M, Classifier<Req>, OutcomeRule<Res, E>>
    where
        C: Classify<Req> + Send + Sync + 'static,
        O: Judge<Res, E> + Send + Sync + 'static,
    {
        let rule = self.rule.clone();
        self.with_rules(|rules| rules).outcome(move |result| rule.judge(result))
    }

    pub(crate) fn in_mode<M2>(self) -> IssLayer<M2, C, O> {
        self.rebuild(|classifier, rule| (classifier, rule))
    }

    fn with_options(mut self, change: impl FnOnce(&mut Options)) -> Self {
        let mut options = self.options.as_deref().cloned().unwrap_or_default();
        change(&mut options);
        self.options = Some(LocalArc::new(Arc::new(options)));
        self
    }

    fn with_rules<Req, R: Classify<Req> + Send + Sync + 'static>(
        self,
        rules: impl FnOnce(C) -> R,
    ) -> IssLayer<M, Classifier<Req>, O> {
        self.rebuild(|earlier, rule| (Classifier(LocalArc::new(Arc::new(rules(earlier)))), rule))
    }

    fn rebuild<M2, C2, O2>(self, change: impl FnOnce(C, O) -> (C2, O2)) -> IssLayer<M2, C2, O2> {
        let (classifier, rule) = change(self.classifier, self.rule);
        IssLayer { shared: self.shared, options: self.options, classifier, rule, mode: PhantomData }
    }
}

impl<S, M, C: Clone, O: Clone> Layer<S> for IssLayer<M, C, O> {
    type Service = IssService<S, M, C, O>;

    fn layer(&self, inner: S) -> Self::Service {
        let Self { shared, options, classifier, rule, .. } = self.clone();
        IssService::new(inner, shared, options, classifier, rule)
    }
}

impl<M, C: Clone, O: Clone> Clone for IssLayer<M, C, O> {
    fn clone(&self) -> Self {
        let Self { shared, options, classifier, rule, mode } = self;
        Self {
            shared: shared.clone(),
            options: options.clone(),
            classifier: classifier.clone(),
            rule: rule.clone(),
            mode: *mode,
        }
    }
}

impl<M, C, O> fmt::Debug for IssLayer<M, C, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IssLayer").field("name", &self.shared.name()).finish_non_exhaustive()
    }
}
