//! What every store must do. Nothing here looks at a store's files.

mod metrics;
mod run;
mod status;
