//! A user's DDL, respelled so that MySQL and TiDB both run it, and to the same effect as the source.

use super::tokens::{self, Token};

/// Options of the form `NAME [=] value` that only TiDB has, and the feature that its comments name.
const OPTIONS: [(&str, &str); 5] = [
    ("SHARD_ROW_ID_BITS", ""),
    ("PRE_SPLIT_REGIONS", ""),
    ("AUTO_ID_CACHE", "[auto_id_cache]"),
    ("AUTO_RANDOM_BASE", "[auto_rand_base]"),
    ("TTL_JOB_INTERVAL", "[ttl]"),
];
/// The source's own expiry arrives as deletes.
const TTL_OFF: &str = "/*T![ttl] TTL_ENABLE='OFF' */";

pub struct Statement(Vec<Token>);

impl Statement {
    pub fn new(sql: &str, sql_mode: u64) -> Self {
        let mut tokens = tokens::read(sql, sql_mode);
        while tokens.pop_if(|token| token.is(";")).is_some() {}
        Self(tokens)
    }

    pub fn split(self) -> Vec<Self> {
        self.0.split(|token| token.is(";")).map(|tokens| Self(tokens.to_vec())).collect()
    }

    pub fn skips_validation(&self) -> bool {
        self.0.last_chunk().is_some_and(|[without, validation]| {
            without.is("WITHOUT") && validation.is("VALIDATION")
        })
    }

    /// `defaults` are the charset and the collation to state, since a target's own would differ.
    pub fn for_database(mut self, defaults: Option<(&str, &str)>) -> String {
        if let Some(defaults) = defaults {
            self.state_defaults(self.0.len(), defaults);
        }
        self.portable()
    }

    /// The same for `CREATE TABLE`. `None` unless it lists its columns itself: the table that it is
    /// `LIKE` may not be in the target.
    pub fn for_table(&self, defaults: (&str, &str)) -> Option<String> {
        let columns = self.0.iter().position(|token| token.is("("))?;
        let is_like = self.0.iter().take(columns + 2).any(|token| token.is("LIKE"));
        let end = self.0.iter().position(|token| token.is(")") && token.depth == 0)?;
        if is_like || !self.0[0].is("CREATE") {
            return None;
        }
        let mut statement = Self(self.0.clone());
        statement.state_defaults(end + 1, defaults);
        Some(statement.portable())
    }

    /// With TiDB's own syntax in its comments, without placement rules, and with TTL turned off.
    pub fn portable(&self) -> String {
        let mut text = String::new();
        let mut at = 0;
        while let Some(token) = self.0.get(at) {
            let (count, respelled) = self.respell(at).unwrap_or_else(|| (1, token.text.clone()));
            at += count;
            let gap = match self.0.get(at) {
                _ if !respelled.is_empty() => &*token.gap,
                Some(next) if next.gap.is_empty() => " ",
                _ => "",
            };
            // Two minus signs and a space would make a comment of the rest.
            if text.ends_with("--") && gap.starts_with(char::is_whitespace) {
                text.push_str("/**/");
            }
            text.extend([gap, &respelled]);
        }
        text.trim().into()
    }

    /// How many tokens from `at` on are TiDB's own, and what stands for them.
    fn respell(&self, at: usize) -> Option<(usize, String)> {
        let before = &self.0[at.checked_sub(1)?];
        let rest = &self.0[at..];
        let is = |offset: usize, word: &str| rest.get(offset).is_some_and(|token| token.is(word));
        let comment = |feature: &str, count: usize| {
            let words =
                rest.get(..count)?.iter().map(|token| &*token.text).collect::<Vec<_>>().join(" ");
            // A name could close the comment.
            Some((
                count,
                if words.contains("*/") {
                    String::new()
                } else {
                    format!("/*T!{feature} {words} */")
                },
            ))
        };
        let is_value = |offset: usize| {
            rest.get(offset).is_some_and(|it| {
                it.text.starts_with(|c: char| c.is_ascii_digit() || "'\"".contains(c))
            })
        };
        let value = 1 + usize::from(is(1, "="));

        if is(0, "CLUSTERED") || is(0, "NONCLUSTERED") {
            let ends_key =
                before.is(")") || (before.is("KEY") && at > 1 && self.0[at - 2].is("PRIMARY"));
            return if ends_key { comment("[clustered_index]", 1) } else { None };
        }
        if is(0, "AUTO_RANDOM")
            && !["(", ",", "ADD", "COLUMN", "MODIFY"].iter().any(|it| before.is(it))
        {
            let count =
                if is(1, "(") { rest.iter().position(|token| token.is(")"))? + 1 } else { 1 };
            return comment("[auto_rand]", count);
        }
        if rest[0].depth > 0 || self.0.iter().take(at).any(|token| token.is("SELECT")) {
            return None;
        }
        if let Some((_, feature)) = OPTIONS.iter().find(|(name, _)| is(0, name) && is_value(value))
        {
            return comment(feature, value + 1);
        }
        if is(0, "TTL") && is(value + 1, "+") && is(value + 2, "INTERVAL") {
            return comment("[ttl]", value + 5)
                .map(|(count, text)| (count, format!("{text} {TTL_OFF}")));
        }
        if is(0, "TTL_ENABLE") && is_value(value) {
            return Some((value + 1, TTL_OFF.into()));
        }
        if is(0, "REMOVE") && is(1, "TTL") {
            return comment("[ttl]", 2);
        }
        (is(0, "PLACEMENT") && is(1, "POLICY"))
            .then(|| (3 + usize::from(is(2, "=")), String::new()))
    }

    /// Options begin at `options`.
    fn state_defaults(&mut self, options: usize, (charset, collation): (&str, &str)) {
        let find = |words: &[&str]| {
            self.0.iter().rposition(|it| it.depth == 0 && words.iter().any(|word| it.is(word)))
        };
        if collation.is_empty() || find(&["COLLATE"]).is_some() {
            return;
        }
        let [charset, collation] = [charset, collation].map(super::name);
        let (at, text) = match find(&["CHARSET", "SET"]) {
            None => (options, format!("CHARACTER SET {charset} COLLATE {collation}")),
            Some(at) => {
                let has_sign = self.0.get(at + 1).is_some_and(|token| token.is("="));
                (at + 2 + usize::from(has_sign), format!("COLLATE {collation}"))
            }
        };
        self.0.insert(at.min(self.0.len()), Token { gap: " ".into(), text, depth: 0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_tidb_reads_goes_into_its_comments() {
        for (given, expected) in [
            (
                "create table t (clustered int, ttl int, id bigint auto_random(5), primary key (id) clustered) shard_row_id_bits=4;",
                "create table t (clustered int, ttl int, id bigint /*T![auto_rand] auto_random ( 5 ) */, primary key (id) \
                 /*T![clustered_index] clustered */) /*T! shard_row_id_bits = 4 */",
            ),
            (
                "ALTER TABLE t /*T![ttl] TTL=`at` + INTERVAL 3 MONTH */ /*T![ttl] TTL_ENABLE='ON' */ PLACEMENT POLICY=p -- why",
                "ALTER TABLE t  /*T![ttl] TTL = `at` + INTERVAL 3 MONTH */ /*T![ttl] TTL_ENABLE='OFF' */   /*T![ttl] TTL_ENABLE='OFF' */",
            ),
            (
                "ALTER TABLE t ADD ttl INT COMMENT 'it''s \\' CLUSTERED;'",
                "ALTER TABLE t ADD ttl INT COMMENT 'it''s \\' CLUSTERED;'",
            ),
        ] {
            assert_eq!(Statement::new(given, 0).portable(), expected);
        }
    }

    #[test]
    fn what_is_taken_out_still_parts_the_words_around_it() {
        for between in
            ["/*T![placement]PLACEMENT POLICY=p*/", " PLACEMENT POLICY=`p`", "/*T![ttl]*/"]
        {
            let statement =
                Statement::new(&format!("ALTER TABLE t ENGINE=x{between}COMMENT ''"), 0);
            assert_eq!(statement.portable(), "ALTER TABLE t ENGINE=x COMMENT ''");
        }
    }

    #[test]
    fn what_is_taken_out_after_two_minus_signs_starts_no_comment() {
        for between in ["# why\n", "/*T![ttl]*/"] {
            let statement = Statement::new(&format!("ALTER TABLE t ADD CHECK (a>--{between}1)"), 0);
            assert_eq!(statement.portable(), "ALTER TABLE t ADD CHECK (a>--/**/ 1)");
        }
    }

    #[test]
    fn the_sql_mode_is_spelled_out() {
        let statement = Statement::new(r#"ALTER TABLE "a""`" COMMENT '\'"#, 1 << 2 | 1 << 20);
        assert_eq!(statement.portable(), r#"ALTER TABLE `a"``` COMMENT '\\'"#);
    }

    #[test]
    fn a_new_table_states_its_collation() {
        let create = |sql| Statement::new(sql, 0).for_table(("utf8", "utf8_bin"));
        let stated = |sql, expected: &str| assert_eq!(create(sql).as_deref(), Some(expected));
        stated(
            "CREATE TABLE t (a INT) PARTITION BY KEY (a)",
            "CREATE TABLE t (a INT) CHARACTER SET `utf8` COLLATE `utf8_bin` PARTITION BY KEY (a)",
        );
        stated(
            "CREATE TABLE t (a SET('x')) CHARSET=utf8",
            "CREATE TABLE t (a SET('x')) CHARSET=utf8 COLLATE `utf8_bin`",
        );
        stated("CREATE TABLE t (a INT) COLLATE x", "CREATE TABLE t (a INT) COLLATE x");
        assert_eq!(
            ["CREATE TABLE t (LIKE u)", "CREATE TABLE t LIKE u", ""].map(create),
            [None, None, None]
        );
    }
}
