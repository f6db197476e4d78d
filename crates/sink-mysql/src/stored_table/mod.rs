//! This sink's side of `verify`.

mod long_query;
mod repair;
mod selected;
mod table;

pub(crate) use self::table::open;
