//! A random statement of each kind of DDL. The source may refuse it.

use fastrand::Rng;
use spanfeed_testkit::sql::quoted;

use super::catalog::{Catalog, Table, is_key_column};
use super::columns::{self, COLLATIONS};
use super::tables;
use crate::script::TableName;
use crate::source::values::{one_in, pick};
use crate::source::writer::Column;

pub struct Kind {
    pub name: &'static str,
    pub weight: usize,
    /// `None` if the kind does not suit the table.
    pub make: fn(&mut Maker) -> Option<String>,
}

const fn kind(name: &'static str, weight: usize, make: fn(&mut Maker) -> Option<String>) -> Kind {
    Kind { name, weight, make }
}

/// Kinds that suit few tables weigh more.
pub const KINDS: [Kind; 41] = [
    kind("add column", 6, |it| it.alter(Maker::add_column)),
    kind("drop column", 4, |it| it.alter(Maker::drop_column)),
    kind("modify column", 9, |it| it.alter(Maker::modify_column)),
    kind("rename column", 2, |it| it.alter(Maker::rename_column)),
    kind("change default", 2, |it| it.alter(Maker::change_default)),
    kind("add index", 4, |it| it.alter(Maker::add_index)),
    kind("drop index", 5, |it| it.alter(Maker::drop_index)),
    kind("change index", 3, |it| it.alter(Maker::change_index)),
    kind("add key", 3, |it| it.alter(Maker::add_key)),
    kind("drop key", 6, |it| it.alter(Maker::drop_key)),
    kind("replace key", 4, |it| it.alter(Maker::replace_key)),
    kind("table option", 3, |it| it.alter(Maker::table_option)),
    kind("character set", 2, |it| it.alter(Maker::character_set)),
    kind("time to live", 6, |it| it.alter(Maker::time_to_live)),
    kind("add check", 2, |it| it.alter(Maker::add_check)),
    kind("change check", 8, |it| it.alter(Maker::change_check)),
    kind("add foreign key", 3, |it| it.alter(Maker::add_foreign_key)),
    kind("drop foreign key", 12, |it| it.alter(Maker::drop_foreign_key)),
    kind("several changes", 6, |it| it.alter(Maker::several_changes)),
    kind("partition by", 3, |it| it.alter(Maker::partition_by)),
    kind("remove partitioning", 3, |it| it.alter(Maker::remove_partitioning)),
    kind("add partition", 6, |it| it.alter(Maker::add_partition)),
    kind("drop partition", 6, |it| it.alter(Maker::drop_partition)),
    kind("truncate partition", 6, |it| it.alter(Maker::truncate_partition)),
    kind("reorganize partition", 8, |it| it.alter(Maker::reorganize_partition)),
    kind("exchange partition", 8, |it| it.alter(Maker::exchange_partition)),
    kind("create table", 2, |it| Some(it.create_table())),
    kind("create table like", 2, |it| it.create_like()),
    kind("create child table", 3, |it| it.create_child()),
    kind("create temporary table", 1, |it| it.create_temporary()),
    kind("truncate table", 2, |it| Some(format!("TRUNCATE TABLE {}", it.own_name()))),
    kind("drop table", 1, |it| it.drop_table()),
    kind("rename table", 2, |it| it.rename_table()),
    kind("swap tables", 2, |it| it.swap_tables()),
    kind("create view", 3, |it| it.create_view()),
    kind("change view", 5, |it| it.change_view()),
    kind("create sequence", 3, |it| {
        Some(format!("CREATE SEQUENCE {} START 5", it.new_table_name("s")))
    }),
    kind("change sequence", 10, |it| it.change_sequence()),
    kind("use sequence", 10, |it| it.alter(Maker::use_sequence)),
    kind("alter database", 1, |it| it.alter_database()),
    kind("drop database", 1, |it| {
        Some(format!("DROP DATABASE {}", it.databases[1].to_uppercase()))
    }),
];

/// Makes one statement, most often about `table`.
pub struct Maker<'a> {
    pub random: &'a mut Rng,
    pub databases: &'a [String],
    pub current_database: &'a str,
    pub catalog: &'a Catalog,
    pub table: &'a Table,
    /// Another table, or the same.
    pub other: &'a Table,
    /// Must succeed first.
    pub preparations: Vec<String>,
    /// Every table that the statement names.
    pub named: Vec<TableName>,
}

/// Names and choices.
impl<'a> Maker<'a> {
    fn alter(&mut self, clause: fn(&mut Self) -> Option<String>) -> Option<String> {
        let name = self.own_name();
        Some(format!("ALTER TABLE {name} {}", clause(self)?))
    }

    fn own_name(&mut self) -> String {
        self.spell(&self.table.name)
    }

    /// In any letter case, and without its database where that is the current one.
    fn spell(&mut self, name: &TableName) -> String {
        if !self.named.contains(name) {
            self.named.push(name.clone());
        }
        let text = if name.database == self.current_database && self.random.bool() {
            quoted(&name.table)
        } else {
            name.quoted()
        };
        self.any_case(&text)
    }

    fn any_case(&mut self, text: &str) -> String {
        match self.random.u32(..5) {
            0 => text.to_ascii_uppercase(),
            1 => text.to_ascii_lowercase(),
            _ => text.to_owned(),
        }
    }

    fn new_name(&mut self, stem: &str) -> String {
        let ending = pick(self.random, &["", "", "", "Big", "-x", "表"]);
        format!("{stem}{}{ending}", self.random.u32(10..1000))
    }

    fn new_table_name(&mut self, stem: &str) -> String {
        let database = &self.databases[self.random.usize(..self.databases.len())];
        let name = TableName::new(database, &self.new_name(stem));
        self.spell(&name)
    }

    fn choose<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        self.random.choice(Vec::from_iter(items))
    }

    fn column(&mut self, suits: impl Fn(&Column) -> bool) -> Option<&'a Column> {
        self.choose(self.table.columns.iter().filter(|column| suits(column)))
    }

    fn column_name(&mut self, column: &Column) -> String {
        self.any_case(&quoted(&column.name))
    }

    /// The words, now and then.
    fn maybe(&mut self, words: &'static str) -> &'static str {
        if one_in(self.random, 4) { words } else { "" }
    }
}

/// Columns.
impl Maker<'_> {
    fn add_column(&mut self) -> Option<String> {
        let name = self.new_name("c");
        let definition = if one_in(self.random, 6) {
            let base = self.column(|_| true)?;
            columns::generated(self.random, &name, base, false)
        } else {
            let column = columns::any(self.random, name);
            columns::definition(self.random, &column)
        };
        Some(format!("ADD COLUMN {}{definition}{}", self.maybe("IF NOT EXISTS "), self.position()?))
    }

    fn drop_column(&mut self) -> Option<String> {
        let column = self.column(|it| !is_key_column(&it.name))?;
        Some(format!("DROP COLUMN {}{}", self.maybe("IF EXISTS "), self.column_name(column)))
    }

    fn modify_column(&mut self) -> Option<String> {
        let old = self.column(|it| !it.is_generated)?;
        let mut new =
            if one_in(self.random, 5) { old.clone() } else { columns::retyped(self.random, old) };
        // A NULL takes the key from a table that has only a unique one.
        let is_unusual = one_in(self.random, 5);
        new.is_nullable = if is_key_column(&old.name) { is_unusual } else { !is_unusual };
        let mut verb = "MODIFY".to_owned();
        if one_in(self.random, 4) {
            verb = format!("CHANGE {}", self.column_name(old));
            new.name = self.new_name(&old.name[..1]);
        }
        Some(format!("{verb} {}{}", columns::definition(self.random, &new), self.position()?))
    }

    fn rename_column(&mut self) -> Option<String> {
        let column = self.column(|_| true)?;
        let name = match self.random.u32(..3) {
            0 => column.name.to_ascii_uppercase(),
            _ => self.new_name(&column.name[..1]),
        };
        Some(format!("RENAME COLUMN {} TO {}", self.column_name(column), quoted(&name)))
    }

    fn change_default(&mut self) -> Option<String> {
        let column = self.column(|it| !it.is_generated)?;
        let change = match columns::default(self.random, column) {
            Some(default) if !one_in(self.random, 3) => format!("SET DEFAULT {default}"),
            _ => "DROP DEFAULT".into(),
        };
        Some(format!("ALTER COLUMN {} {change}", self.column_name(column)))
    }

    fn position(&mut self) -> Option<String> {
        let column = self.column(|_| true)?;
        Some(match self.random.u32(..5) {
            0 => " FIRST".into(),
            1 => format!(" AFTER {}", self.column_name(column)),
            _ => String::new(),
        })
    }
}

/// Indexes, constraints and options.
impl Maker<'_> {
    fn add_index(&mut self) -> Option<String> {
        let column = self.column(|it| it.base_type() != "vector")?;
        let name = quoted(&column.name);
        let mut parts = match column.base_type() {
            "json" => format!("(CAST({name}->'$.n' AS SIGNED ARRAY))"),
            "varchar" if one_in(self.random, 3) => format!("(LOWER({name}))"),
            _ => columns::index_part(self.random, column) + self.maybe(" DESC"),
        };
        if let Some(second) = self.column(|it| !columns::is_large(it) && it.name != column.name)
            && one_in(self.random, 3)
        {
            parts += &format!(", {}", self.column_name(second));
        }
        let unique = pick(self.random, &["", "UNIQUE "]);
        let is_global = !unique.is_empty() && self.table.partitioning().is_some();
        let option = if is_global { " GLOBAL" } else { self.maybe(" INVISIBLE COMMENT 'i'") };
        let name = quoted(&self.new_name("i"));
        Some(format!(
            "ADD {unique}INDEX {name} ({parts}){option}{}",
            self.maybe(", ALGORITHM = COPY")
        ))
    }

    fn drop_index(&mut self) -> Option<String> {
        let name = self.choose(self.table.indexes.keys())?;
        self.drop_named(name)
    }

    /// It may well be the table's last.
    fn drop_key(&mut self) -> Option<String> {
        let (name, _) = self.choose(self.table.indexes.iter().filter(|(_, is_key)| **is_key))?;
        self.drop_named(name)
    }

    fn replace_key(&mut self) -> Option<String> {
        let drop = self.drop_key()?;
        self.preparations.push(format!("ALTER TABLE {} {drop}", self.table.name.quoted()));
        self.add_key()
    }

    fn drop_named(&mut self, name: &str) -> Option<String> {
        if name == "PRIMARY" {
            return Some("DROP PRIMARY KEY".into());
        }
        Some(format!("DROP INDEX {}{}", self.maybe("IF EXISTS "), self.any_case(&quoted(name))))
    }

    fn change_index(&mut self) -> Option<String> {
        let name = self.choose(self.table.indexes.keys().filter(|name| *name != "PRIMARY"))?;
        let name = self.any_case(&quoted(name));
        Some(match self.random.u32(..4) {
            0 => format!("ALTER INDEX {name} VISIBLE"),
            1 => format!("ALTER INDEX {name} INVISIBLE"),
            _ => format!("RENAME INDEX {name} TO {}", quoted(&self.new_name("i"))),
        })
    }

    fn add_key(&mut self) -> Option<String> {
        let mut keys = self.table.key_columns();
        self.random.shuffle(&mut keys);
        let parts =
            Vec::from_iter(keys.iter().map(|it| columns::index_part(self.random, it))).join(", ");
        if self.table.indexes.contains_key("PRIMARY") {
            return Some(format!("ADD UNIQUE ({parts})"));
        }
        Some(format!("ADD PRIMARY KEY ({parts})"))
    }

    fn table_option(&mut self) -> Option<String> {
        let options = [
            r"COMMENT = 'it''s a\\b'",
            "COMMENT = ''",
            "AUTO_INCREMENT = 900",
            "FORCE AUTO_INCREMENT = 110",
            "AUTO_ID_CACHE = 50",
            "AUTO_RANDOM_BASE = 900",
            "SHARD_ROW_ID_BITS = 3",
            "ENGINE = MEMORY",
            "ATTRIBUTES = 'merge_option=allow'",
            "PLACEMENT POLICY = DEFAULT",
            "SET TIFLASH REPLICA 0",
        ];
        Some(pick(self.random, &options).into())
    }

    fn character_set(&mut self) -> Option<String> {
        let collation = pick(self.random, &COLLATIONS[..5]);
        let verb = pick(self.random, &["CONVERT TO ", ""]);
        Some(format!("{verb}CHARACTER SET utf8mb4 COLLATE {collation}"))
    }

    fn time_to_live(&mut self) -> Option<String> {
        if self.table.create.contains("TTL=") {
            return Some(pick(self.random, &["REMOVE TTL", "TTL_JOB_INTERVAL = '9h'"]).into());
        }
        let column =
            self.column(|it| ["date", "datetime", "timestamp"].contains(&it.base_type()))?;
        // So long that the source deletes no row while it is being compared.
        Some(format!("TTL = {} + INTERVAL 2000 YEAR", self.column_name(column)))
    }

    fn add_check(&mut self) -> Option<String> {
        let column = self.column(|it| columns::is_integer(it) || columns::is_text(it))?;
        let value = if columns::is_text(column) { "'oak7'" } else { "77" };
        // TiDB and MySQL both want the name to be unique in its database.
        let name = quoted(&self.new_name("rule"));
        let column = self.column_name(column);
        Some(format!(
            "ADD CONSTRAINT {name} CHECK ({column} <> {value}){}",
            self.maybe(" NOT ENFORCED")
        ))
    }

    fn change_check(&mut self) -> Option<String> {
        let name = self.choose(self.table.names("CONSTRAINT", "CHECK"))?;
        Some(match self.random.u32(..3) {
            0 => format!("ALTER CHECK {name} NOT ENFORCED"),
            1 => format!("ALTER CHECK {name} ENFORCED"),
            _ => format!("DROP CHECK {name}"),
        })
    }

    fn add_foreign_key(&mut self) -> Option<String> {
        let name = quoted(&self.new_name("ref"));
        let (type_name, reference) = self.reference(&name)?;
        self.preparations
            .push(format!("ALTER TABLE {} ADD {name} {type_name}", self.table.name.quoted()));
        Some(format!("ADD {reference}"))
    }

    fn drop_foreign_key(&mut self) -> Option<String> {
        Some(format!(
            "DROP FOREIGN KEY {}",
            self.choose(self.table.names("CONSTRAINT", "FOREIGN"))?
        ))
    }

    /// The type that `column` needs to refer to the other table, and the clause that makes it do so.
    fn reference(&mut self, column: &str) -> Option<(String, String)> {
        let key = *self.other.key_columns().first()?;
        let mut type_name = key.type_name.clone();
        if columns::is_text(key) {
            type_name += &format!(" COLLATE {}", key.collation);
        }
        let parent = format!("{} ({})", self.spell(&self.other.name), self.column_name(key));
        let actions = [
            "",
            " ON DELETE CASCADE ON UPDATE CASCADE",
            " ON DELETE SET NULL",
            " ON UPDATE RESTRICT",
        ];
        let action = pick(self.random, &actions);
        Some((type_name, format!("FOREIGN KEY ({column}) REFERENCES {parent}{action}")))
    }

    fn several_changes(&mut self) -> Option<String> {
        let mut makers = [
            Self::add_column,
            Self::add_column,
            Self::drop_column,
            Self::modify_column,
            Self::rename_column,
            Self::change_default,
            Self::add_index,
            Self::drop_index,
        ];
        self.random.shuffle(&mut makers);
        let clauses = Vec::from_iter(makers[..3].iter().filter_map(|make| make(self)));
        (clauses.len() > 1).then(|| clauses.join(", "))
    }
}

/// Partitions.
impl Maker<'_> {
    fn partition_by(&mut self) -> Option<String> {
        let key = self.choose(self.table.key_columns())?;
        Some(tables::partitioning(self.random, key)).filter(|clause| !clause.is_empty())
    }

    fn remove_partitioning(&mut self) -> Option<String> {
        self.table.partitioning().map(|_| "REMOVE PARTITIONING".into())
    }

    fn add_partition(&mut self) -> Option<String> {
        let name = quoted(&self.new_name("p"));
        let values = match self.table.partitioning()? {
            "HASH" | "KEY" => return Some("ADD PARTITION PARTITIONS 1".into()),
            "LIST" | "LIST COLUMNS" => {
                pick(self.random, &["VALUES IN (3, 7)", "VALUES IN (5)", "DEFAULT"])
            }
            _ => pick(self.random, &["VALUES LESS THAN (120)", "VALUES LESS THAN (MAXVALUE)"]),
        };
        Some(format!("ADD PARTITION (PARTITION {name} {values})"))
    }

    fn drop_partition(&mut self) -> Option<String> {
        Some(match self.table.partitioning()? {
            "HASH" | "KEY" => "COALESCE PARTITION 1".into(),
            _ => format!("DROP PARTITION {}{}", self.maybe("IF EXISTS "), self.partition()?),
        })
    }

    fn truncate_partition(&mut self) -> Option<String> {
        let partition = self.partition()?;
        Some(format!(
            "TRUNCATE PARTITION {}",
            if one_in(self.random, 6) { "ALL" } else { &partition }
        ))
    }

    fn reorganize_partition(&mut self) -> Option<String> {
        let [first, second] = [(); 2].map(|()| quoted(&self.new_name("p")));
        let (low, high) = match self.table.partitioning()? {
            "HASH" | "KEY" => return None,
            "LIST" | "LIST COLUMNS" => ("IN (0, 2)", "IN (1, 3)"),
            _ if self.table.create.contains("LESS THAN ('") => {
                ("LESS THAN ('p')", "LESS THAN (MAXVALUE)")
            }
            _ => ("LESS THAN (40)", "LESS THAN (MAXVALUE)"),
        };
        let all = self.table.names("PARTITION", "").join(", ");
        Some(format!(
            "REORGANIZE PARTITION {all} INTO (PARTITION {first} VALUES {low}, PARTITION {second} VALUES {high})"
        ))
    }

    /// With a new table that holds some of the partition's rows.
    fn exchange_partition(&mut self) -> Option<String> {
        let partition = self.partition()?;
        let table = self.table.name.quoted();
        let plain = self.new_table_name("t");
        let list = self.table.stored_columns();
        self.preparations = vec![
            format!("CREATE TABLE {plain} LIKE {table}"),
            format!("ALTER TABLE {plain} REMOVE PARTITIONING"),
            format!(
                "INSERT IGNORE INTO {plain} ({list}) SELECT {list} FROM {table} PARTITION ({partition}) LIMIT 2"
            ),
        ];
        Some(format!("EXCHANGE PARTITION {partition} WITH TABLE {plain}"))
    }

    fn partition(&mut self) -> Option<String> {
        self.table.partitioning()?;
        let name = self.choose(self.table.names("PARTITION", "")).unwrap_or("p0".into());
        Some(self.any_case(&name))
    }
}

/// Whole tables, views, sequences and databases.
impl Maker<'_> {
    fn create_table(&mut self) -> String {
        let name = self.new_table_name("t");
        format!(
            "CREATE TABLE {}{name} {}",
            self.maybe("IF NOT EXISTS "),
            tables::definition(self.random)
        )
    }

    fn create_like(&mut self) -> Option<String> {
        Some(format!("CREATE TABLE {} LIKE {}", self.new_table_name("t"), self.own_name()))
    }

    fn create_child(&mut self) -> Option<String> {
        let name = self.new_table_name("t");
        let (type_name, reference) = self.reference("ref")?;
        Some(format!("CREATE TABLE {name} (k1 int PRIMARY KEY, ref {type_name}, {reference})"))
    }

    fn create_temporary(&mut self) -> Option<String> {
        let name = self.new_table_name("temp");
        Some(format!(
            "CREATE GLOBAL TEMPORARY TABLE {name} (k1 int PRIMARY KEY) ON COMMIT DELETE ROWS"
        ))
    }

    fn drop_table(&mut self) -> Option<String> {
        if self.table.name == self.other.name || self.random.bool() {
            return Some(format!("DROP TABLE {}", self.own_name()));
        }
        Some(format!(
            "DROP TABLE IF EXISTS {}, absent, {}",
            self.own_name(),
            self.spell(&self.other.name)
        ))
    }

    fn rename_table(&mut self) -> Option<String> {
        let old = self.own_name();
        let new = self.new_table_name("t");
        Some(match self.random.u32(..2) {
            0 => format!("RENAME TABLE {old} TO {new}"),
            _ => format!("ALTER TABLE {old} RENAME TO {new}"),
        })
    }

    fn swap_tables(&mut self) -> Option<String> {
        if self.table.name == self.other.name {
            return None;
        }
        let first = self.own_name();
        let second = self.spell(&self.other.name);
        Some(format!("RENAME TABLE {first} TO swap, {second} TO {first}, swap TO {second}"))
    }

    fn create_view(&mut self) -> Option<String> {
        Some(format!("CREATE VIEW {} AS {}", self.new_table_name("v"), self.query()?))
    }

    fn change_view(&mut self) -> Option<String> {
        let view = self.choose(&self.catalog.views)?;
        let view = self.spell(view);
        Some(match self.random.u32(..3) {
            0 => format!("DROP VIEW {view}"),
            1 => format!("RENAME TABLE {view} TO {}", self.new_table_name("v")),
            _ => format!("CREATE OR REPLACE VIEW {view} AS {}", self.query()?),
        })
    }

    fn query(&mut self) -> Option<String> {
        let column = self.column(|_| true)?;
        let column = self.column_name(column);
        let table = self.own_name();
        Some(match self.random.u32(..3) {
            0 => format!("SELECT * FROM {table}"),
            1 => format!("SELECT COUNT({column}) AS n, 'it''s' AS word FROM {table} AS Alias"),
            _ => format!("SELECT {column} FROM {table} WHERE {column} IS NOT NULL"),
        })
    }

    fn change_sequence(&mut self) -> Option<String> {
        let sequence = self.choose(&self.catalog.sequences)?;
        let sequence = self.spell(sequence);
        Some(match self.random.u32(..3) {
            0 => format!("DROP SEQUENCE {sequence}"),
            1 => format!("RENAME TABLE {sequence} TO {}", self.new_table_name("s")),
            _ => format!("ALTER SEQUENCE {sequence} INCREMENT BY 3"),
        })
    }

    fn use_sequence(&mut self) -> Option<String> {
        let sequence = self.choose(&self.catalog.sequences)?;
        let sequence = self.spell(sequence);
        let column = self.column(|it| columns::is_integer(it) && !it.is_automatic)?;
        Some(format!(
            "ALTER COLUMN {} SET DEFAULT (NEXT VALUE FOR {sequence})",
            self.column_name(column)
        ))
    }

    fn alter_database(&mut self) -> Option<String> {
        let name = self.any_case(&self.table.name.database);
        Some(format!("ALTER DATABASE {name} COLLATE {}", pick(self.random, &COLLATIONS)))
    }
}
