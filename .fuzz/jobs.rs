//! Feeds the readers of files of jobs and of crontabs. They are part of the command, whose modules this includes.

#![no_main]
#![allow(dead_code)]

#[path = "../src/bin/tenure"]
mod command {
    pub mod bar;
    pub mod commands;
    pub mod exit;
    pub mod jobs;
    pub mod manual;
    pub mod misuse;
    pub mod options;
    pub mod outlook;
    pub mod output;
    pub mod prometheus;
    pub mod summary;
    pub mod table;
}
use command::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| jobs::fuzz::check(bytes));
