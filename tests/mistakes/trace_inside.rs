use tower_http::trace::TraceLayer;

fn main() {
    let layers = (tower_iss::IssLayer::default(), TraceLayer::new_for_http());
    let _ = axum::Router::<()>::new().layer(layers);
}
