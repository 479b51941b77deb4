//! `tenure run`.

use crate::support::Sandbox;

#[test]
fn a_second_copy_is_busy_and_names_the_holder() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    sandbox.run("run l -- true").exits(75).says(&format!("held by sh (pid {}", holder.pid()));
    gate.open();
    holder.finish().exits(0);
    sandbox.run("run l -- true").exits(0);
}
