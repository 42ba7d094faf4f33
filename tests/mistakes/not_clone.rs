use tower::{Layer, Service};

fn guard<S: Service<u8, Error = tower::BoxError>>(inner: S) -> impl Service<u8> {
    tower_iss::IssLayer::default().layer(inner)
}

fn main() {}
