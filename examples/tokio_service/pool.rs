//! An in-memory substitute for a database client. Like a real one, it opens its connection on first
//! use, as a task of the current runtime, and fails if that task has ended.

use std::collections::HashMap;
use std::io;
use std::sync::OnceLock;

use tokio::sync::{mpsc, oneshot};

const MAX_QUEUED_QUERIES: usize = 64;

/// A path, and the channel for its owner.
type Query = (String, oneshot::Sender<Option<String>>);

pub struct Pool {
    owners: HashMap<String, String>,
    connection: OnceLock<mpsc::Sender<Query>>,
}

impl Pool {
    /// Takes pairs of a path and its owner.
    pub fn new<'a>(rows: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let owners = rows.into_iter().map(|(path, owner)| (path.into(), owner.into())).collect();
        Self { owners, connection: OnceLock::new() }
    }

    pub async fn query_owner(&self, path: &str) -> io::Result<Option<String>> {
        let connection = self.connection.get_or_init(|| self.open_connection());
        let (sender, receiver) = oneshot::channel();
        connection.send((path.to_owned(), sender)).await.map_err(|_| describe_disconnection())?;
        receiver.await.map_err(|_| describe_disconnection())
    }

    pub fn check_health(&self) -> io::Result<()> {
        match self.connection.get() {
            Some(connection) if connection.is_closed() => Err(describe_disconnection()),
            _ => Ok(()),
        }
    }

    fn open_connection(&self) -> mpsc::Sender<Query> {
        let (sender, mut queries) = mpsc::channel::<Query>(MAX_QUEUED_QUERIES);
        let owners = self.owners.clone();
        tokio::spawn(async move {
            while let Some((path, response)) = queries.recv().await {
                _ = response.send(owners.get(&path).cloned());
            }
        });
        sender
    }
}

fn describe_disconnection() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the database connection has closed")
}
