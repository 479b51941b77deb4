//! A contender: it runs one command after another, or one user of the library after another.

use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::arena::{Arena, Rules};
use crate::dice::Dice;
use crate::library::{TTL, Terms};
use crate::support::{Done, INTERRUPTED, KILLED, MINISH};

const ENTER: &str = r#"say() { echo "|$TENURE_NAME $ID $*" >>log; }
    die() { kill -9 $$; }
    say in $TENURE_FENCE $CAPACITY firm"#;

/// Raises the counter around a pause. It is overwritten in place, so a kill cannot empty it.
const WORK: &str = r#"if [ $CAPACITY = 1 ]; then read n <>$TENURE_NAME.count; fi
    $PAUSE
    if [ $CAPACITY = 1 ]; then echo $((n + 1)) 1<>$TENURE_NAME.count; say count $((n + 1)); fi
    say out"#;

/// Outlasts any TTL and grace, and has to be killed.
const HANG: &str = r#"trap '' TERM; i=0
    while [ $i -lt 30 ]; do say on; sleep 0.01; i=$((i + 1)); done"#;

const REFRESH: &str = r#"read n; n=${n#*[}; n=${n%%,*}; $PAUSE
    echo "[$((n + 1)),\"$ID\"]"; say out"#;

/// Work whose first half passes its test.
const TESTED: &str = r#"echo half >$TENURE_NAME.made; say spoilt; $PAUSE; $MISHAP
    say made; say out"#;

/// A run with no test leaves no mark if it dies, so this makes the file in one step.
const SCHEDULED: &str = r#"$PAUSE; $MISHAP
    say made $(date +%s%3N); echo whole >$TENURE_NAME.made; say out"#;

/// Succeeds, and is not the work.
const UNDO: &str = "rm -f $TENURE_NAME.made; say spoilt; say out";

const PERIOD: Duration = Duration::from_millis(300);

/// The exit code of work that fails on purpose.
const FAILED: i32 = 3;

pub fn contend(arena: &Arena<'_>, seat: usize, mut dice: Dice) {
    for round in (0..).take_while(|_| !arena.is_over()) {
        let rules = *dice.pick(&Rules::ALL);
        let lease = rules.lease(&arena.name);
        let mut call = Call { arena, seat, id: format!("{seat}.{round}"), lease, dice: &mut dice };
        match (seat % 3, rules, call.dice.below(12)) {
            (0, ..) => call.use_library(),
            (_, Rules::Rough, 0..3) => call.refresh(),
            (_, Rules::Detached, 0..3) => call.detach(),
            (_, Rules::Detached, 4..7) => call.work_unless_done(),
            (_, Rules::Detached, 7) => call.work_if_due(),
            (_, Rules::Detached, 8) => _ = call.work("run", &[], UNDO),
            (_, Rules::Rough | Rules::Detached, 3) if call.dice.one_in(4) => call.force(),
            _ => call.run(rules),
        }
    }
}

struct Call<'a> {
    arena: &'a Arena<'a>,
    seat: usize,
    id: String,
    lease: String,
    dice: &'a mut Dice,
}

impl Call<'_> {
    fn say(&self, event: &str) {
        self.arena.log.say(format_args!("{} {} {event}", self.lease, self.id));
    }

    /// Returns what it did if it exited 0. Being busy, stopped or killed is no error.
    fn finish(&mut self, mut command: Command) -> Option<Done> {
        command.env("ID", &self.id).env("PAUSE", self.dice.pick(&[":", ":", "sleep 0.002"]));
        let done = self.arena.expose(self.seat, &mut command);
        if done.stderr.contains("was damaged") {
            self.arena.log.say("note damaged records reported by the command");
        }
        match done.code() {
            0 => return Some(done),
            124 => self.arena.log.say("note jobs stopped at their TTL"),
            125 if done.stderr.contains("did not finish") => {
                self.arena.log.say("note callers refused for leftovers");
            }
            FAILED | 75 | KILLED | INTERRUPTED => {}
            code => self.say(&format!("error exit {code}: {}", done.stderr)),
        }
        None
    }

    /// Asks on `terms`, as options of the command.
    fn ask(&self, verb: &str, terms: &Terms) -> String {
        let Terms { capacity, wait, steals, priority, .. } = terms;
        let mode = match capacity {
            1 => String::new(),
            &Terms::SHARED => "--shared".into(),
            slots => format!("--slots {slots}"),
        };
        let wait = match wait.as_millis() {
            _ if *steals => "--steal".into(),
            0 => "--no-wait".into(),
            millis => format!("--wait={millis}ms --priority {priority}"),
        };
        let ttl = terms.expires.then(|| format!("--ttl {}ms", TTL.as_millis()));
        self.say("ask");
        format!("{verb} {} {mode} {wait} {}", self.lease, ttl.unwrap_or_default())
    }

    fn run(&mut self, rules: Rules) {
        let terms = Terms::choose(rules, self.dice, &self.arena.log);
        let script = match self.dice.below(4) {
            0 if terms.expires => format!("{ENTER}; {HANG}; {WORK}"),
            1 => format!("{ENTER}; ({WORK}) & wait $!"),
            _ => format!("{ENTER}; {WORK}"),
        };
        let mut job = self.arena.sandbox.job(&(self.ask("run", &terms) + " --grace 20ms"), &script);
        job.env("CAPACITY", terms.capacity.to_string());
        self.finish(job);
    }

    /// Runs `script` alone on the lease, and returns whether the call exited 0.
    fn work(&mut self, verb: &str, options: &[&str], script: &str) -> bool {
        let terms = Terms::choose(Rules::Detached, self.dice, &self.arena.log);
        let words = self.ask(verb, &Terms { capacity: 1, ..terms }) + " --grace 20ms";
        let mut job = self.arena.sandbox.tenure(&words);
        job.args(options).args(["--", MINISH, "-c", &format!("{ENTER}; {script}")]);
        let mishap = [":", ":", ":", &format!("exit {FAILED}"), "die"].map(String::from);
        job.env("CAPACITY", "1").env("MISHAP", self.dice.pick(&mishap));
        self.finish(job).is_some()
    }

    fn work_unless_done(&mut self) {
        let verb = *self.dice.pick(&["run", "once"]);
        let test = format!("test -s {}.made", self.lease);
        if self.work(verb, &["--unless", &test], TESTED) {
            self.say_done("done");
        }
    }

    fn work_if_due(&mut self) {
        let since = SystemTime::UNIX_EPOCH.elapsed().unwrap() - PERIOD;
        if self.work("run", &["--every", &format!("{}ms", PERIOD.as_millis())], SCHEDULED) {
            self.say_done(&format!("done {}", since.as_millis()));
        }
    }

    fn say_done(&self, event: &str) {
        self.say(event);
        self.arena.log.say("note callers told that work is done");
    }

    fn refresh(&mut self) {
        self.say("ask");
        let words = format!("refresh {} --lifetime 1ms --grace 20ms", self.lease);
        let mut job = self.arena.sandbox.job(&words, &format!("{ENTER}; {REFRESH}"));
        job.env("CAPACITY", "1");
        if let Some(value) = self.finish(job).map(|done| done.json()) {
            self.say(&format!("value {} {}", value[0], value[1].as_str().unwrap()));
        }
    }

    fn detach(&mut self) {
        let terms = Terms::choose(Rules::Detached, self.dice, &self.arena.log);
        let terms = Terms { expires: true, ..terms };
        let (sandbox, id) = (self.arena.sandbox, self.id.clone());
        let acquire = sandbox.tenure(&format!("{} --id {id} --json", self.ask("acquire", &terms)));
        let Some(receipt) = self.finish(acquire) else { return };
        self.say(&format!("in {} {} fenced", receipt.json()["fence"], terms.capacity));
        self.dice.dawdle(TTL / 8);
        self.say("out");
        if self.finish(sandbox.tenure(&format!("release {} --id {id}", self.lease))).is_some() {
            self.say("kept");
        }
    }

    fn force(&mut self) {
        self.arena.log.say("note forced releases");
        self.finish(self.arena.sandbox.tenure(&format!("release {} --force", self.lease)));
    }

    fn use_library(&mut self) {
        let role = format!("{} {} {}", self.arena.name, self.id, self.dice.roll());
        self.finish(self.arena.sandbox.child(&role));
    }
}
