//! Load tests and floods of a real server, bare and guarded. `examples/load_tests/run` starts it.

#[path = "../support/load.rs"]
#[allow(dead_code, reason = "other programs use the rest")]
mod load;
#[path = "../support/pool.rs"]
mod pool;
mod site;

use std::time::Duration;

use futures::future::LocalBoxFuture;
use tokio::time::sleep;
use tokio::{join, try_join};
use tower::BoxError;

use load::{Figures, Sample, Verdict};
use pool::Pool;
use site::{PAGE, PASTE, STALL, Site, Wrk};

/// Whether a check's figures meet its bars.
type Passes = Result<bool, BoxError>;
type Check = fn(&str) -> LocalBoxFuture<'_, Passes>;

const CHECKS: [(&str, Check); 10] = [
    ("wrk-pool", |database| Box::pin(load_test(database, "/query"))),
    ("wrk-compute", |database| Box::pin(load_test(database, "/compute"))),
    ("flood", |database| Box::pin(flood_after_a_load_test(database))),
    ("stall", |database| Box::pin(stall_during_a_load_test(database))),
    ("hang", |database| Box::pin(hung_route(database))),
    ("reports", |database| Box::pin(slow_flood_beside_quick_reads(database))),
    ("cold-start", |database| Box::pin(start_in_a_flood(database))),
    ("passwords", |database| Box::pin(flood_of_wrong_passwords(database))),
    ("pastes", |database| Box::pin(flood_of_slow_pages(database))),
    ("pages", |database| Box::pin(flood_of_random_ids(database))),
];
const RUNS: usize = 5;
/// Of `/query` and `/login`, in calls a second.
const POOL_CAPACITY: f64 = 8.0 / 0.03;
const CALM: &[(f64, f64)] = &[(4.0, 80.0)];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let database = arguments.next().ok_or("run examples/load_tests/run, which starts the database")?;
    let (names, mut missed) = (Vec::from_iter(arguments), Vec::<&&str>::new());
    if let Some(name) = names.iter().find(|name| CHECKS.iter().all(|check| check.0 != *name)) {
        return Err(format!("no check is called {name}; there are {:?}", CHECKS.map(|check| check.0)).into());
    }
    for (name, check) in
        CHECKS.iter().filter(|check| names.is_empty() || names.iter().any(|name| name == check.0))
    {
        println!("{name}");
        missed.extend((!check(&database).await?).then_some(name));
    }
    if missed.is_empty() { Ok(()) } else { Err(format!("these miss their bars: {missed:?}").into()) }
}

fn answered(calls: &[Sample]) -> f64 {
    100.0 * calls.iter().filter(|call| call.verdict == Verdict::Answered).count() as f64 / calls.len() as f64
}

async fn both(database: &str) -> Result<(Site, Site), BoxError> {
    try_join!(Site::start(database, false), Site::start(database, true))
}

async fn after_calm(
    database: &str,
    is_guarded: bool,
    path: &'static str,
    connections: u32,
) -> Result<Wrk, BoxError> {
    let site = Site::start(database, is_guarded).await?;
    site.flood([(path, CALM)], 1).await;
    site.wrk(path, connections, 6).await
}

async fn load_test(database: &str, path: &'static str) -> Passes {
    let mut passes = true;
    for connections in [64, 256, 1_024] {
        // Each run has a bare one beside it, since the machine's speed drifts.
        let run = |is_guarded| after_calm(database, is_guarded, path, connections);
        let (mut shares, mut refused) = (Vec::new(), 0);
        for _ in 0..RUNS {
            let (bare, guarded) = try_join!(run(false), run(true))?;
            shares.push(100.0 * guarded.rate / bare.rate);
            refused += guarded.refused;
        }
        println!("  -c{connections}: {shares:.0?}% of the bare throughput, {refused} refused");
        passes &= refused == 0 && shares.iter().all(|share| *share >= 95.0);
    }
    Ok(passes)
}

async fn flood_after_a_load_test(database: &str) -> Passes {
    let ((bare, used), fresh) = try_join!(both(database), Site::start(database, true))?;
    join!(used.flood([("/query", CALM)], 1), fresh.flood([("/query", CALM)], 1));
    let capacity = try_join!(bare.wrk("/query", 256, 6), used.wrk("/query", 256, 6))?.0.rate;
    let phases = [(20.0, 3.0 * capacity)];
    let flood = async |site: &Site| {
        let [calls] = site.flood([("/query", &phases)], 1).await;
        (
            100.0 * Figures::of(&calls, 0.0..20.0).goodput / capacity,
            Figures::of(&calls, 5.0..20.0).percentile(99),
        )
    };
    let (used, fresh, bare) = join!(flood(&used), flood(&fresh), flood(&bare));
    for (name, (goodput, p99)) in [("bare", bare), ("fresh", fresh), ("after wrk", used)] {
        println!("  {name}: {goodput:.0}% of capacity, p99 after the onset {p99:.0} ms");
    }
    Ok(used.0 >= 90.0 && used.1 <= 1.5 * fresh.1)
}

async fn stall_during_a_load_test(database: &str) -> Passes {
    let ((bare, guarded), pool) = try_join!(both(database), Pool::connect(database, 1))?;
    guarded.flood([("/query", CALM)], 1).await;
    let refused_soon_after = async {
        sleep(Duration::from_secs(4)).await;
        pool.answer(STALL).await;
        sleep(Duration::from_secs(5)).await;
        Ok(guarded.handle.snapshot().rejected_total())
    };
    let (bare, report, soon) =
        try_join!(bare.wrk("/query", 256, 16), guarded.wrk("/query", 256, 16), refused_soon_after)?;
    let later = guarded.handle.snapshot().rejected_total() - soon;
    println!(
        "  bare {:.0}/s; guarded {:.0}/s, {soon} refused within 5 s, and {later} later",
        bare.rate, report.rate
    );
    Ok(later == 0)
}

/// Floods pages that compute threefold, after ten calm seconds. Gives the guarded server's goodput in
/// the flood's first 15 s and in all of it, and the share of another route's calls that it answered.
async fn flood_pages(database: &str, path: &'static str, seconds: f64) -> Result<[f64; 3], BoxError> {
    let (bare, guarded) = both(database).await?;
    let capacity = bare.wrk(path.replace("{}", "1").leak(), 8, 5).await?.rate;
    let (pages, about) = ([(10.0, 0.3 * capacity), (seconds, 3.0 * capacity)], [(10.0 + seconds, 20.0)]);
    // One after the other, since they would share the processor.
    let flood = async |name, site: Site| {
        let [pages, about] = site.flood([(path, &pages), ("/about", &about)], 3).await;
        let goodput = |seconds| 100.0 * Figures::of(&pages, 10.0..10.0 + seconds).goodput / capacity;
        let (onset, whole, others) = (goodput(15.0), goodput(seconds), answered(&about));
        println!(
            "  {name}: {whole:.0}% of capacity, {onset:.0}% in the first 15 s; {others:.1}% of another route's calls answered"
        );
        [onset, whole, others]
    };
    Ok((flood("guarded", guarded).await, flood("bare", bare).await).0)
}

async fn flood_of_random_ids(database: &str) -> Passes {
    let [onset, whole, others] = flood_pages(database, PAGE, 30.0).await?;
    Ok(onset >= 70.0 && whole >= 80.0 && others == 100.0)
}

async fn flood_of_slow_pages(database: &str) -> Passes {
    let [onset, _, others] = flood_pages(database, PASTE, 15.0).await?;
    Ok(onset >= 70.0 && others == 100.0)
}

async fn start_in_a_flood(database: &str) -> Passes {
    let (bare, guarded) = both(database).await?;
    // About 300 calls come in the first hundredth of a second.
    let queries = [(0.01, 30_000.0), (20.0, 3.0 * POOL_CAPACITY)];
    let flood = async |site: &Site| site.flood([("/query", &queries), ("/read", &[(20.0, 30.0)])], 30).await;
    let ([_, bare], [queries, mut reads]) = join!(flood(&bare), flood(&guarded));
    let refusals = queries.iter().filter(|call| call.verdict == Verdict::Shed);
    let sheds_at = refusals.map(|call| call.at + call.latency.as_secs_f64()).fold(f64::INFINITY, f64::min);
    reads.retain(|read| read.at >= sheds_at);
    let (bare, guarded) = (answered(&bare), answered(&reads));
    println!(
        "  sheds after {sheds_at:.1} s; reads answered: bare {bare:.1}%, guarded {guarded:.1}% from then on"
    );
    Ok(sheds_at <= 5.0 && guarded >= 95.0)
}

async fn flood_of_wrong_passwords(database: &str) -> Passes {
    let (bare, guarded) = both(database).await?;
    let logins = [(5.0, 5.0), (20.0, 3.0 * POOL_CAPACITY)];
    let flood = async |site: &Site| {
        let [logins, mut reads] = site.flood([("/login", &logins), ("/read", &[(25.0, 50.0)])], 3).await;
        reads.retain(|read| read.at >= 5.0);
        (Figures::of(&logins, 5.0..25.0), answered(&reads))
    };
    let (bare, guarded) = join!(flood(&bare), flood(&guarded));
    for (name, (logins, reads)) in [("bare", &bare), ("guarded", &guarded)] {
        let goodput = 100.0 * logins.goodput / POOL_CAPACITY;
        println!(
            "  {name}: {goodput:.0}% of capacity, {} shed; {reads:.1}% of the reads answered",
            logins.shed
        );
    }
    Ok(guarded.0.shed > 0 && guarded.1 >= 90.0)
}

async fn hung_route(database: &str) -> Passes {
    let site = Site::start(database, true).await?;
    let (hang, query) = ([(75.0, 100.0)], [(75.0, 100.0)]);
    let watch = async {
        sleep(Duration::from_secs(74)).await;
        site.handle.snapshot()
    };
    let (now, [_, query]) = join!(watch, site.flood([("/hang", &hang), ("/query", &query)], 76));
    let (others, p99) = (answered(&query), Figures::of(&query, 0.0..75.0).percentile(99));
    let (waiting, running) = (now.waiting(), now.in_flight());
    println!(
        "  {waiting} wait and {running} run; {others:.1}% of another route's calls answered, p99 {p99:.0} ms"
    );
    Ok(others == 100.0 && p99 < 100.0 && (1..=1_000).contains(&waiting))
}

async fn slow_flood_beside_quick_reads(database: &str) -> Passes {
    let (bare, guarded) = both(database).await?;
    let reads = async |site: &Site| {
        let [reads, _] =
            site.flood([("/read", &[(40.0, 200.0)]), ("/report", &[(10.0, 3.0), (30.0, 80.0)])], 3).await;
        answered(&Vec::from_iter(reads.into_iter().filter(|read| read.at >= 10.0)))
    };
    let (bare, guarded) = join!(reads(&bare), reads(&guarded));
    println!("  reads answered during the flood: bare {bare:.1}%, guarded {guarded:.1}%");
    Ok(guarded >= 95.0)
}
