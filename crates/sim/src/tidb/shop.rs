//! A small database that keeps changing, for the playground and the demo.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Datum, Write, add_column, database, ddl, id_of, put_row, record_key, table};
use crate::{Cluster, DEFAULT};

const ITEMS: i64 = 50;
const GOODS: [&str; 6] = ["pen", "ink", "pad", "lamp", "mug", "stapler"];
const STEPS_PER_DDL: u64 = 25;
const COLUMNS_MAX: usize = 6;

/// The table `shop.item`, on a cluster of API V1 with transactional keys.
pub struct Shop {
    db: Value,
    table: Value,
    /// Each row's name and stock.
    pub items: BTreeMap<i64, (&'static str, i64)>,
    steps: u64,
    random: fastrand::Rng,
}

impl Shop {
    /// Creates it, with a few rows.
    pub fn open(cluster: &Cluster, seed: u64) -> Self {
        let db = database("shop");
        let table = table("item", "id int, name varchar, stock int");
        commit(cluster, ddl(1, &db, &Value::Null, "CREATE DATABASE shop"));
        commit(
            cluster,
            ddl(
                3,
                &db,
                &table,
                "CREATE TABLE item (id INT PRIMARY KEY, name VARCHAR(255), stock INT)",
            ),
        );
        let mut shop = Self {
            db,
            table,
            items: BTreeMap::new(),
            steps: 0,
            random: fastrand::Rng::with_seed(seed),
        };
        (0..5).for_each(|_| shop.step(cluster));
        shop
    }

    /// Changes a row, or now and then adds a column.
    pub fn step(&mut self, cluster: &Cluster) {
        self.steps += 1;
        let columns = self.table["cols"].as_array().map_or(0, Vec::len);
        if self.steps.is_multiple_of(STEPS_PER_DDL) && columns < COLUMNS_MAX {
            let name = format!("shelf{}", columns - 2);
            let column = add_column(&mut self.table, &format!("{name} int"));
            column["default"] = "1".into();
            column["origin_default"] = "1".into();
            return commit(
                cluster,
                ddl(
                    5,
                    &self.db,
                    &self.table,
                    &format!("ALTER TABLE item ADD COLUMN {name} INT DEFAULT 1"),
                ),
            );
        }
        let id = self.random.i64(1..=ITEMS);
        let table = id_of(&self.table);
        let write = if self.random.u8(..4) == 0 && self.items.remove(&id).is_some() {
            (record_key(table, id), None)
        } else {
            let name = GOODS[id as usize % GOODS.len()];
            let stock = self.random.i64(0..500);
            self.items.insert(id, (name, stock));
            put_row(table, id, &[(2, name.into()), (3, Datum::Int(stock))])
        };
        commit(cluster, vec![write]);
    }
}

fn commit(cluster: &Cluster, writes: Vec<Write>) {
    cluster.begin(DEFAULT).commit_in_one_phase(writes);
}
