//! One call of the command, with nobody in its way.

use crate::bench::{Bench, peak_kilobytes, race, row, row_in, write_lines};

const ROUNDS: usize = 1500;

pub fn run(bench: &Bench) {
    let [bare, ours, plain, with_ttl, flock, with_timeout, setlock] = bench.race(
        ROUNDS,
        [
            "/bin/true",
            "@tenure run a -- /bin/true",
            "@tenure-plain run b -- /bin/true",
            "@tenure run c --ttl 1h -- /bin/true",
            "@flock a /bin/true",
            "@flock b @timeout 1h /bin/true",
            "@setlock c /bin/true",
        ],
    );
    row("`run -- /bin/true`, added", ours - bare, "`flock`", flock - bare);
    row("the same, plain `cargo install` build", plain - bare, "`flock`", flock - bare);
    row("`run --ttl`, added", with_ttl - bare, "`flock` + `timeout`", with_timeout - bare);
    row("`setlock`, which only locks and execs, added", setlock - bare, "`flock`", flock - bare);

    // The period is short so that every call is due.
    let [bare, ours, peers] = bench.race(
        ROUNDS / 5,
        [
            "/bin/true",
            "@tenure run logged --ttl 1h --log --every 1us -- /bin/true",
            "@flock logged @timeout 1h @chronic /bin/true",
        ],
    );
    let peer = "`flock` + `timeout` + `chronic`";
    row("`run --ttl --log --every`, due, added", ours - bare, peer, peers - bare);

    let token = r#"/bin/echo {"access_token":"secret","expires_in":86400}"#;
    let [once, refresh, locked, bkt] = bench.race(
        ROUNDS,
        [
            "@tenure once d -- /bin/true",
            &format!("@tenure refresh e -- {token}"),
            &format!("@flock d @bkt --ttl 1d -- {token}"),
            &format!("@bkt --ttl 1d -- {token}"),
        ],
    );
    for (work, ours) in
        [("`once` with nothing to do", once), ("`refresh` with nothing to do", refresh)]
    {
        row(work, ours, "`flock` + `bkt`", locked);
        row(work, ours, "`bkt` alone", bkt);
    }

    write_lines(&bench.path("items"), 2000);
    let [ours, xargs, parallel] = bench.race(
        7,
        [
            "@tenure sweep f --items items -- /bin/true",
            "@xargs -a items -n1 /bin/true",
            "@parallel --will-cite -j1 --joblog log -a items /bin/true",
        ],
    );
    row("`sweep` of 2,000 `/bin/true`", ours, "`xargs -n1`", xargs);
    row("`sweep` of 2,000 `/bin/true`", ours, "`parallel -j1 --joblog`", parallel);

    let [bare] = bench.race(ROUNDS, ["/bin/true item"]);
    row(
        "2,000 `/bin/true ITEM` and nothing else",
        2000.0 * bare,
        "`parallel -j1 --joblog`",
        parallel,
    );

    let wrappers = ["@tenure run a -- /bin/sh -c", "@flock a /bin/sh -c"];
    let [ours, flock] = race(21, |index| {
        peak_kilobytes(&bench.output(wrappers[index], "sleep 0.01; cat /proc/$PPID/status"))
    });
    row_in(|size| format!("{size} kB"), "Peak memory of `run`", ours, "`flock`", flock);
}
