//! A long sweep through the library, in a process of its own so that its memory can be measured.

use tenure::Store;

use crate::bench::{Bench, peak_kilobytes, row, row_in, time};

pub const ROLE: &str = "sweep-of";

pub fn in_own_process(words: &[String]) {
    let count: u64 = words[0].parse().unwrap();
    let lease = Store::open_default().unwrap().lease(&words[0]).unwrap();
    let seconds = time(|| {
        let items = (0..count).map(|item| format!("https://example.com/items/{item}"));
        let report = lease.sweep(items).run(|item| Ok::<_, String>(item.len())).unwrap().unwrap();
        assert_eq!(report.progress().done, count);
    });
    println!(
        "{} {}",
        seconds / count as f64,
        peak_kilobytes(&std::fs::read_to_string("/proc/self/status").unwrap())
    );
}

pub fn run(bench: &Bench) {
    let own = format!("{} {ROLE}", std::env::current_exe().unwrap().display());
    let [small, large] = ["100000", "1000000"].map(|count| {
        bench
            .output(&own, count)
            .split_whitespace()
            .map(|number| number.parse().unwrap())
            .collect::<Vec<f64>>()
    });
    row("Each of 1,000,000 items", large[0], "of 100,000", small[0], Some(1.5));
    row_in(
        |size| format!("{:.0} MB", size / 1e3),
        "Peak memory of 1,000,000 items",
        large[1],
        "the limit",
        200e3,
        Some(1.0),
    );
}
