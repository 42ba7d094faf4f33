//! The limit on the real process's memory. It is one test in a process of its own, so that nothing else moves that.
#![cfg(target_os = "linux")]

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::time::Duration;

use rlimit::Resource;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_iss::{IssConfig, IssLayer};

const MEBIBYTE: usize = 1 << 20;

async fn first_level(layer: &IssLayer) -> f64 {
    loop {
        match layer.handle().snapshot().signal("memory") {
            Some(level) => return level,
            None => sleep(Duration::from_millis(5)).await,
        }
    }
}

/// Maps a file of this size for good, and reads each of its pages.
fn map_a_file(bytes: usize) {
    let path = format!("{}/mapped-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    File::create(&path).unwrap().set_len(bytes as u64).unwrap();
    let file = File::open(&path).unwrap();
    fs::remove_file(path).unwrap();
    let flags = libc::MAP_SHARED | libc::MAP_POPULATE;
    // SAFETY: nothing is read or written through the new mapping.
    let start =
        unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_READ, flags, file.as_raw_fd(), 0) };
    assert_ne!(start, libc::MAP_FAILED);
}

#[tokio::test]
async fn a_mapped_file_does_not_count_a_leak_is_stopped_and_the_limit_of_open_files_stays() {
    let (_, most_files) = Resource::NOFILE.get().unwrap();
    Resource::NOFILE.set(256, most_files).unwrap();
    map_a_file(300 * MEBIBYTE);
    let layer = IssLayer::new(IssConfig::builder().memory_limit(128 * MEBIBYTE as u64).build().unwrap());
    assert!(first_level(&layer).await < 0.5);
    assert_eq!(Resource::NOFILE.get().unwrap().0, 256);

    let queue = Mutex::new(Vec::new());
    let service = layer.layer(service_fn(async |()| {
        queue.lock().unwrap().push(vec![1_u8; MEBIBYTE]);
        Ok::<_, Infallible>(())
    }));
    for _ in 0..400 {
        drop(service.clone().oneshot(()).await);
        sleep(Duration::from_millis(2)).await;
    }
    // A busy machine can hold up the readings, so the bound is wide. The unit tests have the exact one.
    let left = queue.lock().unwrap().len();
    assert!((64..200).contains(&left), "{left} MiB");
}
