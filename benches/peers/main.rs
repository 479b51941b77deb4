//! Times `tenure` beside its peers. Run it through `scripts/bench`, which builds and finds them.

#[cfg(unix)]
mod bench;
#[cfg(unix)]
mod commands;
#[cfg(unix)]
mod contention;
#[cfg(unix)]
mod library;
#[cfg(unix)]
mod paths;
#[cfg(unix)]
mod postgres;
#[cfg(unix)]
mod queue;
#[cfg(unix)]
mod scale;
#[cfg(unix)]
mod schedules;
#[cfg(unix)]
#[path = "../../tests/postgres/server.rs"]
#[allow(dead_code, reason = "the benchmark only starts a server")]
mod server;
#[cfg(unix)]
mod sweep;

#[cfg(unix)]
use bench::Bench;

#[cfg(unix)]
type Section = (&'static str, fn(&Bench));

#[cfg(unix)]
const SECTIONS: [Section; 9] = [
    ("commands", commands::run),
    ("schedules", schedules::run),
    ("queue", queue::run),
    ("library", library::run),
    ("paths", paths::run),
    ("contention", contention::run),
    ("scale", scale::run),
    ("sweep", sweep::run),
    ("postgres", postgres::run),
];

#[cfg(unix)]
fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [role, rest @ ..] = &words[..]
        && role == sweep::ROLE
    {
        return sweep::in_own_process(rest);
    }
    if let [role, lock] = &words[..]
        && role == contention::ROLE
    {
        return contention::in_own_process(lock);
    }
    bench::level_the_cache();
    for (name, run) in SECTIONS
        .iter()
        .filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name))
    {
        println!(
            "\n## {name}\n\n| Work | Time or size | Beside | Its figure | Ratio |\n|---|---|---|---|---|"
        );
        run(&Bench::new());
    }
}

#[cfg(not(unix))]
fn main() {
    println!("The peers that this compares with run only on Unix.");
}
