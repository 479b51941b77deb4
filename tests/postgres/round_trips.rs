//! What the common calls cost on a slow network, once they have logged in.

use crate::support::{Sandbox, Spawn};
use crate::{through_proxy, wait_for_heartbeat, with_timeout};

/// Long enough that statements which are sent together arrive before any answer does.
const DELAY: u64 = 200;

#[test]
fn a_run_takes_four_and_finding_nothing_to_do_takes_one() {
    let sandbox = Sandbox::new();
    let (proxy, store) = through_proxy(&sandbox, DELAY);
    let (once, refresh) = ("once o -- true", r#"refresh r -- echo {"expires_in":3600}"#);
    for words in [once, refresh, "run l -- true"] {
        sandbox.run(words).exits(0);
    }
    for (words, most) in [("run l -- true", 4), ("run new -- true", 4), (once, 1), (refresh, 1)] {
        sandbox.tenure(words).env("TENURE_STORE", with_timeout(&store, "1m")).finish().exits(0);
        let count = proxy.take_round_trips();
        println!("{words}: {count}");
        assert!((1..=most).contains(&count), "{words}: {count}");
    }
}

#[test]
fn a_hand_over_takes_three() {
    let sandbox = Sandbox::new();
    let (proxy, store) = through_proxy(&sandbox, DELAY);
    let lease = || tenure::Store::open(with_timeout(&store, "1h")).unwrap().lease("l").unwrap();
    let (holder, next) = (lease().acquire().unwrap(), lease());
    let waiter = std::thread::spawn(move || next.acquire().unwrap());
    sandbox.wait_for_waiters("l", 1);
    // The holder learns of the queue from a heartbeat, and has its answer before it sends another.
    (0..2).for_each(|_| wait_for_heartbeat(&sandbox));
    proxy.take_round_trips();
    holder.release().unwrap();
    let _guard = waiter.join().unwrap();
    let count = proxy.take_round_trips();
    println!("a hand-over: {count}");
    assert!((1..=3).contains(&count), "{count}");
}
