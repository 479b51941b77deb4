//! Preparing the statements that a connection keeps sending, as a sweep's does.
//!
//! Planning a change takes the server longer than making it, and meanwhile the changes of others
//! outdate it. Preparing costs round trips, which most connections would never earn back.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, Statement};

use crate::os::lock;

/// How often a statement is sent before it is prepared.
const OFTEN: u32 = 16;

/// Has the server keep one plan, which stays good when a table that was small has grown.
const KEEP_PLANS: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off";

#[derive(Default)]
pub(super) struct Prepared(Mutex<HashMap<String, Use>>);

enum Use {
    Counted(u32),
    Prepared(Statement),
}

impl Prepared {
    /// Counts a use of `sql`, and returns its prepared form if it has earned one.
    pub async fn get(
        &self,
        driver: &Client,
        sql: &str,
        types: &[Type],
    ) -> Result<Option<Statement>, Error> {
        match lock(&self.0).entry(sql.into()).or_insert(Use::Counted(0)) {
            Use::Prepared(statement) => return Ok(Some(statement.clone())),
            Use::Counted(OFTEN) => {}
            Use::Counted(uses) => {
                *uses += 1;
                return Ok(None);
            }
        }
        driver.batch_execute(KEEP_PLANS).await?;
        let statement = driver.prepare_typed(sql, types).await?;
        lock(&self.0).insert(sql.into(), Use::Prepared(statement.clone()));
        Ok(Some(statement))
    }
}
