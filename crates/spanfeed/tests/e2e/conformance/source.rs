//! One source for all modes. Each write goes to a raw key, a transactional key and a row.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use spanfeed_testkit::sim::{DEFAULT, tidb};
use spanfeed_testkit::txn::{Change, delete, put};
use spanfeed_testkit::{Api, Cluster, TxnClient};

use super::fixture::{KEYS, key_name};

const CREATE_DATABASE: u8 = 1;
const CREATE_TABLE: u8 = 3;
const PAUSE: Duration = Duration::from_millis(20);

pub struct Source {
    /// Of transactional keys.
    keys: TxnClient,
    /// TiDB's keys lie outside any keyspace.
    rows: TxnClient,
    table_id: i64,
    last_value: Cell<u64>,
    current: RefCell<BTreeMap<u64, u64>>,
}

impl Source {
    pub async fn on(cluster: &Cluster) -> Self {
        let rows = TxnClient::new(cluster.pd().clone(), Api::V1, 0);
        let db = tidb::database("d");
        let table = tidb::table("t", "id int, n int");
        let query = "CREATE TABLE t (id int PRIMARY KEY, n int)";
        commit(&rows, tidb::ddl(CREATE_DATABASE, &db, &Value::Null, "CREATE DATABASE d")).await;
        commit(&rows, tidb::ddl(CREATE_TABLE, &db, &table, query)).await;
        Self {
            keys: cluster.txn().clone(),
            rows,
            table_id: tidb::id_of(&table),
            last_value: Cell::new(0),
            current: RefCell::default(),
        }
    }

    pub fn current(&self) -> BTreeMap<u64, u64> {
        self.current.borrow().clone()
    }

    /// Gives `key` a new value. Returns a ts that none of the three writes is above.
    pub async fn put(&self, cluster: &Cluster, key: u64) -> u64 {
        self.last_value.update(|last| last + 1);
        let value = self.last_value.get();
        cluster.sim().put(DEFAULT, key_name(key), value.to_string());
        self.keys.put(key_name(key), value.to_string()).await;
        let cells = [(2, value.cast_signed().into())];
        let ts =
            commit(&self.rows, vec![tidb::put_row(self.table_id, key.cast_signed(), &cells)]).await;
        self.current.borrow_mut().insert(key, value);
        ts
    }

    /// Makes `count` puts and deletes of random keys, at a pace that lets a feed be in the middle of them.
    pub async fn churn(&self, cluster: &Cluster, count: usize) {
        let mut random = fastrand::Rng::with_seed(self.last_value.get());
        for _ in 0..count {
            let key = random.u64(..KEYS);
            let exists = self.current.borrow().contains_key(&key);
            if exists && random.u8(..5) == 0 {
                self.delete(cluster, key).await;
            } else {
                self.put(cluster, key).await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn delete(&self, cluster: &Cluster, key: u64) {
        cluster.sim().delete(DEFAULT, key_name(key));
        self.keys.delete(key_name(key)).await;
        commit(&self.rows, vec![(tidb::record_key(self.table_id, key.cast_signed()), None)]).await;
        self.current.borrow_mut().remove(&key);
    }
}

async fn commit(client: &TxnClient, writes: Vec<tidb::Write>) -> u64 {
    let change = |(key, value): tidb::Write| match value {
        Some(value) => put(key, value),
        None => delete(key),
    };
    let mut changes: Vec<Change> = writes.into_iter().map(change).collect();
    changes.sort();
    client.commit(&changes).await.commit_ts
}
