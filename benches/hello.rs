//! The instructions that a hello-world axum server spends on a request, bare and guarded:
//! `cargo bench --bench hello`. It needs Linux and `valgrind`, and leaves the profiles in `target/tmp`.
//!
//! The server is this program again, under callgrind, which counts neither the kernel nor the client.

#[allow(dead_code, reason = "other programs use the rest")]
#[path = "support/clock.rs"]
mod clock;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use axum::extract::Request;
use axum::routing::get;
use axum::{Router, ServiceExt};
use tower::layer::util::Identity;
use tower::{BoxError, ServiceBuilder};
use tower_iss::IssLayer;

const CONNECTIONS: usize = 32;
/// The count of the shorter run is taken off that of the longer, and with it the start, the end, and the
/// time in which the layer learns the route's rate.
const ROUNDS: [usize; 2] = [1_200, 1_800];
const REQUEST: &[u8] = b"GET /users/7 HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n";

fn main() -> Result<(), BoxError> {
    if let [_, command, layer, rate] = &Vec::from_iter(std::env::args())[..]
        && command == "serve"
    {
        return serve(layer, rate.parse()?);
    }
    println!("| Requests a second | Bare | With a layer that does nothing | Guarded | Bare over guarded |");
    println!("|---|---|---|---|---|");
    for rate in [100_000, 1_000, 100] {
        let each = |layer| -> Result<f64, BoxError> {
            let (shorter, longer) = (count(layer, rate, ROUNDS[0])?, count(layer, rate, ROUNDS[1])?);
            Ok((longer - shorter) / (CONNECTIONS * (ROUNDS[1] - ROUNDS[0])) as f64)
        };
        let (bare, empty, guarded) = (each("none")?, each("identity")?, each("iss")?);
        println!("| {rate} | {bare:.0} | {empty:.0} | {guarded:.0} | {:.1}% |", 100.0 * bare / guarded);
    }
    Ok(())
}

/// Serves until its input ends. callgrind slows it down many times, so its clock goes by `rate` instead.
#[tokio::main(flavor = "current_thread")]
async fn serve(layer: &str, rate: f64) -> Result<(), BoxError> {
    clock::set(0.0);
    let hello = async || {
        clock::set(clock::now() + 1e-6);
        "hello"
    };
    let app = Router::new().route("/users/{id}", get(hello));
    let app = match layer {
        "iss" => app.layer(IssLayer::default()),
        "identity" => app.layer(Identity::new()),
        _ => app,
    };
    let tick = move |request: Request| {
        clock::set(clock::now() + 1.0 / rate - 1e-6);
        request
    };
    let app = ServiceBuilder::new().map_request(tick).service(app.with_state(()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app.into_make_service()).into_future());
    tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin())).await??;
    Ok(())
}

/// A server's instructions for so many rounds of a request on each connection.
fn count(layer: &str, rate: u32, rounds: usize) -> Result<f64, BoxError> {
    let profile = format!("{}/hello-{layer}-{rate}-{rounds}.callgrind", env!("CARGO_TARGET_TMPDIR"));
    let mut server = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", &format!("--callgrind-out-file={profile}")])
        .arg(std::env::current_exe()?)
        .args(["serve", layer, &rate.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot run valgrind: {error}"))?;
    let output = BufReader::new(server.stdout.take().ok_or("the server has no output")?);
    let address = output.lines().next().ok_or("the server did not start")??;
    let mut sockets = Result::<Vec<_>, _>::from_iter((0..CONNECTIONS).map(|_| TcpStream::connect(&address)))?;
    for _ in 0..rounds {
        sockets.iter_mut().try_for_each(|socket| socket.write_all(REQUEST))?;
        for socket in &mut sockets {
            let mut answer = [0; 512];
            let len = socket.read(&mut answer)?;
            if !answer[..len].ends_with(b"hello") {
                return Err(format!("a call failed: {}", String::from_utf8_lossy(&answer[..len])).into());
            }
        }
    }
    server.wait()?;
    let profile = std::fs::read_to_string(profile)?;
    Ok(profile.lines().find_map(|line| line.strip_prefix("summary: ")).ok_or("no count")?.parse()?)
}
