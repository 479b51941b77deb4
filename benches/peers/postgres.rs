//! The PostgreSQL store, on a private server on loopback that syncs its commits.

use crate::bench::{Bench, race, row};
use crate::queue::Wrapper;
use crate::server::{Server, program, url};

pub fn run(bench: &Bench) {
    let server = Server::start(|server| server.configure("fsync = on"));
    let store = url(server.port, &bench.path(""));
    let client = format!("-X -h 127.0.0.1 -p {} -U tenure postgres -f lock.sql", server.port);
    std::fs::write(bench.path("lock.sql"), "SELECT pg_advisory_lock(1);\n").unwrap();
    std::fs::write(bench.path("job.sql"), "\\! /bin/true\n").unwrap();
    let [ours, psql, bare] = bench.race(
        201,
        [
            &format!("@tenure-postgres run a --store {store} -- /bin/true"),
            &format!("@psql {client} -f job.sql"),
            &format!("{} {client} -f job.sql", program("psql").display()),
        ],
    );
    row("`run -- /bin/true`", ours, "`psql` taking an advisory lock", psql);
    row("`run -- /bin/true`", ours, "the same without Debian's Perl wrapper", bare);

    let waiting = Box::new(|| {
        let status =
            bench.output(&format!("@tenure-postgres status --json --store {store}"), "queue");
        serde_json::from_str::<serde_json::Value>(&status).unwrap()["waiters"]
            .as_array()
            .unwrap()
            .len()
    });
    let wrappers = [
        Wrapper {
            prefix: format!("@tenure-postgres run queue --wait -q --store {store} --"),
            waiting,
        },
        Wrapper::tenure(bench, ""),
    ];
    let [remote, local] =
        race(5, |index| wrappers[index].drain(bench, &wrappers[index], 50) / 50.0);
    row("Each hand-over with 50 waiters", remote, "the file store", local);

    let [with, without] =
        bench.race(1001, ["@tenure-postgres run a -- /bin/true", "@tenure run b -- /bin/true"]);
    row("`run` on the file store, built with the feature", with, "without it", without);
}
