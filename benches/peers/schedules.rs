//! Files of jobs, followers, conditions, alerts and holds.

use tenure::{Every, Schedule};

use crate::bench::{Bench, each, race, row, succeed, time};

pub fn run(bench: &Bench) {
    ticks(bench);
    calls(bench);
    library(bench);
}

fn ticks(bench: &Bench) {
    let write = |name: &str, defaults: &str, count: usize| {
        // No two have the same schedule, and none is due for months.
        let month = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).month();
        let job = |index| {
            let every = format!("{} {} 1 {} *", index % 60, index / 60, (month + 5) % 12 + 1);
            format!("[jobs.{name}-{index}]\nevery = '{every}'\ncommand = 'false'\n")
        };
        let jobs: String = (0..count).map(job).collect();
        std::fs::write(bench.path(name), format!("[defaults]\n{defaults}\n{jobs}")).unwrap();
        format!("@tenure jobs tick {name}")
    };
    let alerting = "ttl = '2h'\nnotify = 'false'";
    let ticks = [write("few", "", 100), write("alerting", alerting, 100), write("many", "", 1000)];
    let [few, alerting, many, flock] =
        bench.race(101, [&ticks[0], &ticks[1], &ticks[2], "@flock lock /bin/true"]);
    row("A tick of 100 jobs, none due", few, "100 `flock` calls", 100.0 * flock);
    row("the same with `notify`", alerting, "100 `flock` calls", 100.0 * flock);
    row("A tick of 1,000", many, "of 100", few);
}

/// The command that follows `count` leases, which it first gives a success each.
fn follower(bench: &Bench, count: usize) -> String {
    let names = (0..count).map(|index| format!("upstream-{index}"));
    let after = names.map(|name| {
        bench.lease(&name).acquire().unwrap().succeed().unwrap();
        format!("--after {name} ")
    });
    format!("@tenure run after-{count} {} -- /bin/true", after.collect::<String>())
}

fn calls(bench: &Bench) {
    let [plain, within, notify, after_one, after_ten] = bench.race(
        501,
        [
            "@tenure run plain --every daily -- /bin/true",
            "@tenure run within --every daily --within 25h -- /bin/true",
            "@tenure run notify --every daily --notify false -- /bin/true",
            &follower(bench, 1),
            &follower(bench, 10),
        ],
    );
    row("`run --within`, not due", within, "`--every` alone", plain);
    row("`run --notify`, not due", notify, "`--every` alone", plain);
    row("`run --after`, not due", after_one, "`--every` alone", plain);
    row("the same after 10 leases", after_ten, "after 1", after_one);
    let [ours, shell] =
        bench.race(501, ["@tenure run if --if true -- /bin/true", "@flock if -c /bin/true"]);
    row("`run --if true`", ours, "`flock -c`, which also starts a shell", shell);

    let names = ["a", "a b c d e f g h i j"];
    let [one, ten] = race(101, |index| {
        let call =
            |verb| succeed(&mut bench.command(&format!("@tenure {verb} -q {}", names[index])));
        time(|| ["disable", "enable"].into_iter().for_each(call))
    });
    row("`disable`, then `enable`, of 10 leases", ten, "of 1", one);
}

fn library(bench: &Bench) {
    let names = (0..10).map(|index| format!("upstream-{index}"));
    let schedules = [
        Schedule::new().every(Every::Day),
        Schedule::new().after("upstream-0"),
        names.fold(Schedule::new(), Schedule::after),
    ];
    let leases = ["daily", "after-1", "after-10"].map(|name| bench.lease(name));
    let [daily, one, ten, notify] = race(21, |index| match schedules.get(index) {
        Some(schedule) => each(500, || {
            let task = leases[index].request().task().schedule(schedule.clone());
            task.run(|_| Ok::<_, std::io::Error>(())).unwrap();
        }),
        None => each(500, || leases[0].notify(|_| Err("nothing is wrong")).unwrap()),
    });
    row("A `Task` with `after`, not due", one, "with `every`", daily);
    row("the same after 10 leases", ten, "after 1", one);
    row("`Lease::notify` with nothing to tell", notify, "a `Task` that is not due", daily);
}
