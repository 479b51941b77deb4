//! Each feature at its usual size and at ten times that.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tenure::{Guard, Store};

use crate::bench::{Bench, Group, race, row, succeed, time, wait_until};
use crate::queue::Wrapper;

pub fn run(bench: &Bench) {
    stores(bench);
    single_calls(bench);
    holders(bench);
    crowded_machine(bench);
}

/// Makes a store with `count` leases that have each run once.
fn fill(bench: &Bench, count: usize) -> String {
    let store = Store::open(bench.path(&format!("store-{count}"))).unwrap();
    (0..count)
        .for_each(|index| drop(store.lease(&format!("lease-{index}")).unwrap().acquire().unwrap()));
    format!("--store store-{count}")
}

fn stores(bench: &Bench) {
    let sizes = [100, 1000, 10_000];
    let stores = sizes.map(|count| fill(bench, count));
    let lines = stores.each_ref().map(|store| format!("@tenure status {store}"));
    let [small, medium, large] = bench.race(11, lines.each_ref().map(String::as_str));
    row("`status`, each of 1,000 leases", medium / 1e3, "of 100", small / 1e2);
    row("`status`, each of 10,000 leases", large / 1e4, "of 1,000", medium / 1e3);

    let [small, medium] = race(11, |index| {
        let mut command = bench.command(&format!("@tenure watch {}", stores[index]));
        let mut watch = None;
        time(|| {
            let lines = BufReader::new(
                watch.insert(Group::start(command.stdout(Stdio::piped()))).0.stdout.take().unwrap(),
            )
            .lines();
            assert_eq!(lines.take(sizes[index]).count(), sizes[index]);
        })
    });
    row("`watch` starting, each of 1,000 leases", medium / 1e3, "of 100", small / 1e2);

    let mut watches = [0, 1].map(|index| {
        Group::start(
            bench.command(&format!("@tenure watch {}", stores[index])).stdout(Stdio::piped()),
        )
    });
    let mut lines =
        [0, 1].map(|index| BufReader::new(watches[index].0.stdout.take().unwrap()).lines());
    let leases = [0, 1].map(|index| {
        assert_eq!(lines[index].by_ref().take(sizes[index]).count(), sizes[index]);
        Store::open(bench.path(&format!("store-{}", sizes[index])))
            .unwrap()
            .lease("lease-0")
            .unwrap()
    });
    let [small, medium] = race(201, |index| {
        time(|| {
            drop(leases[index].acquire().unwrap());
            lines[index]
                .find(|line| line.as_ref().unwrap().contains(r#""event":"released""#))
                .unwrap()
                .unwrap();
        })
    });
    row("`watch` reporting a run, among 1,000 leases", medium, "among 100", small);

    let lines =
        [&stores[2], &stores[0]].map(|store| format!("@tenure run lease-1 {store} -- /bin/true"));
    let [large, small] = bench.race(301, lines.each_ref().map(String::as_str));
    row("`run` in a store of 10,000 leases", large, "of 100", small);
}

fn single_calls(bench: &Bench) {
    for (name, runs) in [("short", 50), ("long", 500)] {
        let lease = bench.lease(name);
        (0..runs).for_each(|_| drop(lease.acquire().unwrap()));
    }
    for (name, size) in [("small", 100_000), ("large", 1_000_000)] {
        std::fs::write(
            bench.path(name),
            format!(r#"{{"expires_in":86400,"key":"k","data":"{}"}}"#, "x".repeat(size)),
        )
        .unwrap();
    }
    let [bare, short, long, daily, boot, small, large] = bench.race(
        301,
        [
            "/bin/true",
            "@tenure history short",
            "@tenure history long",
            "@tenure run daily --every daily -- /bin/true",
            "@tenure run boot --every boot -- /bin/true",
            "@tenure refresh small --print key -- /bin/cat small",
            "@tenure refresh large --print key -- /bin/cat large",
        ],
    );
    row("`history` of 500 runs", long, "of 50", short);
    row("`run --every daily`, not due", daily, "`--every boot`", boot);
    row("`refresh --print`, usable 1 MB value", large, "100 kB", small);
    let mut steps = ["@tenure acquire steps --ttl 10s --id me", "@tenure release steps --id me"]
        .map(|line| bench.command(line));
    let [both] = race(301, |_| time(|| steps.iter_mut().for_each(succeed)));
    row("`acquire`, then `release`", both, "`/bin/true` twice", 2.0 * bare);
}

fn holders(bench: &Bench) {
    let hold = |name: &str, count| -> Vec<Guard> {
        (0..count).map(|_| bench.lease(name).request().shared().acquire().unwrap()).collect()
    };
    let _guards = [hold("few", 10), hold("many", 100)];
    let [few, many] = bench.race(
        301,
        ["@tenure run few --shared -- /bin/true", "@tenure run many --shared -- /bin/true"],
    );
    row("`run --shared` beside 100 holders", many, "beside 10", few);

    let writer = Wrapper::tenure(bench, "");
    for option in ["--shared", "--slots 4"] {
        let wrapper = Wrapper::tenure(bench, option);
        let [few, many] = race(3, |index| wrapper.drain(bench, &writer, [50, 500][index]));
        row(
            &format!("Each `{option}` grant with 500 waiters"),
            many / 500.0,
            "with 50",
            few / 50.0,
        );
    }

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let [few, many] = race(5, |index| {
        let (lease, count) = (bench.lease("tasks"), [50, 500][index]);
        let holder = lease.acquire().unwrap();
        let wait = |request: tenure::Request| async {
            request.acquire_async().await.unwrap().release().unwrap()
        };
        let tasks: Vec<_> = (0..count).map(|_| runtime.spawn(wait(lease.request()))).collect();
        wait_until(|| lease.status().unwrap().waiters.len() == count);
        time(|| {
            drop(holder);
            tasks.into_iter().rev().for_each(|task| runtime.block_on(task).unwrap());
        })
    });
    row("Each async grant with 500 tasks waiting", many / 500.0, "with 50", few / 50.0);
}

fn crowded_machine(bench: &Bench) {
    let wrapper = Wrapper::tenure(bench, "");
    let measure = || {
        let mut expiring = bench.command("@tenure run ttl --ttl 5ms -- /bin/sleep 9");
        expiring.stderr(Stdio::null());
        let [stop] =
            race(31, |_| time(|| assert_eq!(expiring.status().unwrap().code(), Some(124))) - 5e-3);
        [
            bench.race(301, ["@tenure run alone -- /bin/true"])[0],
            race::<1>(31, |_| wrapper.recover(bench))[0],
            stop,
        ]
    };
    let quiet = measure();
    let _crowd: Vec<_> =
        (0..2000).map(|_| Group::start(&mut bench.command("/bin/sleep 600"))).collect();
    for ((work, crowded), quiet) in
        ["`run`", "From kill -9 to the next job", "A run stopped at its TTL, less the TTL"]
            .iter()
            .zip(measure())
            .zip(quiet)
    {
        row(&format!("{work}, among 2,000 more processes"), crowded, "without them", quiet);
    }
}
