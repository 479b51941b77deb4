//! What a store that release 0.2.0 wrote must still say, in a folder or on a server.

use serde_json::json;

use super::{Sandbox, Spawn};

pub fn check_store_of_0_2_0(sandbox: &Sandbox) {
    // Before the migration is stored, and after.
    for _ in 0..2 {
        let backup = sandbox.status("backup");
        assert_eq!(
            (&backup["problems"], &backup["last_run"]["outcome"]),
            (&json!(["failed"]), &json!("succeeded"))
        );
        let history = sandbox.run("history backup --json").json();
        let outcomes = history.as_array().unwrap().iter().take(4).map(|run| run["outcome"].clone());
        assert_eq!(
            json!(outcomes.collect::<Vec<_>>()),
            json!(["succeeded", "failed", "succeeded", "released"])
        );
        sandbox.run("log backup --first-failure").exits(0).prints("no room\n");
        sandbox.run("run backup --every 36500d -- false").exits(0);
        sandbox.run("run schema --key v1 -- false").exits(0);
        assert_eq!(sandbox.status("report")["schedule"]["every"], "0 3 1 1 *");

        let (urls, gpu) = (sandbox.status("urls"), sandbox.status("gpu"));
        assert_eq!(
            (&urls["last_run"]["outcome"], &urls["last_run"]["mode"]),
            (&json!("partial"), &json!("worker"))
        );
        assert_eq!(sandbox.run("history urls --json").json()[0]["mode"], "worker");
        sandbox.run("status urls --failed").exits(0).prints("7\n");
        assert_eq!(
            (&gpu["holders"][0]["slot"], &gpu["holders"][0]["label"]),
            (&json!(0), &json!("long job"))
        );
        sandbox.job("run gpu --slots 2", "echo $TENURE_SLOT").finish().exits(0).prints("1\n");
        sandbox.run("run deploy -- true").exits(75).says("repairs");
        assert_eq!(sandbox.status("deploy")["holders"], json!([]));
        sandbox
            .run("run holder --also backup --also schema --also report --also urls -- true")
            .exits(0);
    }
    sandbox.run("run schema --key v2 -- false").exits(1);
    let mut next = sandbox.tenure("run dump --on-failure");
    next.args(["echo $TENURE_OUTCOME", "--", "true"]).finish().exits(0).prints("crashed\n");
}
