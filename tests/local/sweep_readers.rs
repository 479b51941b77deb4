//! Sweeps whose output loses its reader.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::support::{Sandbox, Spawn};

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells of a FIFO's close")]
fn a_reader_that_leaves_stops_the_sweep_and_no_item_is_blamed() {
    // The second item writes once the reader has gone, and dies of it or reports the error.
    for (write, redirect) in [("echo", ""), ("trap '' PIPE; echo", ""), ("echo >&2", "2>&1 >out")] {
        let sandbox = Sandbox::new();
        sandbox.write("items", "a\nb\nc\n");
        let item =
            format!("echo $1 >>log; [ $1 = a ] || until [ -e gone ]; do sleep 0.02; done; {write}");
        sandbox.write("item.sh", item);
        let sweep = "tenure sweep l --items items --every 1h -- sh item.sh";
        let reader = "until grep -qs b log; do sleep 0.02; done; exec <&-; touch gone";
        // More times than it takes an item to be passed over for crashing.
        for _ in 0..4 {
            let line = format!(
                "rm -f gone; mkfifo pipe; sh -c '{reader}' <pipe & \
                 {{ {sweep} {redirect}; }} >pipe; code=$?; wait; rm pipe; exit $code"
            );
            sandbox.shell(&line).finish().exits(141);
            assert_eq!(sandbox.progress(), "interrupted 1/3, 0 failed");
            assert!(sandbox.take_log().ends_with('b'));
        }
        assert!(sandbox.status("l")["last_success"].is_null());
        sandbox.shell(sweep).finish().exits(0);
        assert_eq!(sandbox.take_log(), "b,c");
    }
}

#[test]
fn no_item_starts_once_standard_output_has_no_reader() {
    let sandbox = Sandbox::new();
    let ends: [OwnedFd; 2] = [io::pipe().unwrap().1.into(), UnixStream::pair().unwrap().0.into()];
    for end in ends {
        // A child that another test is starting can hold the other end for a moment.
        crate::support::wait_until("the close", || {
            rustix::io::write(&end, b"x") == Err(rustix::io::Errno::PIPE)
        });
        let status = sandbox.sweep("", "a b", "").stdout(end).status().unwrap();
        assert_eq!((status.code(), &*sandbox.take_log()), (Some(141), ""));
        assert_eq!(sandbox.progress(), "interrupted 0/2, 0 failed");
    }
}

#[test]
fn output_that_is_held_back_survives_being_opened_again_by_name() {
    let script = "echo 1 >/dev/stdout; echo 2 >/dev/stdout";
    Sandbox::new().sweep("-j 2", "a", script).finish().exits(0).prints("1\n2\n");
}

#[cfg(target_os = "linux")]
#[test]
fn an_item_whose_output_cannot_be_written_is_not_done() {
    let sandbox = Sandbox::new();
    let sweep = sandbox.shell("seq 3 | tenure sweep l -j 2 -- echo >/dev/full").finish();
    sweep.exits(125).says("cannot write an item's output");
    assert_eq!(sandbox.progress(), "interrupted 0/3, 0 failed");
}

#[test]
fn more_jobs_than_there_are_descriptors_for_run_fewer_at_once() {
    let sweep = "ulimit -n 100; seq 40 | tenure sweep l -j 40 -- true";
    Sandbox::new().shell(sweep).finish().exits(0).says("leaves room for only");
}
