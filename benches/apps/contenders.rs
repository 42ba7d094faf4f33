//! Ways to guard a whole application. Only those marked "told" know its routes or resources.

use std::sync::Arc;

use tower::{BoxError, Layer, ServiceExt, service_fn, util::BoxCloneService};
use tower::{limit::ConcurrencyLimit, load_shed::LoadShed};
use tower_iss::{IssConfig, IssLayer, Priority};

use crate::app::{App, Call};
use crate::{tracer::Tracer, trial::Handled, world::World};

pub(crate) type Request = http::Request<String>;
type Response = http::Response<String>;
pub(crate) type Service = BoxCloneService<Request, Response, BoxError>;
pub(crate) type Build = fn(&World, &App) -> Service;

pub(crate) const NONE: Build = |world, app| handlers(resources(world, app), world);

pub(crate) const ALL: &[(&str, Build)] = &[
    ("none", NONE),
    ("acc-aimd", |world, app| {
        let limit =
            tower_acc::ConcurrencyLimitLayer::new(tower_acc::Aimd::builder().max_limit(10_000).build());
        boxed(LoadShed::new(limit.layer(handlers(resources(world, app), world))))
    }),
    ("acc-gradient2", |world, app| {
        let algorithm = tower_acc::Gradient2::builder().max_limit(10_000).build();
        let limit = tower_acc::ConcurrencyLimitLayer::new(algorithm);
        boxed(LoadShed::new(limit.layer(handlers(resources(world, app), world))))
    }),
    // An expert's bulkheads: around each resource, a limit of twice what it can do in the first phase.
    ("told-fixed", |world, app| {
        let workers = app.phases[0]
            .resources
            .values()
            .map(|resource| resource.workers.div_ceil(app.replicas.unwrap_or(1)));
        let limit = |(service, workers)| boxed(LoadShed::new(ConcurrencyLimit::new(service, 2 * workers)));
        handlers(resources(world, app).into_iter().zip(workers).map(limit).collect(), world)
    }),
    ("told-resources", |world, app| handlers(resources(world, app).into_iter().map(iss).collect(), world)),
    ("told-routes", |world, app| {
        let inner = handlers(resources(world, app), world);
        let routes: Vec<_> = app.phases[0].routes.iter().map(|_| iss(inner.clone())).collect();
        boxed(service_fn(move |request: Request| routes[call_of(&request).route].clone().oneshot(request)))
    }),
    ("iss", |world, app| iss(handlers(resources(world, app), world))),
];

/// The default layer, behind an authentication layer that sets priorities.
fn iss(inner: Service) -> Service {
    let layer = IssLayer::new(IssConfig::default());
    let tracer = std::env::var_os("TRACE").map(|_| Tracer::new(layer.handle()));
    boxed(layer.layer(inner).map_request(move |mut request: Request| {
        if let Some(tracer) = &tracer {
            tracer.tick();
        }
        if call_of(&request).urgent {
            request.extensions_mut().insert(Priority::High);
        }
        request
    }))
}

/// A service for each resource, which does a call's step on it.
fn resources(world: &World, app: &App) -> Vec<Service> {
    let resource = |index| {
        let world = world.clone();
        boxed(service_fn(move |request: Request| {
            let (world, call) = (world.clone(), call_of(&request));
            async move {
                world.work(*call.steps.iter().find(|step| step.resource == index).unwrap()).await;
                Ok::<_, BoxError>(Response::default())
            }
        }))
    };
    (0..app.phases[0].resources.len()).map(resource).collect()
}

/// The application's router. A refusal by a resource is passed on.
fn handlers(resources: Vec<Service>, world: &World) -> Service {
    let world = world.clone();
    boxed(service_fn(move |request: Request| {
        let (world, call) = (world.clone(), call_of(&request));
        let steps: Vec<_> = call.steps.iter().map(|step| resources[step.resource].clone()).collect();
        async move {
            for resource in steps {
                let response = resource
                    .oneshot(http::Request::builder().extension(call.clone()).body(String::new())?)
                    .await?;
                if !response.status().is_success() {
                    return Ok::<_, BoxError>(response);
                }
            }
            world.sleep(call.delay).await;
            Ok(http::Response::builder().status(call.status).extension(Handled).body(String::new())?)
        }
    }))
}

pub(crate) fn call_of(request: &Request) -> Arc<Call> {
    request.extensions().get::<Arc<Call>>().expect("the request lost its call").clone()
}

fn boxed<S>(service: S) -> Service
where
    S: tower::Service<Request, Response = Response, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
{
    BoxCloneService::new(service.map_err(Into::into))
}
