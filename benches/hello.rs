//! The throughput of a hello-world axum server, bare and guarded: `cargo bench --bench hello`. It needs `wrk`.

#[allow(dead_code, reason = "other programs use the rest")]
#[path = "../examples/support/load.rs"]
mod load;

use std::process::Command;

use axum::Router;
use axum::routing::get;
use load::Server;
use tower::BoxError;
use tower_iss::IssLayer;

const ROUNDS: usize = 9;

fn main() -> Result<(), BoxError> {
    let app = Router::new().route("/users/{id}", get(async || "hello"));
    let (bare, guarded) = (Server::start(app.clone(), 1)?, Server::start(app.layer(IssLayer::default()), 1)?);
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push((calls_a_second(&bare)?, calls_a_second(&guarded)?));
    }
    rounds.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    for (name, (bare, guarded)) in
        [("worst", rounds[0]), ("median", rounds[ROUNDS / 2]), ("best", rounds[ROUNDS - 1])]
    {
        println!("{name} round: bare {bare:.0}/s, guarded {guarded:.0}/s, {:.2}x", guarded / bare);
    }
    Ok(())
}

fn calls_a_second(server: &Server) -> Result<f64, BoxError> {
    let url = format!("http://{}/users/7", server.address);
    let output = Command::new("wrk").args(["-t1", "-c64", "-d2s", &url]).output();
    let report = String::from_utf8(output.map_err(|error| format!("cannot run wrk: {error}"))?.stdout)?;
    let rate = report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .filter(|_| !report.contains("Non-2xx"));
    Ok(rate.ok_or_else(|| format!("some calls failed:\n{report}"))?.trim().parse()?)
}
