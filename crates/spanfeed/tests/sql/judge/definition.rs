//! The text of `SHOW CREATE TABLE`, as lines that can be compared.

use std::cell::RefCell;
use std::collections::HashMap;

use regex::Regex;
use spanfeed_testkit::sql::quoted;

use super::snapshot::{Kind, Object};

const CONSTRAINT_NAME: &str = r"^CONSTRAINT `(``|[^`])*` ";

/// What is not compared, and what takes its place.
const IGNORED: [(&str, &str); 9] = [
    (CONSTRAINT_NAME, ""),
    // Collations are compared as `SHOW FULL COLUMNS` gives them.
    (r"^(`.*?) CHARACTER SET \w+", "$1"),
    (r"^(`.*?) COLLATE \w+", "$1"),
    (r"^(`.*?` \w*int)\(\d+\)", "$1"),
    // MySQL gives a literal in an expression another character set each time it alters the table.
    (r"\b_(utf8\w*|latin1|ascii|gbk)'", "'"),
    // TiDB gives every such column this default, and shows it only if it was typed.
    (r"( year(\(4\))? NOT NULL) DEFAULT '0000'", "$1"),
    (r" AUTO_INCREMENT=\d+", ""),
    (r" /\*T!\[auto_rand_base\].*?\*/", ""),
    // A policy belongs to the source's cluster.
    (r" /\*T!\[placement\].*?\*/", ""),
];

/// A `CREATE TABLE` statement.
pub(super) struct Parts {
    head: String,
    /// Columns, indexes and constraints.
    pub items: Vec<String>,
    /// From the closing bracket on.
    pub options: String,
}

impl Parts {
    pub fn of(create: &str) -> Self {
        let (head, rest) = create.split_once('\n').unwrap();
        let (items, options) = rest.split_at(rest.find("\n)").unwrap());
        let item = |line: &str| line.trim().trim_end_matches(',').to_owned();
        let items = items.lines().map(item).collect();
        Self { head: head.into(), items, options: options.trim().into() }
    }

    pub fn join(&self) -> String {
        format!("{}\n{}\n{}", self.head, self.items.join(",\n"), self.options)
    }
}

/// The definition of `object`, which is `source` or stands for it in a target.
pub(super) fn lines(object: &Object, source: &Object) -> Vec<String> {
    let numbered = (1..).zip(&object.columns);
    let mut lines = Vec::from_iter(
        numbered
            .map(|(number, (name, collation))| format!("column {number} is {name} {collation}")),
    );
    if object.kind != Kind::Table {
        lines.push(object.create.clone());
        return lines;
    }
    let table = Parts::of(&with_named_partitions(&object.create));
    let counter = unindexed_counter(&Parts::of(&source.create));
    let items = table.items.iter().filter(|item| !is_foreign_key(item)).map(String::as_str);
    for line in items.chain(table.options.lines()).chain([table.head.as_str()]) {
        // The index that MySQL needs for such a column may have any name.
        if let Some(counter) = &counter
            && line.starts_with("KEY ")
            && line.ends_with(&format!(" ({counter})"))
        {
            lines.push(format!("KEY ({counter})"));
        } else {
            lines.push(with_folded_check(without_ignored(line)));
        }
    }
    lines.extend(foreign_keys(object));
    lines
}

/// TiDB keeps the names in a foreign key as they were typed, and qualifies more of them than MySQL.
pub(super) fn foreign_keys(table: &Object) -> Vec<String> {
    let own_database = format!("references {}.", quoted(&table.database.to_lowercase()));
    let plain = |item: &String| {
        let text = without_ignored(item).to_lowercase().replace(&own_database, "references ");
        replaced(&text.replace("`, `", "`,`"), " on (delete|update) no action", "")
    };
    Parts::of(&table.create).items.iter().filter(|item| is_foreign_key(item)).map(plain).collect()
}

/// A twin has no foreign keys, which would tie it to the tables that are being judged.
pub(super) fn for_twin(create: &str) -> String {
    let mut table = Parts::of(create);
    table.items.retain(|item| !is_foreign_key(item));
    for item in &mut table.items {
        *item = replaced(item, CONSTRAINT_NAME, "");
        // TiDB shows one pair of brackets more than it was given, and would keep it.
        *item = replaced(item, r"^CHECK \((\(.*\))\)", "CHECK $1");
    }
    table.options = without_ignored(&table.options);
    table.join()
}

/// The quoted name of an AUTO_INCREMENT column that leads no key.
pub(super) fn unindexed_counter(table: &Parts) -> Option<String> {
    let counter = table.items.iter().find(|item| item.contains(" AUTO_INCREMENT"))?;
    let name = column_name(counter)?;
    let leads = |item: &String| {
        let columns = item.split_once(" (").map_or("", |(_, columns)| columns);
        is_match(item, "^(PRIMARY |UNIQUE )?KEY ") && columns.starts_with(name)
    };
    (!table.items.iter().any(leads)).then(|| name.to_owned())
}

/// In its quotes, if the item is a column.
pub(super) fn column_name(item: &str) -> Option<&str> {
    Some(compiled("^`(``|[^`])*`").find(item)?.as_str())
}

pub(super) fn is_match(text: &str, pattern: &'static str) -> bool {
    compiled(pattern).is_match(text)
}

pub(super) fn replaced(text: &str, pattern: &'static str, replacement: &str) -> String {
    compiled(pattern).replace_all(text, replacement).into_owned()
}

/// MySQL shows `PARTITIONS 2` for the partitions `p0` and `p1`, unless their names were typed.
fn with_named_partitions(create: &str) -> String {
    let Some(found) = compiled(r"\nPARTITIONS (\d+) \*/$").captures(create) else {
        return create.to_owned();
    };
    let numbers = 0..found[1].parse::<u32>().unwrap();
    let list = Vec::from_iter(numbers.map(|number| format!("PARTITION p{number} ENGINE = InnoDB")));
    create.replace(&found[0], &format!("\n({}) */", list.join(",\n ")))
}

/// A check keeps the letter case that a column had when the check was made.
fn with_folded_check(line: String) -> String {
    if !line.starts_with("CHECK ") {
        return line;
    }
    let fold = |name: &regex::Captures<'_>| name[0].to_lowercase();
    compiled("`[^`]*`").replace_all(&line, fold).into_owned()
}

fn is_foreign_key(item: &str) -> bool {
    is_match(item, "^CONSTRAINT .* FOREIGN KEY ")
}

fn without_ignored(line: &str) -> String {
    let mut line = line.to_owned();
    for (pattern, replacement) in IGNORED {
        line = replaced(&line, pattern, replacement);
    }
    line
}

fn compiled(pattern: &'static str) -> Regex {
    thread_local!(static KNOWN: RefCell<HashMap<&'static str, Regex>> = RefCell::default());
    let compile = || Regex::new(pattern).unwrap();
    KNOWN.with_borrow_mut(|known| known.entry(pattern).or_insert_with(compile).clone())
}
