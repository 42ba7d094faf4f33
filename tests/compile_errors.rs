//! Common mistakes give messages that name the cause and the cure.

use std::process::Command;

/// The test compiles its own file again with these in it, so that no dependency is built twice.
#[cfg(mistakes)]
mod mistakes {
    use tower::{BoxError, Layer, Service};
    use tower_http::trace::TraceLayer;
    use tower_iss::IssLayer;

    fn not_clone<S: Service<u8, Error = BoxError>>(inner: S) -> impl Service<u8> {
        IssLayer::default().layer(inner)
    }

    fn trace_inside() -> axum::Router {
        axum::Router::new().layer((IssLayer::default(), TraceLayer::new_for_http()))
    }

    fn wrong_body() -> axum::Router {
        axum::Router::new().layer(IssLayer::default().exempt(|_: &http::Request<String>| true))
    }
}

/// The cause that opens each error, and its cures.
const MESSAGES: [(&str, &[&str]); 3] = [
    (
        "tower-iss needs the service `S` to be `Clone`",
        &[
            "a call that has to wait takes a clone of the service with it",
            "derive `Clone` for it, or put `tower::buffer::BufferLayer` between `IssLayer` and the service",
        ],
    ),
    (
        "tower-iss cannot make a refusal for a `",
        &[
            "put a layer that wraps the body, such as `TraceLayer`, outside `IssLayer`",
            "around an HTTP client, call `.with_http_errors()` on the layer",
            "write `impl tower_iss::PlainRequest for YourType {}`, or call `.with_errors()` on the layer",
        ],
    ),
    (
        "the layer's rules are a `Classifier<",
        &[
            "give the closures of `classify`, `exempt` and `hold_streams_if` the parameter type `&",
            "under axum that is `&axum::extract::Request`",
        ],
    ),
];

#[test]
fn messages_name_the_cause_and_the_cure() {
    let output = Command::new(env!("CARGO"))
        .args(["rustc", "--quiet", "--color=never", "--test", "compile_errors", "--", "--cfg", "mistakes"])
        .output()
        .unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    let errors = Vec::from_iter(report.split("error[").skip(1));
    assert_eq!(errors.len(), MESSAGES.len(), "{report}");
    for (cause, cures) in MESSAGES {
        let error =
            errors.iter().find(|error| error.starts_with(&format!("E0277]: {cause}"))).expect(&report);
        assert_eq!(cures.iter().find(|cure| !error.contains(**cure)), None, "{error}");
    }
}
