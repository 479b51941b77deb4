//! What this back end assumes of the kernel.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::*;
use crate::os::backend::search::Search;
use crate::os::backend::wait::{Source, is_ready, wait};
use crate::os::backend::{Lent, RecordFile, is_gone, process};

fn becomes_ready(source: Source<'_>) -> bool {
    wait([source], Some(Instant::now() + Duration::from_secs(60))).unwrap()
}

/// One of Apple's own programs, which lasts until its input is closed.
fn cat() -> Command {
    let mut command = Command::new("/bin/cat");
    command.stdin(Stdio::piped());
    command
}

fn end(mut child: Child) {
    assert!(child.wait().unwrap().success());
}

#[test]
fn another_users_process_is_seen() {
    let launchd = process(1).unwrap();
    assert!(!is_gone(launchd) && exit_handle(1).is_some());
    assert_eq!((owner(1), program_of(1).as_deref()), (Some(0), Some("launchd")));
}

#[test]
fn a_child_is_listed_and_its_end_is_heard() {
    let child = cat().spawn().unwrap();
    let (started, exit) = (process(child.id()).unwrap(), exit_handle(child.id()).unwrap());
    assert!(started.start > process(std::process::id()).unwrap().start);
    assert!(children(std::process::id()).contains(&started.pid) && !is_ready(&exit));
    end(child);
    assert!(becomes_ready(Source(exit.as_fd())) && is_gone(started));
}

#[test]
fn the_removal_of_a_fifo_is_heard_while_its_keeper_lives() {
    let folder = tempfile::tempdir().unwrap();
    let (opened, path) = (fs::File::open(&folder).unwrap(), folder.path().join("fifo"));
    make_fifo(opened.as_fd(), folder.path(), "fifo".as_ref()).unwrap();
    let fifo = fs::File::options().read(true).write(true).open(&path).unwrap();
    let handle = keeper_handle(fifo.as_fd(), std::process::id()).unwrap();
    rustix::io::write(&fifo, b"!").unwrap();
    assert!(!is_ready(&handle));
    fs::remove_file(path).unwrap();
    assert!(becomes_ready(Source(handle.as_fd())));
}

#[test]
fn one_of_apples_programs_is_known_by_the_descriptor_that_it_was_lent() {
    let file = memory_file().unwrap();
    let marker = Lent::marker(file.try_clone().unwrap().into()).unwrap().marks.unwrap();
    let child = cat().stdout(file).spawn().unwrap();
    assert!(holds_lent(child.id(), marker).unwrap());
    end(child);
}

#[test]
fn an_orphan_is_found_by_the_parent_that_it_lost() {
    // The subshell never execs, and lasts until its input is closed.
    let script = "read -r _; exec 3<&0; (read -r _ <&3) & echo $!";
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut parent = shell.spawn().unwrap();
    let (input, root) = (parent.stdin.take().unwrap(), process(parent.id()).unwrap());
    rustix::io::write(&input, b"\n").unwrap();
    let orphan = BufReader::new(parent.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    end(parent);
    let found = Search { roots: &[root], ..Search::default() }.run();
    assert_eq!(found, [process(orphan.parse().unwrap()).unwrap()]);
}

#[test]
fn a_folders_entries_its_record_and_its_removal_are_reported() {
    let above = tempfile::tempdir().unwrap();
    let (folder, mut watch) = (above.path().join("l"), FolderWatch::new().unwrap());
    fs::create_dir(&folder).unwrap();
    let key = watch.add(&folder).unwrap();
    let mut expect = |entry: &str| {
        assert!(becomes_ready(watch.source().unwrap()));
        assert!(watch.take().unwrap().contains(&(key, entry.into())), "{entry}");
    };
    // The record is made, and then written in place.
    for entry in ["other", RecordFile::NAME, RecordFile::NAME] {
        fs::write(folder.join(entry), "text").unwrap();
        expect(entry);
    }
    fs::remove_dir_all(&folder).unwrap();
    expect("");
}
