fn main() {
    let layer = tower_iss::IssLayer::default().exempt(|_: &http::Request<String>| true);
    let _ = axum::Router::<()>::new().layer(layer);
}
