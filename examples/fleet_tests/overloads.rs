//! What callers get from a fleet while its replicas, its traffic and its store change.

use futures::future::try_join_all;
use tokio::try_join;
use tower::BoxError;

use crate::cluster::{Cluster, log, status_page};
use crate::store::{PASSWORD, Store};
use crate::traffic::{Stream, Traffic, lost};
use crate::{Options, Passes, setting};

const POOL: &str = "routes = [{ match = '/*', pool = 'db' }]\npools.db.fleet_size = 24";
const POOL_SIZE: i64 = 24;
/// The seconds that a fleet has to settle after a change.
const SETTLING: f64 = 5.0;

fn returns(end: f64) -> Stream {
    Stream { path: "/returns", ..Stream::orders(0.1, 0.0..end) }
}

/// Six replicas with no stated size, of which one is killed and started again every 5 s.
pub(crate) async fn restarts_in_a_flood(options: Options) -> Passes {
    let store = Store::start().await?;
    let cluster = Cluster::start(options, &store, 6, 1, "").await?;
    let (traffic, flood, restarts) = (Traffic::new()?, 15.0, options.length(4, 9));
    let measured = flood + 5.0..flood + 5.0 * (restarts + 1) as f64;
    let restart = async {
        for turn in 0..restarts {
            traffic.until(measured.start + 5.0 * turn as f64).await;
            cluster.stop_replica(turn % 6, "KILL").await?;
            cluster.start_replica(turn % 6)?;
        }
        Ok(())
    };
    let (small, usual, more, ()) = try_join!(
        traffic.send(returns(measured.end)),
        traffic.send(Stream::orders(0.5, 0.0..measured.end)),
        traffic.send(Stream::orders(1.4, flood..measured.end)),
        restart,
    )?;
    let (goodput, (lost, due)) =
        (traffic.goodput(&[&small, &usual, &more], &measured), lost(&small, &measured));
    let answered = 100.0 - 100.0 * lost as f64 / due as f64;
    println!("  {goodput:.1}% goodput, and {answered:.1}% of a small route's calls");
    Ok(goodput >= 90.0 && answered >= 95.0)
}

pub(crate) async fn one_pool_among_changing_replicas(options: Options) -> Passes {
    let store = Store::start().await?;
    let cluster = Cluster::start(options, &store, 2, 1, POOL).await?;
    let stages = [
        ("a flood on 2", 2),
        ("8 replicas", 8),
        ("3 replicas", 3),
        ("one gets 80%", 3),
        ("one is killed", 2),
    ];
    let (traffic, length) = (Traffic::new()?, SETTLING + options.length(3.0, 7.0));
    let [flood, more, fewer, skew, kill, end] = std::array::from_fn(|stage| 3.0 + length * stage as f64);
    let changes = async {
        traffic.until(more).await;
        (2..8).try_for_each(|number| cluster.start_replica(number))?;
        traffic.until(fewer).await;
        try_join_all((3..8).map(|number| cluster.stop_replica(number, "TERM"))).await?;
        traffic.until(kill).await;
        cluster.stop_replica(2, "KILL").await
    };
    let (usual, spread, aimed, ()) = try_join!(
        traffic.send(Stream::orders(0.6, 0.0..end)),
        traffic.send(Stream::orders(1.4, flood..skew)),
        traffic.send(Stream { replica: Some(0), ..Stream::orders(1.4, skew..end) }),
        changes,
    )?;
    let mut passes = true;
    for ((name, replicas), start) in stages.into_iter().zip([flood, more, fewer, skew, kill]) {
        let settled = start + SETTLING..start + length;
        let goodput = traffic.goodput(&[&usual, &spread, &aimed], &settled);
        let running = traffic.most_running(None, &settled).await?;
        println!("  {name}: at most {running} ran, with {goodput:.1}% goodput");
        passes &= running.calls <= POOL_SIZE + replicas && goodput >= 90.0;
    }
    let goodput = traffic.goodput(&[&usual, &spread, &aimed], &(flood..end));
    println!("  with the changes themselves, {goodput:.1}% goodput");
    Ok(passes && goodput >= 90.0)
}

pub(crate) async fn flood_of_one_tenant(options: Options) -> Passes {
    let store = Store::start().await?;
    let _cluster = Cluster::start(options, &store, 6, 1, "tenants.fleet_max_in_flight = 12").await?;
    let (traffic, all) = (Traffic::new()?, 0.0..options.length(15.0, 30.0));
    let others =
        (2..6).map(|customer| traffic.send(Stream { customer, ..Stream::orders(0.05, all.clone()) }));
    let (flood, others) = try_join!(traffic.send(Stream::orders(2.0, 5.0..all.end)), try_join_all(others))?;
    let others = Vec::from_iter(others.into_iter().flatten());
    let (running, (lost, due)) = (traffic.most_running(Some(1), &all).await?, lost(&others, &all));
    let goodput = traffic.goodput(&[&flood, &others], &(5.0..all.end));
    println!("  it ran at most {running}, the others lost {lost} of {due}, and goodput was {goodput:.1}%");
    Ok(running.calls <= 18 && lost == 0)
}

/// In calm traffic the store is killed, and comes back empty. In a flood it hangs, and then goes on.
pub(crate) async fn store_stops(options: Options) -> Passes {
    let mut store = Store::start().await?;
    let _cluster = Cluster::start(options, &store, 6, 1, POOL).await?;
    let (traffic, away) = (Traffic::new()?, options.length(5.0, 30.0));
    let (flood, end) = (away + 11.0, 2.0 * away + 26.0);
    let says_so =
        async || Ok::<_, BoxError>(options.has_store && status_page(0, "").await?.contains("store is away"));
    let outages = async {
        traffic.until(3.0).await;
        store.process.stop("KILL").await?;
        traffic.until(3.0 + away).await;
        let while_killed = says_so().await?;
        store = Store::start().await?;
        traffic.until(flood + SETTLING).await;
        let between = says_so().await?;
        store.process.signal("STOP")?;
        traffic.until(flood + SETTLING + away).await;
        let while_hung = says_so().await?;
        store.process.signal("CONT")?;
        traffic.until(end).await;
        Ok([while_killed, between, while_hung, says_so().await?])
    };
    let (small, usual, more, said) = try_join!(
        traffic.send(returns(end)),
        traffic.send(Stream::orders(0.5, 0.0..end)),
        traffic.send(Stream::orders(1.4, flood..end)),
        outages,
    )?;
    // The flood would meet the calls of the last second.
    let (calm, flooded) = (0.0..flood - 1.0, flood + SETTLING..end);
    let (in_calm, of_small) = (lost(&small, &calm).0 + lost(&usual, &calm).0, lost(&small, &flooded).0);
    let (goodput, running) =
        (traffic.goodput(&[&small, &usual, &more], &flooded), traffic.most_running(None, &flooded).await?);
    let log = log(0)?;
    let logged = ["store is away", "has rejoined"].map(|words| log.matches(words).count());
    println!("  in calm {in_calm} calls were lost");
    println!(
        "  in the flood at most {running} ran, with {goodput:.1}% goodput, and a small route lost {of_small}"
    );
    println!("  the page told of it {said:?}, and the log of going and coming {logged:?} times");
    let is_told = said == [true, false, true, false] && logged == [2, 2];
    let is_secret = !log.contains(PASSWORD) && !log.contains(&format!(":{}", setting("STORE_PORT")?));
    Ok(in_calm + of_small == 0 && goodput >= 95.0 && running.calls <= POOL_SIZE + 6 && is_told && is_secret)
}

/// Each replica is stopped and started in turn, and HAProxy retries nothing.
pub(crate) async fn rolling_restart(options: Options) -> Passes {
    let store = Store::start().await?;
    let cluster = Cluster::start(options, &store, 3, 0, POOL).await?;
    let (traffic, replicas) = (Traffic::new()?, options.length(1, 3));
    let all = 0.0..2.0 + 9.0 * replicas as f64;
    let rollout = async {
        for number in 0..replicas {
            traffic.until(2.0 + 9.0 * number as f64).await;
            cluster.stop_replica(number, "TERM").await?;
            cluster.start_replica(number)?;
        }
        Ok(())
    };
    let (calls, ()) = try_join!(traffic.send(Stream::orders(0.6, all.clone())), rollout)?;
    let (lost, due) = lost(&calls, &all);
    println!("  {lost} of {due} calls were lost");
    Ok(lost == 0)
}
