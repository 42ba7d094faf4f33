//! Imports run one way, as `ARCHITECTURE.md` says.

use std::fs;
use std::path::Path;

/// Each module may import only those before it.
const ORDER: &str = "time hash local scope outcome class context config rejection statistics cache ordered snapshot \
    load_report engine telemetry host events jobs runtime protocol readiness stage future service handle layer \
    retry respond_async status";

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// Each module's name and its code, without comments.
fn modules() -> Vec<(String, String)> {
    let paths = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap().map(|e| e.unwrap().path());
    let code = |path: &Path| source(path).lines().filter(|line| !line.trim().starts_with("//")).collect();
    let modules = paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), code(&path)));
    modules.filter(|(name, _)| name != "lib").collect()
}

#[test]
fn imports_run_downwards() {
    let rank = |name: &str| ORDER.split(' ').position(|known| known == name).expect(name);
    for (module, code) in modules() {
        for path in code.split("crate::").skip(1) {
            let imported = path.split(|c: char| !c.is_ascii_lowercase() && c != '_').next().unwrap();
            assert!(rank(imported) <= rank(&module), "{module} imports {imported}");
        }
    }
}

#[test]
fn the_engine_has_no_clock_lock_or_waker() {
    let (_, engine) = modules().into_iter().find(|(name, _)| name == "engine").unwrap();
    assert_eq!(["tokio", "Instant", "Mutex", "Waker"].into_iter().find(|word| engine.contains(word)), None);
}
