//! Starts the servers of the SQL tests, prints the variables that name them, and keeps them until it is stopped.

use spanfeed_testkit::sql::{has_live_tidb, live_source, mysql_target, tidb_target};

#[tokio::main]
async fn main() {
    println!("export SPANFEED_TEST_MYSQL={}", mysql_target().await.addr);
    if has_live_tidb() {
        println!("export SPANFEED_TEST_TIDB_TARGET={}", tidb_target().await.addr);
        let source = live_source().await;
        println!("export SPANFEED_TEST_TIDB={}", source.tidb.addr);
        println!("export SPANFEED_TEST_PD={}", source.pd);
    }
    std::future::pending::<()>().await;
}
