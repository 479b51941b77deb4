//! What every store must do. Nothing here looks at a store's files.

mod run;
