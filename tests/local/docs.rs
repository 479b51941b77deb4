//! The documentation's examples run, and its reference is complete.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Sandbox, Spawn, has_tool};
use crate::usage::{options, subcommands};

/// Comes before a block that installs something, needs root, or would run these tests again.
const NOT_RUN: &str = "<!-- not run by the tests -->\n";

/// What the examples take to be there. `curl` reaches no network.
const SCRIPTS: [(&str, &str); 6] = [
    ("backup.sh", "echo done >>backups"),
    ("import.sh", "true"),
    ("prewarm.sh", "echo warm >cache.db"),
    ("rotate.sh", r#"echo "{\"access_token\": \"t$$\", \"expires_in\": 3600}""#),
    ("pg_dump", "echo tables"),
    ("curl", r#"case "$*" in *"-T - "*) cat >/dev/null; esac"#),
];

fn in_project(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(page: impl AsRef<Path>) -> String {
    fs::read_to_string(in_project(page)).unwrap()
}

/// A page's fenced blocks in one language, but for those marked [`NOT_RUN`].
fn blocks(page: &str, language: &str) -> Vec<String> {
    let (text, fence) = (read(page), format!("```{language}\n"));
    let starts = text.match_indices(&fence).filter(|(at, _)| !text[..*at].ends_with(NOT_RUN));
    let body = |at: usize| text[at + fence.len()..].split("```").next().unwrap().to_owned();
    let all: Vec<_> = starts.map(|(at, _)| body(at)).collect();
    assert!(!all.is_empty(), "{page} has no {language}");
    all
}

/// Runs an example in a sandbox of its own, where every command in it must succeed.
fn run_example(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, body) in SCRIPTS {
        sandbox.install(name, format!("#!/bin/sh\n{body}\n"));
    }
    sandbox.write("urls.txt", "https://a.example\nhttps://b.example\n");
    let mut shell = sandbox.shell(&format!("PATH=$PWD:$PATH; set -ex\n{script}"));
    shell.env("HOME", sandbox.path("home")).finish().exits(0);
    sandbox
}

#[test]
fn the_shell_examples_run() {
    let pages =
        ["commands", "format", "jobs", "monitoring", "once", "recipes", "schedules", "sweeps"];
    for page in pages.map(|it| format!("docs/{it}.md")).into_iter().chain(["README.md".into()]) {
        blocks(&page, "sh").iter().for_each(|script| _ = run_example(script));
    }
}

#[test]
fn the_crontab_line_runs_its_job() {
    let crontab = blocks("docs/recipes.md", "crontab").concat();
    let (_, command) = crontab.split_once("* * * *").unwrap();
    assert_eq!(run_example(command).read("app.sql"), "tables\n");
}

#[test]
fn the_file_of_jobs_runs() {
    let file = blocks("docs/jobs-file.md", "toml").concat();
    let calls = "tenure jobs start jobs.toml dump; tenure jobs tick jobs.toml";
    let sandbox = run_example(&format!("cat >jobs.toml <<'END'\n{file}END\n{calls}"));
    assert_eq!(sandbox.status("upload")["last_run"]["outcome"], "succeeded");
}

#[test]
fn the_alert_rules_pass_promtool() {
    if !has_tool("promtool") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("rules.yml", blocks("docs/monitoring.md", "yaml").concat());
    sandbox.shell("promtool check rules rules.yml").finish().exits(0);
}

#[test]
fn the_reference_has_every_subcommand_option_field_and_metric() {
    let (sandbox, reference) = (Sandbox::new(), read("docs/commands.md"));
    for (name, help) in subcommands(&sandbox) {
        assert!(reference.contains(&format!("`{name}`")), "{name}");
        for option in options(&help) {
            assert!(reference.contains(&format!("--{option}")), "{name} --{option}");
        }
    }

    sandbox
        .shell("echo a | tenure sweep job -- true; tenure acquire job --ttl 1h")
        .finish()
        .exits(0);
    let (status, monitoring) = (sandbox.status("job"), read("docs/monitoring.md"));
    for object in [&status, &status["holders"][0], &status["last_run"], &status["sweep"]] {
        for field in object.as_object().unwrap().keys() {
            assert!(monitoring.contains(&format!("`{field}`")), "{field}");
        }
    }
    let metrics = sandbox.run("status --prometheus").stdout;
    for metric in metrics.lines().filter_map(|line| Some(line.split_once('{')?.0)) {
        assert!(monitoring.contains(&format!("`{metric}`")), "{metric}");
    }
}

/// The files under a folder of the project whose names end in `.extension`.
fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(in_project(folder)).unwrap().map(|entry| entry.unwrap().path());
    let all =
        paths.flat_map(|path| if path.is_dir() { files(path, extension) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

#[test]
fn every_guarantee_names_tests_that_exist() {
    let source: String = ["src", "tests"].iter().flat_map(|it| files(it, "rs")).map(read).collect();
    let page = read("docs/guarantees.md");
    let named = page.lines().filter_map(|line| line.strip_suffix("`)")?.rsplit_once("(`"));
    let names: Vec<_> = named.map(|(_, name)| name).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(source.contains(&format!("fn {name}()")), "there is no test {name:?}");
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    for page in files("docs", "md").into_iter().chain(["README.md", "CHANGELOG.md"].map(in_project))
    {
        let text = read(&page);
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section =
                || read(&target).lines().any(|it| it.starts_with('#') && anchor(it) == section);
            assert!(target.exists() && (section.is_empty() || has_section()), "{page:?}: {link}");
        }
    }
}
