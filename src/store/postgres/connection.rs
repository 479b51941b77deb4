//! One connection, and the thread that all of a process's connections run on.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio_postgres::{AsyncMessage, Notification};

use super::address::Server;
use super::fault::Fault;
use crate::error::{Error, ErrorKind, Result};
use crate::os;

/// How long a connection that is no longer wanted has to say goodbye.
const GOODBYE: Duration = Duration::from_secs(1);

/// Dropping it closes the connection.
pub(super) struct Connection {
    pub driver: Arc<tokio_postgres::Client>,
    _in_use: oneshot::Sender<()>,
}

impl Connection {
    /// `listener` is given each notification, and `None` if the connection is lost.
    pub async fn open(
        server: &Server,
        mut listener: impl FnMut(Option<Notification>) + Send + 'static,
    ) -> Result<Self, Fault> {
        let connected = server.config.connect(server.tls.clone()).await;
        let (driver, mut socket) =
            connected.map_err(|error| match (error.into(), &server.passfile_fault) {
                (Fault::Refused(cause), Some(hint)) => Fault::Refused(format!("{cause}; {hint}")),
                (fault, _) => fault,
            })?;
        let task = tokio::spawn(async move {
            loop {
                match std::future::poll_fn(|context| socket.poll_message(context)).await {
                    Some(Ok(AsyncMessage::Notification(note))) => listener(Some(note)),
                    Some(Ok(_)) => {}
                    Some(Err(_)) => return listener(None),
                    None => return,
                }
            }
        });
        // By itself the task would wait for ever for the answers of a silent server.
        let (in_use, dropped) = oneshot::channel();
        tokio::spawn(async move {
            _ = dropped.await;
            tokio::time::sleep(GOODBYE).await;
            task.abort();
        });
        Ok(Self { driver: driver.into(), _in_use: in_use })
    }
}

/// The runtime of the connections' thread, which starts at first use, and again in a forked child.
pub(super) fn runtime() -> Result<Handle> {
    static RUNTIME: Mutex<Vec<(u32, Handle)>> = Mutex::new(Vec::new());
    let mut started = os::lock(&RUNTIME);
    if let Some((_, handle)) = started.last().filter(|(pid, _)| *pid == os::pid()) {
        return Ok(handle.clone());
    }
    let failed = |cause| Error::os("start a thread for the store", cause);
    let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("tenure-postgres".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>())).map_err(failed)?;
    started.push((os::pid(), handle.clone()));
    Ok(handle)
}

/// Runs `work` on the connections' thread and waits for it. Unlike tokio's `block_on`, this may be
/// called from inside the caller's own runtime.
pub(super) fn wait_for<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    runtime()?.spawn(async move { _ = sender.send(work.await) });
    receiver.recv().map_err(|_| Error::new(ErrorKind::Io, "the store's thread has failed"))?
}
