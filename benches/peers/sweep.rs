//! Sweeps: long ones through the library, uneven items, and workers that share a cycle.

use tenure::Store;

use crate::bench::{Bench, peak_kilobytes, race, row, row_in, time, write_lines};
use crate::queue::cpu_of_children;
use crate::server::{Server, url};

pub const ROLE: &str = "sweep-of";

/// A long sweep has a process of its own, so that its memory can be measured.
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
    long(bench);
    uneven(bench);
    joined(bench);
}

/// Every eighth item takes 2 s, and the rest 50 ms.
fn uneven(bench: &Bench) {
    let seconds =
        (0..32).map(|item| if item % 8 == 0 { 2.0 } else { 0.05 } + f64::from(item) / 1e6);
    let items: String = seconds.map(|seconds| format!("{seconds:.6}\n")).collect();
    std::fs::write(bench.path("uneven"), items).unwrap();
    let [ours, xargs] = bench.race(
        5,
        ["@tenure sweep uneven --items uneven -j 4 -- @sleep", "@xargs -a uneven -n1 -P4 @sleep"],
    );
    row("32 uneven items at `-j 4`", ours, "`xargs -P4`", xargs);
}

fn joined(bench: &Bench) {
    // The items are so many different ways to write 20 ms.
    let items: String = (0..800).map(|item| format!("0.020000{item:03}\n")).collect();
    std::fs::write(bench.path("even"), items).unwrap();
    let server = Server::start(|server| server.configure("fsync = on"));
    let remote = format!("@tenure-postgres sweep --store {}", url(server.port, &bench.path("")));
    for (store, caller) in [("in a folder", "@tenure sweep"), ("on PostgreSQL", &remote)] {
        let line = format!("{caller} even --join --items even -- @sleep");
        let [eight, one] = race(3, |index| time(|| crew(bench, &line, [8, 1][index])));
        let work = format!("800 items of 20 ms with 8 workers {store}");
        row(&work, eight, "one worker", one);
    }
    let cost = |items: usize, workers| {
        write_lines(&bench.path("quick"), items);
        let before = cpu_of_children();
        crew(bench, "@tenure sweep quick --join --items quick -- /bin/true", workers);
        (cpu_of_children() - before) / items as f64
    };
    let [base, more_workers, more_items] =
        [(4_000, 2), (4_000, 8), (40_000, 2)].map(|(items, workers)| cost(items, workers));
    row("CPU for each `/bin/true` with 8 workers", more_workers, "with 2", base);
    row("CPU for each of 40,000 with 2 workers", more_items, "of 4,000", base);
}

/// Starts `workers` together, and waits for them all.
fn crew(bench: &Bench, line: &str, workers: usize) {
    let crew: Vec<_> = (0..workers).map(|_| bench.command(line).spawn().unwrap()).collect();
    crew.into_iter().for_each(|mut worker| assert!(worker.wait().unwrap().success(), "{line}"));
}

fn long(bench: &Bench) {
    let own = format!("{} {ROLE}", std::env::current_exe().unwrap().display());
    let [small, large] = ["100000", "1000000"].map(|count| {
        bench
            .output(&own, count)
            .split_whitespace()
            .map(|number| number.parse().unwrap())
            .collect::<Vec<f64>>()
    });
    row("Each of 1,000,000 items", large[0], "of 100,000", small[0]);
    row_in(
        |size| format!("{:.0} MB", size / 1e3),
        "Peak memory of 1,000,000 items",
        large[1],
        "of 100,000",
        small[1],
    );
}
