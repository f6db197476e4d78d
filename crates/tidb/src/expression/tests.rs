//! What is refused. The results of all else are held against a recording of TiDB, through the binary.

use spanfeed_schema::{Column, ColumnType, TableSchema};

use super::Condition;

fn refusal(text: &str) -> String {
    let column = |name: &str, kind| Column { name: name.into(), kind, ..Column::default() };
    let table = TableSchema {
        columns: vec![
            column("n", ColumnType::Int),
            column("j", ColumnType::Json),
            column("d", ColumnType::Date),
            column("t", ColumnType::Time),
        ],
        virtual_columns: vec![("v".into(), "n + 1".into())],
        ..TableSchema::default()
    };
    let bound = Condition::parse(text).and_then(|condition| condition.bind(&table));
    bound.err().unwrap_or_default()
}

#[test]
fn what_cannot_be_evaluated_is_refused_by_name() {
    for (text, wanted) in [
        ("j IS NOT NULL AND N > 1", ""),
        ("d < NOW()", "the function NOW is not supported"),
        ("json_extract(j, '$.a') = 1", "the function json_extract is not supported"),
        ("abs(n, 1)", "the function abs cannot take 2 arguments"),
        ("n = 1 XOR n = 2", "the operator XOR is not supported"),
        ("n IN (SELECT 1)", "n IN (SELECT 1) is not supported"),
        ("n = 1; DROP TABLE t", "; follows its end"),
        ("j = 1", "the JSON column `j` can only be tested with IS NULL"),
        ("x = 1", "the table has no column `x`"),
        ("v = 1", "the table has no stored column `v`"),
        ("d = t", "a date cannot be compared with a TIME"),
        ("IFNULL(n, 'x') = 1", "the results of IF, IFNULL, COALESCE or CASE must be of one type"),
    ] {
        assert_eq!(refusal(text), wanted, "{text}");
    }
}

#[test]
fn long_lists_are_taken_and_deep_nesting_is_refused() {
    assert_eq!(refusal(&["n = 1"; 600].join(" OR ")), "");
    assert_eq!(refusal(&format!("n IN ({})", ["12345"; 9000].join(","))), "");
    assert!(refusal(&["n = 1"; 5000].join(" OR ")).contains("more than 2000"));
    assert!(refusal(&["n"; 900].join("+")).contains("nested more than 32"));
    assert!(refusal(&format!("{}n{}", "(".repeat(900), ")".repeat(900))).contains("recursion"));
}
