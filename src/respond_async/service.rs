//! Telling ordinary requests from those that become jobs, and those that ask about one.

use std::borrow::Cow;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, UPGRADE, VARY};
use http::{HeaderValue, Method, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::load::Load;
use tower_service::Service;

use super::job;
use super::limits::Limits;
use super::replies::{self, Id, Reply};
use super::store::Store;
use crate::future::ResponseFuture;
use crate::jobs::JobOptions;
use crate::protocol::headers::{preference, prefers_async};
use crate::protocol::http::dress;
use crate::protocol::{Auto, Classify, Exchange, Facts, Judge, RefusalBuilder, Unset};
use crate::runtime::{carry, would_defer};
use crate::service::IssService;
use crate::types::{CallContext, Tenant};

/// A longer `wait` is cut to this, since proxies give up on a silent request.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A service behind a [`RespondAsyncLayer`](super::RespondAsyncLayer).
#[derive(Clone)]
pub struct RespondAsyncService<S, C = Unset, O = Unset> {
    pub(super) service: IssService<S, Auto, C, O>,
    pub(super) store: Arc<Store>,
    pub(super) limits: Arc<Limits>,
}

impl<S, C, O> RespondAsyncService<S, C, O> {
    fn serve_ticket(&self, method: &Method, id: &str, tenant: Option<&Tenant>) -> Reply {
        let id = Id::from_str_radix(id, 16).ok();
        if let Some(id) = id.filter(|_| method == Method::GET) {
            self.store.note_fetch(id, tenant);
        }
        let reply = match *method {
            Method::GET | Method::HEAD => id.and_then(|id| self.store.look_up(id, tenant, &self.limits)),
            Method::DELETE => id.filter(|id| self.store.delete(*id, tenant)).map(|_| replies::deleted()),
            _ => Some(replies::wrong_method()),
        };
        let mut reply = reply.unwrap_or_else(replies::not_found);
        if method == Method::HEAD {
            let length = std::mem::take(reply.body_mut()).len();
            drop(reply.headers_mut().try_insert(CONTENT_LENGTH, length.into()));
        }
        reply
    }
}

impl<S, C, O, ReqBody, ResBody> Service<Request<ReqBody>> for RespondAsyncService<S, C, O>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>, Future: Send> + Clone + Send + 'static,
    ReqBody: Body + From<Bytes> + Send + 'static,
    ResBody: Body + From<Bytes> + Default + Send + 'static,
    C: Classify<Request<ReqBody>>,
    O: Judge<Response<ResBody>, S::Error>,
{
    type Response = Response<ResBody>;
    type Error = S::Error;
    type Future = RespondAsyncFuture<S, Request<ReqBody>, O>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<ReqBody>) -> Self::Future {
        let refusal = self.service.options.as_ref().and_then(|options| options.refusal.clone());
        let ticket_id = request.uri().path().strip_prefix(&self.limits.prefix);
        if ticket_id.is_none() && !request.headers().get_all("prefer").iter().any(prefers_async) {
            let future = self.service.call(request);
            return RespondAsyncFuture {
                exchange: future.exchange(),
                kind: Kind::Direct { future },
                refusal,
            };
        }
        let mut facts = Facts::default();
        let context = self.service.read(&request, &mut facts);
        let (shared, headers, exchange) = (&self.service.shared, request.headers(), facts.exchange);
        let future = |kind| RespondAsyncFuture { kind, exchange, refusal };
        if let Some(id) = ticket_id {
            return future(Kind::own(std::future::ready(self.serve_ticket(
                request.method(),
                id,
                facts.tenant.as_deref(),
            ))));
        }
        let may_be_job = !(facts.exempt || exchange.grpc || exchange.head || headers.contains_key(UPGRADE))
            && request.method() != Method::CONNECT
            && shared.parent(exchange.side()).is_none();
        let deferred = may_be_job.then(|| would_defer(shared, &facts.call_request())).flatten();
        if deferred.is_none() {
            let mut permit = None;
            let no_slot = self.service.ask(&request, &facts, &mut permit).err();
            drop(facts);
            let stage = self.service.hold_back(request, no_slot, exchange);
            let direct = ResponseFuture::new(stage, permit, exchange, context, self.service.rule.clone());
            return future(Kind::Direct { future: direct });
        }
        let wait = headers.get_all("prefer").iter().find_map(|value| preference(value, "wait"));
        let terms = (
            JobOptions {
                priority: facts.priority(),
                request: deferred,
                store_is_full: Some(self.store.full_flag()),
            },
            Duration::from_secs(wait.flatten().unwrap_or(0)).min(LONGEST_WAIT),
        );
        let Some(claim) = self.store.claim(&self.limits, facts.tenant.map(Cow::into_owned)) else {
            let (head, body) = request.into_parts();
            return future(Kind::own(job::turn_down(&head, Box::pin(body), job::no_room(shared))));
        };
        // The job outlives its request, and so the request's deadline.
        let context =
            context.map(|context| CallContext::new(context.priority, context.tenant.clone(), None, None));
        let _entered =
            context.and_then(|context| self.service.brief(&mut request, &None, exchange, &context));
        future(Kind::own(carry(job::accept(
            self.service.inner.clone(),
            request,
            terms,
            claim,
            self.store.clone(),
        ))))
    }
}

/// The same load as that of an [`IssService`].
impl<S, C, O> Load for RespondAsyncService<S, C, O> {
    type Metric = f64;

    fn load(&self) -> f64 {
        self.service.load()
    }
}

impl<S: fmt::Debug, C, O> fmt::Debug for RespondAsyncService<S, C, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RespondAsyncService").field("service", &self.service).finish_non_exhaustive()
    }
}

pin_project! {
    /// The future of a [`RespondAsyncService`].
    #[must_use = "futures do nothing unless polled"]
    pub struct RespondAsyncFuture<S, Req, O = Unset>
    where
        S: Service<Req>,
    {
        #[pin]
        kind: Kind<S, Req, O>,
        exchange: Exchange,
        refusal: Option<RefusalBuilder>,
    }
}

pin_project! {
    #[project = KindProjection]
    enum Kind<S, Req, O>
    where
        S: Service<Req>,
    {
        Direct { #[pin] future: ResponseFuture<S, Req, Auto, O> },
        Own { reply: Pin<Box<dyn Future<Output = Reply> + Send>> },
    }
}

impl<S: Service<Req>, Req, O> Kind<S, Req, O> {
    fn own(reply: impl Future<Output = Reply> + Send + 'static) -> Self {
        Self::Own { reply: Box::pin(reply) }
    }
}

impl<S, O, ReqBody: 'static, ResBody> Future for RespondAsyncFuture<S, Request<ReqBody>, O>
where
    S: Service<Request<ReqBody>, Response = Response<ResBody>>,
    ResBody: From<Bytes> + Default + 'static,
    O: Judge<Response<ResBody>, S::Error>,
{
    type Output = Result<Response<ResBody>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = match this.kind.project() {
            KindProjection::Direct { future } => ready!(future.poll(cx))?,
            KindProjection::Own { reply } => ready!(reply.as_mut().poll(cx)).map(ResBody::from),
        };
        if let Some(builder) = this.refusal {
            dress(&mut response, builder, *this.exchange, |text| Bytes::from(text).into());
        }
        // Another `Prefer` could have brought another answer, which caches must know.
        if !this.exchange.grpc {
            drop(response.headers_mut().try_append(VARY, HeaderValue::from_static("Prefer")));
        }
        Poll::Ready(Ok(response))
    }
}

impl<S: Service<Req>, Req, O> fmt::Debug for RespondAsyncFuture<S, Req, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RespondAsyncFuture").finish_non_exhaustive()
    }
}
