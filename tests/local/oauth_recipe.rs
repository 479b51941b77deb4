//! The scripts in `docs/oauth.md`, run as they stand there against the example's server.

#[path = "../../examples/oauth/server.rs"]
mod server;

use server::Server;

use crate::support::{Done, Process, Sandbox, Spawn, has_tool};

struct Recipe {
    sandbox: Sandbox,
    server: Server,
}

impl Recipe {
    fn logged_in() -> Option<Self> {
        (has_tool("curl") && has_tool("jq")).then_some(())?;
        let (sandbox, server) = (Sandbox::new(), Server::start().unwrap());
        for name in ["rotate.sh", "api.sh"] {
            let mut blocks = include_str!("../../docs/oauth.md").split("```");
            let block = blocks.find(|block| block.contains(&format!("#!/bin/sh\n# {name}")));
            sandbox.write("text", block.unwrap().strip_prefix("sh\n").unwrap());
            // A file that this process had open for writing may be too busy to run.
            sandbox.shell(&format!("cp text {name}; chmod +x {name}")).finish().exits(0);
        }
        sandbox.write("token.json", server.log_in().to_string());
        Some(Self { sandbox, server })
    }

    fn call(&self, callers: usize) -> Vec<Done> {
        let start = |_| {
            let mut command = self.sandbox.shell(&format!("./api.sh {}/api", self.server.url));
            command.env("TOKEN_URL", format!("{}/token", self.server.url));
            command.envs([("TOKEN_FILE", "token.json"), ("CLIENT_ID", "test"), ("no_proxy", "*")]);
            command.env("CURL_HOME", self.sandbox.path("")).start()
        };
        (0..callers).map(start).collect::<Vec<_>>().into_iter().map(Process::finish).collect()
    }

    fn call_once(&self) -> Done {
        self.call(1).remove(0)
    }
}

#[test]
fn twenty_callers_that_meet_a_401_cause_one_refresh() {
    let Some(recipe) = Recipe::logged_in() else { return };
    for caller in recipe.call(20) {
        caller.exits(0).prints("\"hello\"\n");
    }
    assert_eq!(recipe.server.state().refreshes, 1);
}

#[test]
fn a_second_401_is_not_retried_and_the_rotated_token_works_next_time() {
    let Some(recipe) = Recipe::logged_in() else { return };
    recipe.server.state().refuses_all = true;
    for round in 1..=2 {
        recipe.call_once().exits(1).says("answered 401");
        let state = recipe.server.state();
        assert_eq!((state.calls, state.refreshes, state.revoked), (2 * round, round, false));
    }
}

#[test]
fn a_passing_failure_leaves_the_session_alive() {
    let Some(recipe) = Recipe::logged_in() else { return };
    recipe.server.state().unavailable = true;
    recipe.call_once().exits(69).says("answered 503");
    recipe.server.state().unavailable = false;
    recipe.call_once().exits(0);
}

#[test]
fn a_session_that_is_gone_is_told_apart_and_never_loops() {
    let Some(recipe) = Recipe::logged_in() else { return };
    let spent = recipe.sandbox.read("token.json");
    recipe.call_once().exits(0);
    recipe.sandbox.write("token.json", spent);
    // The server answers the reuse with 400, and anything after it with 401.
    for refreshes in [2, 3] {
        recipe.call_once().exits(77).says("log in again");
        assert_eq!(recipe.server.state().refreshes, refreshes);
    }
    recipe.sandbox.write("token.json", "");
    recipe.call_once().exits(77).says("not logged in");
}

#[test]
fn a_null_or_empty_refresh_token_does_not_replace_the_good_one() {
    for blank in [serde_json::Value::Null, "".into()] {
        let Some(recipe) = Recipe::logged_in() else { return };
        recipe.server.state().unrotated = Some(blank);
        recipe.call_once().exits(0);
        assert!(recipe.sandbox.read("token.json").contains("refresh-0"));
    }
}
