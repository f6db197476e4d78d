//! Transactions: the commands that change locks and versions, and the rows that feeds get of them.

mod command;
mod harm;
mod pessimistic;
mod prewrite;
mod rows;
mod settle;
mod staged;
mod status;

pub use self::command::{Answer, Command, abort, key_error};
pub use self::staged::{Commit, Txn};
