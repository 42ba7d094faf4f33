//! Imports run one way, as `ARCHITECTURE.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const SRC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
/// Each module may import only those before it.
const ORDER: &str = "types config mechanisms snapshot engine telemetry events jobs runtime protocol future service \
    handle layer retry respond_async status fleet";

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Each module's path from the root, and its code without comments and unit tests.
fn modules() -> BTreeMap<Vec<String>, String> {
    let module = |file: &Path| {
        let path = file.strip_prefix(SRC).unwrap().with_extension("");
        let names = path.iter().map(|name| name.to_str().unwrap().to_owned());
        let text = fs::read_to_string(file).unwrap();
        let lines = text.split("\nmod tests {").next().unwrap().lines();
        (
            names.filter(|name| name != "mod" && name != "lib").collect(),
            lines.filter(|line| !line.trim().starts_with("//")).collect(),
        )
    };
    let sources =
        files(SRC.into()).into_iter().filter(|file| file.extension().is_some_and(|kind| kind == "rs"));
    sources.map(|file| module(&file)).collect()
}

/// The full path of everything that a module names through `crate::` or `super::`.
fn imports(module: &[String], code: &str) -> Vec<Vec<String>> {
    let (mut found, parent) = (Vec::new(), &module[..module.len().saturating_sub(1)]);
    for (prefix, base) in [("crate::", &[][..]), ("super::", parent)] {
        for rest in code.split(prefix).skip(1) {
            let (path, rest) =
                rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap());
            let group = rest.strip_prefix('{').map_or("", |group| group.split('}').next().unwrap());
            for item in group.split(',') {
                let path = format!("{path}{}", item.trim());
                found.push(base.iter().cloned().chain(path.split("::").map(String::from)).collect());
            }
        }
    }
    found
}

#[test]
fn imports_run_downwards() {
    let rank = |name: &str| ORDER.split(' ').position(|known| known == name).expect(name);
    for (module, code) in modules().into_iter().filter(|(module, _)| !module.is_empty()) {
        for import in imports(&module, &code) {
            assert!(rank(&import[0]) <= rank(&module[0]), "{module:?} imports {import:?}");
        }
    }
}

#[test]
fn the_parts_of_a_folder_make_no_circle() {
    let (modules, mut edges) = (modules(), BTreeSet::new());
    for (module, code) in &modules {
        for import in imports(module, code) {
            let parts_at = module.iter().zip(&import).position(|(own, other)| own != other);
            let edge = parts_at.map(|depth| (module[..=depth].to_vec(), import[..=depth].to_vec()));
            edges.extend(edge.filter(|(_, to)| modules.contains_key(to)));
        }
    }
    assert!(edges.len() > 100);
    // What is left once every import that leads nowhere has gone is a circle.
    while let Some(end) = edges.iter().find(|(_, to)| edges.iter().all(|(from, _)| from != to)).cloned() {
        edges.remove(&end);
    }
    assert_eq!(edges, BTreeSet::new());
}

#[test]
fn the_engine_has_no_clock_lock_or_waker() {
    for (module, code) in modules().into_iter().filter(|(module, _)| module.starts_with(&["engine".into()])) {
        let foreign = ["tokio", "Instant", "Mutex", "Waker"].into_iter().find(|word| code.contains(word));
        assert_eq!(foreign, None, "in {module:?}");
    }
}

#[test]
fn admission_and_the_queue_name_no_kind_of_limit() {
    let is_about_any_limit =
        |module: &[String]| module.iter().any(|name| name == "admission" || name == "queue");
    let checked = Vec::from_iter(modules().into_iter().filter(|(module, _)| is_about_any_limit(module)));
    assert!(checked.len() > 10);
    for (module, code) in checked {
        assert!(!code.contains("LimitId::"), "in {module:?}");
    }
}
