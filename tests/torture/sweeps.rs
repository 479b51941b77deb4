//! Workers join one cycle after another while they are killed, interrupted and frozen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::arena::Settings;
use crate::dice::Dice;
use crate::faults::strike;
use crate::support::{DEADLINE, INTERRUPTED, KILLED, Process, Sandbox, Spawn};

const WORKERS: usize = 6;
const ITEMS: usize = 100;

/// A run of an item is known by its worker's fence and its own pid.
const ITEM: &str = r#"say() { echo "$ITEM $TENURE_FENCE.$$ $1" >>log; }
    ITEM=$1; say in; sleep 0.002; say on; sleep 0.002; say out"#;

/// The items that were in flight twice at once, and those that ran to their end.
fn judge(log: &str) -> (BTreeSet<&str>, BTreeSet<&str>) {
    let (mut latest, mut overlapping, mut ended) =
        (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for line in log.lines() {
        let [item, run, event] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        if event == "in" {
            latest.insert(item, run);
        }
        overlapping.extend((latest[item] != run).then_some(item));
        ended.extend((event == "out").then_some(item));
    }
    (overlapping, ended)
}

/// Returns how many faults it dealt.
fn one_cycle(sandbox: &Sandbox, name: &str, dice: &mut Dice) -> usize {
    let start = |dice: &mut Dice| {
        let options = dice.pick(&["", "-j 2", "-j 3 -k", "--chunk 1", "--chunk 3 --pause 2ms"]);
        let words = format!("sweep {name} --items items --join --every 1d --grace 20ms {options}");
        Some(sandbox.job(&format!("{words} --allow-failures 100%"), ITEM).start())
    };
    sandbox.write("log", "");
    let mut workers: Vec<Option<Process>> = (0..WORKERS).map(|_| start(dice)).collect();
    let (began, mut faults) = (Instant::now(), 0);
    while workers.iter().any(Option::is_some) {
        assert!(began.elapsed() < 3 * DEADLINE, "wedged: {}", sandbox.status(name));
        dice.dawdle(Duration::from_millis(30));
        let seat = &mut workers[dice.below(WORKERS)];
        let Some(worker) = seat else { continue };
        if worker.is_running() {
            let is_struck = faults < ITEMS / 4 && dice.one_in(2);
            faults += usize::from(is_struck && strike(worker, None, dice).is_some());
            continue;
        }
        let done = seat.take().unwrap().finish();
        match done.code() {
            KILLED | INTERRUPTED => *seat = start(dice),
            0 | 123 => assert_eq!(sandbox.status(name)["sweep"]["done"], ITEMS),
            code => panic!("exit {code}: {}", done.stderr),
        }
    }
    let log = sandbox.read("log");
    let (overlapping, ended) = judge(&log);
    assert!(overlapping.is_empty(), "{overlapping:?} were in flight twice:\n{log}");
    // An item that was struck may have failed, but then it is reported.
    let failed = sandbox.run(&format!("status {name} --failed")).stdout;
    assert!(failed.lines().count() <= faults, "{failed}");
    assert_eq!(failed.lines().chain(ended).collect::<BTreeSet<_>>().len(), ITEMS);
    assert_eq!(sandbox.status(name)["sweep"]["state"], "completed");
    faults
}

fn torture(sandbox: &Sandbox, Settings { seed, grants, .. }: Settings) {
    sandbox.write("items", (0..ITEMS).map(|item| format!("{item}\n")).collect::<String>());
    let (run, mut dice, cycles) = (uuid::Uuid::new_v4(), Dice(seed), grants.div_ceil(ITEMS));
    let faults = (0..cycles).map(|cycle| one_cycle(sandbox, &format!("{run}-{cycle}"), &mut dice));
    println!("{} items, {} faults", cycles * ITEMS, faults.sum::<usize>());
}

#[test]
fn joined_sweeps_skip_no_item_and_have_none_in_flight_twice() {
    torture(&Sandbox::new(), Settings::from_environment(500));
}

#[cfg(all(unix, feature = "postgres"))]
#[test]
fn the_same_holds_of_joined_sweeps_on_postgresql() {
    let (server, mut sandbox) = (crate::server::Server::start(|_| {}), Sandbox::new());
    let pooler = std::env::var_os("TEST_POOLER").map(|_| crate::server::Pooler::start(&server, 4));
    sandbox.store =
        crate::server::url(pooler.as_ref().map_or(server.port, |it| it.port), &sandbox.path(""))
            .into();
    torture(&sandbox, Settings::from_environment(100));
}

#[test]
fn the_judge_sees_an_overlap_and_an_item_that_never_ended() {
    let (overlapping, ended) = judge("a 1 in\na 2 in\na 1 out\nb 1 in\nb 2 in\nb 2 on\n");
    assert_eq!((overlapping, ended), (["a"].into(), ["a"].into()));
}
