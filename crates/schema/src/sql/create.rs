//! Definitions as SQL, for a session in UTC and in the default SQL mode. What only TiDB reads
//! stands in its comments.

use crate::definition::{
    Check, ColumnDefault, ColumnDefinition, DatabaseDefinition, Definition, ForeignKey, Index,
    IndexKind, IndexPart, Method, Partition, Partitioning, SequenceDefinition, TableDefinition,
    TidbOptions, Ttl, ViewDefinition,
};
use crate::quoting::{name, names, qualified, string};
use crate::{ColumnType, Flags};

pub fn statement(definition: &Definition) -> String {
    match definition {
        Definition::Database(it) => database(it),
        Definition::Table(it) => table(it),
        Definition::View(it) => view(it),
        Definition::Sequence(it) => sequence(it),
    }
}

pub fn database(db: &DatabaseDefinition) -> String {
    let defaults = charset(&db.charset, &db.collation);
    format!("CREATE DATABASE IF NOT EXISTS {}{defaults}", name(&db.name))
}

pub fn table(table: &TableDefinition) -> String {
    let mut parts = Vec::from_iter(table.columns.iter().map(|it| column(it, &table.collation)));
    parts.extend(table.indexes.iter().map(index));
    parts.extend(table.foreign_keys.iter().map(foreign_key));
    parts.extend(table.checks.iter().map(check));

    let kind = if table.is_temporary { "GLOBAL TEMPORARY TABLE" } else { "TABLE" };
    let mut text = format!("CREATE {kind} {table} ({})", parts.join(", "));
    text += &charset(&table.charset, &table.collation);
    if table.auto_increment > 1 {
        text += &format!(" AUTO_INCREMENT={}", table.auto_increment);
    }
    text += &comment(&table.comment);
    text += &tidb_options(&table.tidb);
    if let Some(layout) = &table.partitioning {
        text += &format!(" {}", partitioning(layout));
    }
    if table.is_temporary {
        text += " ON COMMIT DELETE ROWS";
    }
    text
}

/// It has no definer: the source's users need not exist where it is made.
pub fn view(view: &ViewDefinition) -> String {
    let ViewDefinition { algorithm, security, select, .. } = view;
    let mut text = format!("CREATE OR REPLACE ALGORITHM={algorithm} SQL SECURITY {security} VIEW ");
    text += &qualified(&view.db, &view.name);
    if !view.columns.is_empty() {
        text += &format!(" ({})", names(&view.columns));
    }
    format!("{text} AS {select}")
}

pub fn sequence(sequence: &SequenceDefinition) -> String {
    format!(
        "CREATE SEQUENCE IF NOT EXISTS {} {}{}",
        qualified(&sequence.db, &sequence.name),
        sequence_options(sequence),
        comment(&sequence.comment)
    )
}

pub fn sequence_options(sequence: &SequenceDefinition) -> String {
    let SequenceDefinition { start, increment, min, max, .. } = sequence;
    let cache = match sequence.cache {
        0 => "NOCACHE".into(),
        size => format!("CACHE {size}"),
    };
    let cycle = if sequence.cycles { "CYCLE" } else { "NOCYCLE" };
    format!(
        "START WITH {start} INCREMENT BY {increment} MINVALUE {min} MAXVALUE {max} {cache} {cycle}"
    )
}

/// Its name and all that follows. It states its collation unless that is `inherited`.
pub fn column(definition: &ColumnDefinition, inherited: &str) -> String {
    let column = &definition.column;
    let mut text = format!("{} {}", name(&column.name), column.full_type());
    if column.has_charset() && column.collation != inherited {
        text += &charset(column.charset(), &column.collation);
    }
    if let Some(generated) = &definition.generated {
        let storage = if generated.is_stored { "STORED" } else { "VIRTUAL" };
        text += &format!(" AS ({}) {storage}", generated.expression);
    }
    if !column.has(Flags::NULLABLE) {
        text += " NOT NULL";
    } else if definition.generated.is_none() {
        text += " NULL";
    }
    if let Some(value) = default(definition) {
        text += &format!(" DEFAULT {value}");
    }
    if definition.updates_to_now {
        text += &format!(" ON UPDATE {}", now(definition));
    }
    if column.auto_increment {
        text += " AUTO_INCREMENT";
    }
    text += &match definition.auto_random {
        None => String::new(),
        Some((shard, 0 | 64)) => format!(" /*T![auto_rand] AUTO_RANDOM({shard}) */"),
        Some((shard, range)) => format!(" /*T![auto_rand] AUTO_RANDOM({shard}, {range}) */"),
    };
    text + &comment(&column.comment)
}

/// What follows `DEFAULT`.
pub fn default(definition: &ColumnDefinition) -> Option<String> {
    Some(match definition.default.as_ref()? {
        ColumnDefault::Now => now(definition),
        ColumnDefault::Expression(expression) => format!("({expression})"),
        ColumnDefault::Sequence(expression) => expression.clone(),
        ColumnDefault::Literal(number) if definition.column.kind == ColumnType::Bit => {
            number.clone()
        }
        ColumnDefault::Literal(text) => string(text),
    })
}

pub fn index(index: &Index) -> String {
    let part = |part: &IndexPart| match part {
        IndexPart::Expression(expression) => format!("({expression})"),
        IndexPart::Column { name: column, prefix: None } => name(column),
        IndexPart::Column { name: column, prefix: Some(length) } => {
            format!("{}({length})", name(column))
        }
    };
    let own = name(&index.name);
    let parts = join(index.parts.iter().map(part));
    let mut text = match index.kind {
        IndexKind::Plain => format!("KEY {own} ({parts})"),
        IndexKind::Unique => format!("UNIQUE KEY {own} ({parts})"),
        IndexKind::Vector => format!("VECTOR INDEX {own} ({parts})"),
        IndexKind::Primary => {
            let non = if index.is_clustered { "" } else { "NON" };
            format!("PRIMARY KEY ({parts}) /*T![clustered_index] {non}CLUSTERED */")
        }
    };
    text += &comment(&index.comment);
    if index.is_invisible {
        text += " /*!80000 INVISIBLE */";
    }
    if index.is_global {
        text += " /*T![global_index] GLOBAL */";
    }
    if !index.condition.is_empty() {
        text += &format!(" WHERE {}", index.condition);
    }
    text
}

pub fn foreign_key(key: &ForeignKey) -> String {
    let mut text = format!(
        "CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({})",
        name(&key.name),
        names(&key.columns),
        qualified(&key.parent_db, &key.parent_table),
        names(&key.parent_columns)
    );
    for (event, action) in [("DELETE", &key.on_delete), ("UPDATE", &key.on_update)] {
        if !action.is_empty() {
            text += &format!(" ON {event} {action}");
        }
    }
    text
}

pub fn check(check: &Check) -> String {
    let enforcement = if check.is_enforced { "" } else { " NOT ENFORCED" };
    format!("CONSTRAINT {} CHECK ({}){enforcement}", name(&check.name), check.expression)
}

pub fn partitioning(layout: &Partitioning) -> String {
    let by = match (layout.method, names(&layout.columns)) {
        (Method::Key, columns) => format!("({columns})"),
        (_, columns) if columns.is_empty() => format!("({})", layout.expression),
        (_, columns) => format!("COLUMNS ({columns})"),
    };
    let is_plain =
        |(at, it): (usize, &Partition)| it.name == format!("p{at}") && it.comment.is_empty();
    let is_counted = matches!(layout.method, Method::Hash | Method::Key)
        && layout.partitions.iter().enumerate().all(is_plain);
    let list = match is_counted {
        true => format!("PARTITIONS {}", layout.partitions.len()),
        false => partitions(layout, &layout.partitions),
    };
    format!("PARTITION BY {} {by} {list}", method(layout.method))
}

pub fn method(method: Method) -> &'static str {
    match method {
        Method::Range => "RANGE",
        Method::Hash => "HASH",
        Method::List => "LIST",
        Method::Key => "KEY",
    }
}

/// Some partitions of `layout`, in parentheses.
pub fn partitions(layout: &Partitioning, partitions: &[Partition]) -> String {
    let tuple = |values: &Vec<String>| match &values[..] {
        [value] => value.clone(),
        values => format!("({})", values.join(", ")),
    };
    let partition = |it: &Partition| {
        let values = match layout.method {
            Method::Range if layout.columns.is_empty() && it.less_than == ["MAXVALUE"] => {
                " VALUES LESS THAN MAXVALUE".into()
            }
            Method::Range => format!(" VALUES LESS THAN ({})", it.less_than.join(", ")),
            Method::List if it.values.is_empty() => " DEFAULT".into(),
            Method::List => {
                let rest = it.is_default.then(|| "DEFAULT".to_owned());
                format!(" VALUES IN ({})", join(it.values.iter().map(tuple).chain(rest)))
            }
            Method::Hash | Method::Key => String::new(),
        };
        format!("PARTITION {}{values}{}", name(&it.name), comment(&it.comment))
    };
    format!("({})", join(partitions.iter().map(partition)))
}

/// It is always off, since the source's own expiry arrives as deletes.
pub fn ttl(ttl: &Ttl) -> String {
    let mut text =
        format!("TTL={} + INTERVAL {} TTL_ENABLE='OFF'", name(&ttl.column), ttl.interval);
    if !ttl.job_interval.is_empty() {
        text += &format!(" TTL_JOB_INTERVAL={}", string(&ttl.job_interval));
    }
    text
}

/// With a space before it.
pub fn charset(charset: &str, collation: &str) -> String {
    let parts = [("CHARACTER SET", charset), ("COLLATE", collation)];
    parts
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(what, value)| format!(" {what} {}", name(value)))
        .collect()
}

fn tidb_options(options: &TidbOptions) -> String {
    let numbers = [
        ("[auto_id_cache] AUTO_ID_CACHE", options.auto_id_cache as u64),
        ("[auto_rand_base] AUTO_RANDOM_BASE", options.auto_random_base),
        (" SHARD_ROW_ID_BITS", options.shard_row_id_bits),
        (" PRE_SPLIT_REGIONS", options.pre_split_regions),
    ];
    let numbers = numbers.iter().filter(|(_, value)| *value > 0);
    let mut text =
        String::from_iter(numbers.map(|(option, value)| format!(" /*T!{option}={value} */")));
    // A column's name could close the comment.
    if let Some(option) = options.ttl.as_ref().map(ttl).filter(|it| !it.contains("*/")) {
        text += &format!(" /*T![ttl] {option} */");
    }
    text
}

fn now(definition: &ColumnDefinition) -> String {
    match definition.column.fraction_digits() {
        0 => "CURRENT_TIMESTAMP".into(),
        digits => format!("CURRENT_TIMESTAMP({digits})"),
    }
}

fn comment(comment: &str) -> String {
    if comment.is_empty() { String::new() } else { format!(" COMMENT {}", string(comment)) }
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}
