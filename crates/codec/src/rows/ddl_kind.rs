//! Canal's names for the kinds of DDL, which `simple` has too.

use spanfeed_schema::Action;

pub fn ddl_kind(action: Action) -> &'static str {
    match action.0 {
        3 => "CREATE",
        4 => "ERASE",
        14 => "RENAME",
        11 => "TRUNCATE",
        7 | 9 | 32 => "CINDEX",
        8 | 10 | 33 => "DINDEX",
        5 | 6 | 12 | 13 | 15 | 17..=20 | 22 | 23 | 37 | 38 | 41 | 61 | 64 | 71 | 72 => "ALTER",
        _ => "QUERY",
    }
}
