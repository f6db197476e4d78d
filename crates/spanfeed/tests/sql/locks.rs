//! Locks between runs that share servers, in one process or in several.

use std::fs::File;

/// Released when it is dropped.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// For a run's use of a database's name.
    pub async fn database(name: &str) -> Self {
        Self::take(&format!("database-{name}"), true).await
    }

    /// For the source's global variables. Only a run that has them to itself may change them.
    pub async fn globals(is_exclusive: bool) -> Self {
        // Without a queue, runs that overlap would keep an exclusive one waiting for ever.
        let _queue = Self::take("queue", true).await;
        Self::take("globals", is_exclusive).await
    }

    async fn take(name: &str, is_exclusive: bool) -> Self {
        let folder = std::env::temp_dir().join("spanfeed-test-locks");
        std::fs::create_dir_all(&folder).unwrap();
        let file = File::create(folder.join(name)).unwrap();
        let wait = move || {
            if is_exclusive { file.lock() } else { file.lock_shared() }.unwrap();
            Self { _file: file }
        };
        tokio::task::spawn_blocking(wait).await.unwrap()
    }
}
