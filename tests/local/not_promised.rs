//! Where exclusion ends, as the documentation says it does.

use std::fs::{self, File};

use crate::support::{Sandbox, Spawn};

#[test]
fn a_lease_holds_back_only_those_who_ask_in_the_same_store() {
    let sandbox = Sandbox::new();
    sandbox.write("job.lock", "");
    let _holder = sandbox.hold("run ./job.lock", &sandbox.gate("gate"));
    sandbox.run("run ./job.lock -- true").exits(75);
    sandbox.run("run job.lock -- true").exits(0);
    sandbox.run("run ./job.lock --store other -- true").exits(0);
    File::open(sandbox.path("job.lock")).unwrap().try_lock().unwrap();
}

#[test]
fn removing_a_leases_whole_folder_admits_a_second_holder() {
    let sandbox = Sandbox::new();
    let _guard = sandbox.lease("job").acquire().unwrap();
    fs::remove_dir_all(sandbox.lease_folder("job")).unwrap();
    sandbox.run("run job -- true").exits(0);
}

#[test]
fn removing_a_detached_claims_record_frees_the_lease() {
    let sandbox = Sandbox::new();
    sandbox.run("acquire job --id first --ttl 1h").exits(0);
    fs::remove_file(sandbox.lease_folder("job").join("record.json")).unwrap();
    sandbox.run("run job -- true").exits(0);
    sandbox.run("renew job --id first").exits(75);
}

#[test]
fn a_job_that_exits_75_can_be_told_from_busy_only_with_busy_exit() {
    let sandbox = Sandbox::new();
    sandbox.job("run job --busy-exit 9", "exit 75").finish().exits(75);
    let _guard = sandbox.lease("job").acquire().unwrap();
    sandbox.job("run job", "exit 75").finish().exits(75);
    sandbox.job("run job --busy-exit 9", "exit 75").finish().exits(9);
}
