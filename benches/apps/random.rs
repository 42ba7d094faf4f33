//! Five families of applications drawn at random. They are TOML, so any can be kept as a case.

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

use crate::base::{Base, between};

pub(crate) type Family = fn(u64) -> String;

pub(crate) const FAMILIES: [(&str, Family); 5] =
    [("", incident), ("copes:", copes), ("storms:", storm), ("blind:", blind), ("slows:", slows)];

/// Twenty calm seconds, one incident for forty, and twelve more calm ones.
fn incident(seed: u64) -> String {
    const KINDS: [&str; 10] = [
        "quiet",
        "growth",
        "new-mix",
        "slower",
        "flood",
        "surge",
        "shrinks",
        "hangs",
        "odd-calls",
        "two-at-once",
    ];
    let (kind, rng) = (KINDS[seed as usize % KINDS.len()], &mut SmallRng::seed_from_u64(seed));
    let base = Base::draw(rng);
    let (overload, other) = (base.overload, base.other);
    let hangs = (format!("r{other}.workers = 0"), format!("r{other}.workers = {}", base.workers[other]));
    let (change, undo) = match kind {
        "quiet" => (surge(1.0), surge(1.0)),
        "growth" => (surge(0.7 / base.highest_load()), surge(1.0)),
        "new-mix" => (base.flood(0.7), base.flood(0.0)),
        "slower" => (
            format!("r{other}.delay_ms = {:.0}", between(rng, 50.0, 1500.0)),
            format!("r{other}.delay_ms = 0"),
        ),
        "flood" => (base.flood(overload), base.flood(0.0)),
        "surge" => (surge(overload / base.load(0)), surge(1.0)),
        "shrinks" => (slowdown("r0", (overload / base.load(0)).min(8.0)), slowdown("r0", 1.0)),
        "hangs" => hangs,
        "odd-calls" => {
            let (status, ms) = *[(200, 2000), (404, 1), (429, 1), (503, 1), (504, 1000)].choose(rng).unwrap();
            let path = &base.routes[0].path;
            (
                format!("{path:?} = {{ odd = 0.3, odd_status = {status}, odd_ms = {ms} }}"),
                format!("{path:?}.odd = 0"),
            )
        }
        _ => (format!("{}, {}", base.flood(overload), hangs.0), format!("{}, {}", base.flood(0.0), hangs.1)),
    };
    let phases = [(20.0, surge(1.0)), (40.0, change), (12.0, undo)];
    app(&format!("{seed}-{kind}"), &phases) + &base.resources_and_routes(rng.random_bool(0.25))
}

/// Everyday trouble that an application gets through by itself.
fn copes(seed: u64) -> String {
    const KINDS: [&str; 14] = [
        "load-test",
        "ramp-test",
        "batch",
        "long-batch",
        "bursts",
        "near-full",
        "stalls",
        "slower",
        "drifts",
        "jumps",
        "batching",
        "flushes",
        "clumps",
        "scales-up",
    ];
    let (kind, rng) = (KINDS[seed as usize % KINDS.len()], &mut SmallRng::seed_from_u64(seed));
    let base = Base::draw(rng);
    let (path, calm) = (&base.chosen().path, |secs: f64| (secs, surge(1.0)));
    // A route with a resource of its own.
    let (ms, rate, cv) = (between(rng, 5.0, 50.0), between(rng, 30.0, 400.0), between(rng, 0.3, 1.5));
    let own = |resource: &str, rate: f64, rest: &str| {
        format!(
            "resources.own = {{ {resource} }}\nroutes.\"/own\" = {{ rate = {rate:.1}, uses.own = {ms:.1}, cv = {cv:.2}{rest} }}\n"
        )
    };
    let unlimited = own("workers = 1000000", rate, "");
    // As many callers as make the first resource's queue this long.
    let clients = |secs: f64| {
        let clients = (secs * (1.0 - base.load(0)) * base.capacity()).clamp(1.0, 1500.0);
        format!("{path:?}.clients = {clients:.0}")
    };
    let (phases, extra): (Vec<(f64, String)>, String) = match kind {
        "load-test" => (vec![(20.0, clients(between(rng, 0.1, 1.5))), (5.0, clients(0.0))], String::new()),
        "ramp-test" => {
            let most = between(rng, 0.3, 1.5);
            ((1..=30).map(|step| (1.0, clients(most * f64::from(step) / 30.0))).collect(), String::new())
        }
        "batch" => {
            let calls = (between(rng, 0.5, 2.5) * base.capacity()).min(5_000.0);
            (vec![(20.0, format!("{path:?} = {{ batch = {calls:.0}, timeout_ms = 60000 }}"))], String::new())
        }
        "long-batch" => {
            let calls = (between(rng, 4.0, 20.0) * 4e3 / ms).min(5_000.0);
            let batch = format!("\"/own\".batch = {calls:.0}");
            (vec![(25.0, batch)], own("workers = 4", 400.0 / ms, ", timeout_ms = 60000"))
        }
        "bursts" => {
            let secs = (between(rng, 0.2, 1.2) / (base.overload - 1.0)).min(1.5);
            let once = [(secs, base.flood(base.overload)), (8.0, base.flood(0.0))];
            (once.iter().cycle().take(6).cloned().collect(), String::new())
        }
        "near-full" => {
            (vec![(40.0, surge(rng.random_range(0.85..0.97) / base.highest_load()))], String::new())
        }
        "stalls" => {
            let stall = (between(rng, 0.3, 2.5), "r0.workers = 0".to_owned());
            let once = [stall, (10.0, format!("r0.workers = {}", base.workers[0]))];
            (once.iter().cycle().take(4).cloned().collect(), String::new())
        }
        "slower" => (vec![(30.0, slowdown("own", between(rng, 200.0, 1000.0) / ms))], unlimited),
        "drifts" => {
            let (most, secs) = (between(rng, 300.0, 1000.0) / ms, between(rng, 0.1, 0.8));
            let step = |step| (secs, slowdown("own", 1.0 + most * f64::from(step) / 40.0));
            ((1..=40).map(step).chain([calm(10.0)]).collect(), unlimited)
        }
        "jumps" => {
            let jump = |_| (between(rng, 1.0, 4.0), slowdown("own", between(rng, 1.0, 600.0 / ms)));
            ((0..20).map(jump).collect(), unlimited)
        }
        "batching" => {
            let (power, times_slower) = (rng.random_range(0.3..0.7), between(rng, 2.0, 6.0));
            let peak = (2e3 / ms * times_slower.powf((1.0 - power) / power)).min(3_000.0);
            let resource = format!("workers = 2, crowding = {power:.2}");
            (vec![(30.0, format!("\"/own\".rate = {peak:.0}"))], own(&resource, 1e3 / ms, ""))
        }
        "flushes" => {
            let (size, flush_ms) = (between(rng, 16.0, 256.0).round(), between(rng, 10.0, 100.0));
            let each_ms = flush_ms / size * between(rng, 0.3, 5.0);
            let capacity = size * 1e3 / (flush_ms + size * each_ms);
            let peak = (capacity * rng.random_range(0.5..0.9)).min(3_000.0);
            let resource =
                format!("workers = {size}, flush_ms = {flush_ms:.1}, slowdown = {:.5}", each_ms / ms);
            (vec![(30.0, format!("\"/own\".rate = {peak:.0}"))], own(&resource, peak / 6.0, ""))
        }
        "clumps" => {
            let (load, clump) = (rng.random_range(0.6..0.85), between(rng, 8.0, 24.0).round());
            let clumps = format!("\"/own\" = {{ rate = {:.0}, clump = {clump} }}", load * 8e3 / ms);
            (vec![(45.0, clumps)], own("workers = 8", 2e3 / ms, ""))
        }
        _ => {
            let overload = rng.random_range(1.2..2.0);
            let more = format!("r0.workers = {}", 3.0 * base.workers[0]);
            (vec![(between(rng, 0.5, 2.0), base.flood(overload)), (20.0, more)], String::new())
        }
    };
    let phases: Vec<_> = [calm(15.0)].into_iter().chain(phases).collect();
    app(&format!("{seed}-{kind}"), &phases) + "copes = true\n" + &base.resources_and_routes(false) + &extra
}

/// A dependency with no queue that becomes slow, at once or by degrees, behind a few routes. Every call can be answered.
fn slows(seed: u64) -> String {
    const KINDS: [&str; 4] = ["later", "later-by-degrees", "slower", "slower-by-degrees"];
    let (kind, rng) = (KINDS[seed as usize % KINDS.len()], &mut SmallRng::seed_from_u64(seed));
    let (rate, most_ms, cv) =
        (between(rng, 5.0, 120.0), between(rng, 300.0, 2_000.0), between(rng, 0.02, 0.4));
    let usual_ms = Vec::from_iter((0..between(rng, 1.0, 9.0) as usize).map(|_| between(rng, 2.0, 80.0)));
    let secs = if kind.ends_with("degrees") { between(rng, 1.0, 30.0) / 40.0 } else { 0.01 };
    let step = |step| match most_ms * f64::from(step) / 40.0 {
        ms if kind.starts_with("later") => (secs, format!("own.delay_ms = {ms:.0}")),
        ms => (secs, slowdown("own", 1.0 + ms / usual_ms.iter().copied().fold(0.0, f64::max))),
    };
    let phases = Vec::from_iter(
        [(20.0, surge(1.0))].into_iter().chain((1..=40).map(step)).chain([(30.0, surge(1.0))]),
    );
    let route = |((ms, name), rank): ((&f64, char), u32)| {
        let rate = 1.0 + rate / f64::from(rank);
        format!("routes.\"/{name}\" = {{ rate = {rate:.1}, uses.own = {ms:.1}, cv = {cv:.2} }}\n")
    };
    app(&format!("{seed}-{kind}"), &phases)
        + "copes = true\nresources.own = { workers = 1000000 }\n"
        + &String::from_iter(usual_ms.iter().zip('a'..).zip(1..).map(route))
}

/// Overloads that begin, or go on, in other ways than one clean step.
fn storm(seed: u64) -> String {
    const KINDS: [&str; 8] =
        ["mild", "born", "retries", "two-floods", "then-slower", "cache-lost", "pulses", "ramp"];
    let (kind, rng) = (KINDS[seed as usize % KINDS.len()], &mut SmallRng::seed_from_u64(seed));
    let base = Base::draw(rng);
    let (flood, calm) = (base.flood(base.overload), |secs: f64| (secs, base.flood(0.0)));
    let ms = between(rng, 5.0, 200.0);
    let own = |rate: f64, rest: &str| {
        format!(
            "resources.own = {{ workers = 8 }}\nroutes.\"/own\" = {{ rate = {rate:.1}, uses.own = {ms:.1}{rest} }}\n"
        )
    };
    let (phases, extra): (Vec<(f64, String)>, String) = match kind {
        "mild" => {
            (vec![calm(20.0), (60.0, base.flood(rng.random_range(1.1..1.4))), calm(12.0)], String::new())
        }
        "born" => (vec![(50.0, flood), calm(12.0)], String::new()),
        "retries" => {
            (vec![calm(20.0), (40.0, flood), calm(12.0)], "retries = 2\nbackoff_ms = 100\n".to_owned())
        }
        "two-floods" => {
            let both = format!("{flood}, \"/own\".rate = {:.1}", between(rng, 1.5, 4.0) * 8e3 / ms);
            (vec![calm(20.0), (40.0, both)], own(3e3 / ms, ""))
        }
        "then-slower" => {
            let slower = slowdown("r0", between(rng, 1.5, 3.0));
            (vec![calm(20.0), (25.0, flood), (30.0, slower)], String::new())
        }
        "cache-lost" => {
            let misses = (40.0, format!("\"/own\".odd = {:.2}", 1.0 - base.overload / 5.0));
            let phases = vec![calm(20.0), misses, (12.0, "\"/own\".odd = 0.9".to_owned())];
            (phases, own(40e3 / ms, ", odd = 0.9, odd_ms = 0.5"))
        }
        "pulses" => {
            let once = [calm(12.0), (12.0, flood)];
            (once.iter().cycle().take(7).cloned().collect(), String::new())
        }
        _ => ((0..8).map(|step| (10.0, base.flood(0.5 + 0.3 * f64::from(step)))).collect(), String::new()),
    };
    app(&format!("{seed}-{kind}"), &phases) + &extra + &base.resources_and_routes(rng.random_bool(0.25))
}

/// Overloads in which a route's usual latency is unknown, or says little about its calls.
fn blind(seed: u64) -> String {
    const KINDS: [&str; 8] = [
        "restart",
        "restart-calm",
        "new-route",
        "rare-route",
        "denied",
        "slowed-route",
        "rollout",
        "hot-key",
    ];
    let (kind, rng) = (KINDS[seed as usize % KINDS.len()], &mut SmallRng::seed_from_u64(seed));
    let (workers, ms) = (between(rng, 2.0, 32.0).round(), between(rng, 10.0, 200.0));
    let (capacity, overload) = (workers * 1e3 / ms, rng.random_range(1.5..4.0));
    let (quick_ms, thrashes) = (ms / between(rng, 2.0, 10.0), kind == "restart-calm");
    let main =
        |load: f64, rest: &str| format!("\"/main/{{id}}\" = {{ rate = {:.2}{rest} }}", load * capacity);
    let backlog_secs = if thrashes { between(rng, 0.7, 3.0) } else { between(rng, 1.0, 8.0) };
    let backlog = format!(", batch = {:.0}", (backlog_secs * capacity).min(3_000.0));
    let (mut timeout_ms, mut extra) = (5_000, String::new());
    let phases = match kind {
        "restart" => {
            timeout_ms = 30_000;
            vec![(60.0, main(overload, &backlog))]
        }
        "restart-calm" => {
            extra += "retries = 2\nbackoff_ms = 100\n";
            vec![(20.0, main(0.5, &backlog)), (30.0, main(0.5, ""))]
        }
        "new-route" => vec![(20.0, main(0.0, "")), (40.0, main(overload, ""))],
        "rare-route" => vec![(20.0, main(between(rng, 0.3, 2.0) / capacity, "")), (40.0, main(overload, ""))],
        "denied" => {
            let denied = format!(", denied = {:.3}", 1.0 - between(rng, 0.01, 0.1));
            vec![(20.0, main(0.3, "")), (40.0, main(overload, &denied))]
        }
        "slowed-route" => {
            let slower = format!(", uses.db = {:.1}", ms * overload / 0.3);
            timeout_ms = 30_000;
            vec![(20.0, main(0.3, "")), (60.0, main(0.3, &slower))]
        }
        "rollout" => {
            extra += &format!("replicas = {}\n", rng.random_range(2..=6));
            vec![(60.0, main(overload, ""))]
        }
        _ => {
            // One route over several shards. With no layer, the healthy ones answer more than the hot one ever could.
            let (rate, healthy) = (capacity.min(400.0), rng.random_range(2.0..4.0));
            let hot = *["/kv/7", "/kv/{uuid}"].choose(rng).unwrap();
            let phases = [(20.0, surge(1.0)), (40.0, format!("{hot:?}.rate = {:.1}", 3.0 * rate))];
            let ms = workers * 1e3 / rate;
            return app(&format!("{seed}-{kind}"), &phases)
                + &format!(
                    "copes = true\nresources = {{ hot.workers = {workers}, rest.workers = {} }}\n\
                     routes.{hot:?} = {{ rate = {:.1}, uses.hot = {ms:.1} }}\n\
                     routes.\"/kv/{{id}}\" = {{ rate = {:.1}, uses.rest = {ms:.1} }}\n",
                    10.0 * workers,
                    0.4 * rate,
                    healthy * rate,
                );
        }
    };
    let (thrash, quick_rate) =
        (if thrashes { ", thrash = 0.05" } else { "" }, 0.1 * workers * 1e3 / quick_ms);
    app(&format!("{seed}-{kind}"), &phases)
        .replace("timeout_ms = 5000", &format!("timeout_ms = {timeout_ms}"))
        + &format!(
            "{extra}resources.db = {{ workers = {workers}{thrash} }}\n\
             routes.\"/main/{{id}}\" = {{ uses.db = {ms:.1} }}\n\
             routes.\"/quick\" = {{ rate = {:.1}, uses.db = {quick_ms:.1}, spared = {} }}\n\
             routes.\"/about\" = {{ rate = 20, delay_ms = 1 }}\n",
            quick_rate.min(300.0),
            !thrashes,
        )
}

fn app(name: &str, phases: &[(f64, String)]) -> String {
    let phases: String =
        phases.iter().map(|(secs, change)| format!("    {{ secs = {secs:.2}, {change} }},\n")).collect();
    format!("[[app]]\nname = \"{name}\"\ntimeout_ms = 5000\nphases = [\n{phases}]\n")
}

fn surge(factor: f64) -> String {
    format!("surge = {:.2}", factor.min(10.0))
}

fn slowdown(resource: &str, factor: f64) -> String {
    format!("{resource}.slowdown = {factor:.2}")
}
