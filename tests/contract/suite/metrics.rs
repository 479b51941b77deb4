//! `tenure status --prometheus`.

use tenure::Guard;

use crate::support::{Sandbox, Spawn, has_tool};

/// Fills a store so that every metric has a sample.
fn fill(sandbox: &Sandbox) -> Guard {
    sandbox.run("run good -- true").exits(0);
    sandbox.job("run bad --every daily", "exit 3").finish().exits(3);
    sandbox.write("items", "a\nb\n");
    sandbox.run("sweep list --items items -- test a =").exits(123);
    sandbox.lease(r#"say "hi" \ é"#).acquire().unwrap()
}

#[test]
fn metrics_give_each_lease_its_state_and_last_run() {
    let sandbox = Sandbox::new();
    let _guard = fill(&sandbox);
    let metrics = sandbox.run("status --prometheus").exits(0).stdout;
    let store = format!(",store=\"{}\"", sandbox.open().location().replace('\\', r"\\"));
    assert!(
        metrics.lines().all(|line| line.starts_with('#') || line.contains(&store)),
        "{metrics}"
    );
    let metrics = metrics.replace(&store, "");
    let good = sandbox.lease("good").status().unwrap().last_success.unwrap();
    for sample in [
        r#"tenure_state{lease="say \"hi\" \\ é",state="held"} 1"#,
        r#"tenure_state{lease="good",state="held"} 0"#,
        r#"tenure_last_run_succeeded{lease="good"} 1"#,
        r#"tenure_healthy{lease="good"} 1"#,
        r#"tenure_healthy{lease="bad"} 0"#,
        r#"tenure_last_run_exit_code{lease="bad"} 3"#,
        r#"tenure_last_success_timestamp_seconds{lease="bad"} 0"#,
        r#"tenure_sweep_items_failed{lease="list"} 1"#,
        &format!(
            r#"tenure_last_success_timestamp_seconds{{lease="good"}} {}"#,
            good.as_millisecond() as f64 / 1000.0
        ),
    ] {
        assert!(metrics.lines().any(|line| line == sample), "{sample} is not in\n{metrics}");
    }
    assert!(!sandbox.run("status good --prometheus").exits(0).stdout.contains("\"bad\""));
}

#[test]
fn metrics_pass_promtool() {
    if !has_tool("promtool") {
        return;
    }
    let sandbox = Sandbox::new();
    let _guard = fill(&sandbox);
    sandbox.write("all", sandbox.run("status --prometheus").exits(0).stdout);
    let all = std::fs::File::open(sandbox.path("all")).unwrap();
    sandbox.command("promtool").args(["check", "metrics"]).stdin(all).finish().exits(0);
}

#[test]
fn the_documented_rule_fires_when_the_metrics_are_stale_or_missing() {
    if !has_tool("promtool") {
        return;
    }
    let sandbox = Sandbox::new();
    let rules = include_str!("../../../docs/monitoring.md").split("```yaml").nth(1).unwrap();
    let rule = rules.lines().find_map(|line| line.trim().strip_prefix("expr: ")).unwrap();
    for (healthy, written, fires) in
        [("1x60", "0+60x60", 0), ("0x60", "0+60x60", 1), ("1x60", "0x60", 1), ("_", "_", 1)]
    {
        let test = serde_json::json!({ "tests": [{
            "interval": "1m",
            "input_series": [
                { "series": "tenure_healthy", "values": healthy },
                { "series": "tenure_status_timestamp_seconds", "values": written },
            ],
            "promql_expr_test": [{
                "expr": format!("count({rule}) or vector(0)"),
                "eval_time": "30m",
                "exp_samples": [{ "labels": "{}", "value": fires }],
            }],
        }]});
        sandbox.write("test.json", test.to_string());
        sandbox.command("promtool").args(["test", "rules", "test.json"]).finish().exits(0);
    }
}
