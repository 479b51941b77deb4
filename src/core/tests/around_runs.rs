//! Who tells someone of a lease's health, what is owed to a hook, and a sweep's workers.

use super::*;

fn begins(bench: &mut Bench, who: Who, is_gone: fn(Owner) -> bool) -> bool {
    let place = Place { boot: BOOT, namespace: 1, start: 1 };
    let process = Some(Owner { pid: who, place });
    bench.by(who, |change| change.begin_telling(token(who), None, process, is_gone))
}

#[test]
fn one_caller_tells_until_it_has_ended_died_or_taken_too_long() {
    let mut bench = Bench::new();
    assert!(begins(&mut bench, 1, |_| false) && begins(&mut bench, 1, |_| false));
    bench.by(2, |change| change.end_telling(token(2), None));
    assert!(!begins(&mut bench, 2, |_| false));
    assert!(begins(&mut bench, 2, |_| true));
    bench.by(2, |change| change.end_telling(token(2), None));
    assert!(begins(&mut bench, 3, |_| false));
    bench.pass(secs(70) + TICK);
    assert!(begins(&mut bench, 4, |_| false));
}

#[test]
fn a_crash_is_handed_to_one_hook_at_a_time_until_one_has_been_told() {
    let mut bench = Bench::after([job(1)]);
    let crashed = bench.holder(1).fence;
    bench.world.dead.insert(1);
    [2, 3].into_iter().for_each(|who| _ = bench.grants(job(who).mode(Mode::Shared)));
    let mut take = |who, told| {
        let own = bench.holder(who);
        let owed = bench.by(who, |change| change.take_owed(Claimant::Own(&own), told));
        owed.unwrap().map(|owed| owed.fence)
    };
    assert_eq!([take(2, None), take(3, None), take(2, None)], [Some(crashed), None, Some(crashed)]);
    assert_eq!([take(2, Some(crashed)), take(3, None)], [None, None]);
}

#[test]
fn the_crash_of_a_job_that_only_held_the_lease_too_is_owed_to_nobody() {
    let mut bench = Bench::after([ClaimRequest { purpose: Purpose::Also, ..job(1) }]);
    bench.world.dead.insert(1);
    bench.grants(guard(2));
    assert_eq!(bench.record.account.owed, []);
}

fn crew() -> Bench {
    let mut bench = Bench::after([1, 2, 3].map(|who| guard(who).mode(Mode::Worker).ttl(10)));
    bench.record.sweep =
        Some(Progress { state: SweepState::Running, total: 9, done: 0, failed: 0 });
    bench
}

#[test]
fn a_worker_knows_the_others_and_drops_those_that_have_died() {
    let mut bench = crew();
    let (own, fences) = (bench.holder(1), [1, 2, 3].map(|who| bench.holder(who).fence));
    assert_eq!(bench.by(1, |change| change.workers(Claimant::Own(&own))), Ok(fences.into()));
    bench.world.dead.insert(2);
    let others = bench.by(1, |change| change.check_on_workers(Claimant::Own(&own))).unwrap();
    assert_eq!(others, [bench.holder(3)]);
    bench.record.is_incomplete = true;
    assert_eq!(bench.by(1, |change| change.workers(Claimant::Own(&own))), Err(Loss::Gone));
}

#[test]
fn a_worker_that_leaves_wakes_the_rest_and_only_the_last_interrupts_the_cycle() {
    let mut bench = crew();
    bench.end(1, Outcome::Released.into()).unwrap();
    assert_eq!(bench.wakes(), [(2, Wake::Now), (3, Wake::Now)]);
    for (who, state) in [(2, SweepState::Running), (3, SweepState::Interrupted)] {
        bench.end(who, Outcome::Released.into()).unwrap();
        assert_eq!(bench.record.sweep.unwrap().state, state);
    }
}

#[test]
fn there_is_news_when_a_lease_falls_ill_and_when_a_success_has_mended_it() {
    let mut bench = Bench::new();
    let checks = [None, Some(Trouble::Setup), Some(Trouble::Work)];
    let has_news = |bench: &Bench| checks.map(|it| bench.record.account.news(it).is_some());
    assert_eq!(has_news(&bench), [false, true, true]);
    for (trouble, then) in [(Trouble::Setup, [false, false, true]), (Trouble::Work, [false; 3])] {
        let alert = bench.record.account.news(Some(trouble)).unwrap();
        assert!(alert.is_some());
        bench.by(1, |change| change.end_telling(token(1), Some(alert)));
        assert_eq!(has_news(&bench), then);
    }
    assert!(bench.record.must_be_kept());
    bench.grants(guard(1));
    bench.release(1);
    assert_eq!(checks.map(|it| bench.record.account.news(it)), [Some(None), None, None]);
}

#[test]
fn a_follower_awaits_a_success_that_it_has_not_followed() {
    let (mut dump, mut upload) = (Bench::after([guard(1)]), Bench::after([guard(2)]));
    let awaits = |upload: &Bench, dump: &Bench, again| {
        upload.record.account.awaits(&name("dump"), dump.record.account.last_run(), again)
    };
    assert!(awaits(&upload, &dump, true));
    let followed = [(name("dump"), dump.record.fence)].into();
    dump.release(1);
    assert!(!awaits(&upload, &dump, false));
    let own = upload.holder(2);
    _ = upload.by(2, |change| change.follow(Claimant::Own(&own), &followed));
    upload.release(2);
    assert!(awaits(&upload, &dump, false) && !awaits(&upload, &dump, true));
    dump.grants(guard(1));
    dump.end(1, Outcome::Failed.into()).unwrap();
    assert!(awaits(&upload, &dump, true));
}

#[test]
fn a_job_that_stays_for_its_hook_owes_it_only_a_failure() {
    for (outcome, has_failure_hook, is_owed) in [
        (Outcome::Failed, true, true),
        (Outcome::Failed, false, false),
        (Outcome::Succeeded, true, false),
        (Outcome::Paused, true, false),
    ] {
        let mut request = job(1);
        if let HolderKind::Job(job) = &mut request.kind {
            job.has_failure_hook = has_failure_hook;
        }
        let mut bench = Bench::after([request]);
        let (own, ending) = (bench.holder(1), (outcome.into(), None));
        bench.by(1, |it| it.report(Claimant::Own(&own), ending, BOOT, secs(60).into())).unwrap();
        assert_eq!(bench.record.account.owed.len(), usize::from(is_owed), "{outcome}");
    }
}

#[test]
fn a_stop_is_owed_to_a_hook_only_if_the_work_had_no_supervisor_to_see_it() {
    for (mode, exit_code, is_owed) in [
        (Mode::Exclusive, None, true),
        (Mode::Exclusive, Some(1), false),
        (Mode::Shared, None, false),
    ] {
        let mut bench = Bench::after([job(1).mode(mode), guard(2).stealing()]);
        _ = bench.end(1, Ending::ran(Outcome::Killed, exit_code));
        assert_eq!(bench.outcomes(), [Outcome::Stolen]);
        assert_eq!(bench.record.account.owed.len(), usize::from(is_owed), "{mode:?} {exit_code:?}");
    }
}

#[test]
fn a_cycle_completes_with_any_worker_and_pauses_only_with_the_last() {
    use SweepState::{Completed, Paused, Running};
    for (said, states) in [(Completed, [Completed; 3]), (Paused, [Running, Running, Paused])] {
        let mut bench = crew();
        let seen = [1, 2, 3].map(|who| {
            let (own, note) = (bench.holder(who), Some(Note::SweepLeft(said)));
            let ending = Outcome::Released.into();
            bench.by(who, |it| it.release(Claimant::Own(&own), ending, note, BOOT)).unwrap();
            bench.record.sweep.unwrap().state
        });
        assert_eq!(seen, states);
    }
}

#[test]
fn a_workers_failure_counts_only_until_the_cycle_is_complete() {
    for (state, is_failing) in [(SweepState::Running, true), (SweepState::Completed, false)] {
        let mut bench = crew();
        bench.record.sweep.as_mut().unwrap().state = state;
        bench.end(1, Outcome::Failed.into()).unwrap();
        assert_eq!(bench.record.account.is_failing, is_failing);
        bench.release(2);
        assert!(bench.record.account.success.is_some());
    }
}

#[test]
fn a_worker_has_another_stopped_at_its_ttl_and_never_itself() {
    let mut bench = Bench::after([1, 2].map(|who| job(who).mode(Mode::Worker).ttl(10)));
    bench.pass(secs(11));
    let own = bench.holder(1);
    bench.by(1, |change| change.check_on_workers(Claimant::Own(&own))).unwrap();
    assert_eq!([1, 2].map(|who| bench.holder(who).stop().is_some()), [false, true]);
}

#[test]
fn an_item_that_has_run_is_not_held_to_blame_when_its_worker_dies() {
    let mut board = Board::new(2);
    [0, 1].into_iter().for_each(|item| board.start(item, 7));
    board.acquit(0);
    assert!(!board.has_free());
    board.reclaim(&[]);
    assert!(board.has_free());
    assert_eq!([0, 1].map(|item| board.strikes(item)), [0, 1]);
}
