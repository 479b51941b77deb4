//! A store given as a URL is never taken for a folder.

use crate::support::{Sandbox, Spawn};

fn refuses(store: &str, cause: &str) {
    let sandbox = Sandbox::new();
    let done = sandbox.tenure("run l -- echo ran").env("TENURE_STORE", store).finish();
    assert!(!done.exits(125).prints("").says(cause).stderr.contains("hunter2"));
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn a_url_with_a_slip_in_it_is_refused() {
    for start in ["\"postgres://", "jdbc:postgresql://", "postgres:/", "redis://"] {
        refuses(&format!("{start}ann:hunter2@127.0.0.1/jobs"), "does not start with postgres://");
    }
}

#[test]
fn a_connection_string_is_refused() {
    for store in [
        "host=127.0.0.1 user=web password=hunter2 dbname=jobs",
        "'password = hunter2'",
        "Server=127.0.0.1;Password=hunter2",
    ] {
        refuses(store, "postgres://USER@HOST/DATABASE");
    }
    Sandbox::new().run("run l --store ./host=a -- true").exits(0);
}

#[cfg(not(feature = "postgres"))]
#[test]
fn without_the_feature_the_error_names_it() {
    refuses("postgres://ann:hunter2@127.0.0.1/jobs", "--features postgres");
}
